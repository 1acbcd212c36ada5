"""Monotone rational-quadratic splines (Durkan, Bekasov, Murray and Papamakarios, 2019).

A spline bends the line between -4 and 4, and leaves the rest alone. With raw values of zero it is
the identity. Points have shape (..., dimensions, points), and raw values `size` times the rows.
"""

from typing import NamedTuple

import numpy as np

from hotloop.flows.backend import Array, namespace

EDGE = 4.0


class Bin(NamedTuple):
    """The bin that each point lies in."""

    left: Array
    width: Array
    bottom: Array
    height: Array
    first_slope: Array
    last_slope: Array

    @property
    def slope(self) -> Array:
        return self.height / self.width

    @property
    def bend(self) -> Array:
        return self.first_slope + self.last_slope - 2 * self.slope


def size(bins: int) -> int:
    """Raw values for one spline: widths, heights, and a slope at each inner knot."""
    return 3 * bins - 1 if bins else 0


def forward(x: Array, raw: Array) -> tuple[Array, Array]:
    """y, and log dy/dx."""
    xp, inside = namespace(x), abs(x) < EDGE
    # `where` would pass on NaN gradients from the branch that it drops, so keep that one finite.
    safe = xp.where(inside, x, 0)
    bin_ = _find_bin(safe, raw, by_height=False)
    along = (safe - bin_.left) / bin_.width
    middle = along * (1 - along)
    divisor = bin_.slope + bin_.bend * middle
    y = bin_.bottom + bin_.height * (bin_.slope * along**2 + bin_.first_slope * middle) / divisor
    blend = bin_.first_slope * (1 - along) + bin_.last_slope * along - bin_.bend * middle
    slope = blend * (bin_.slope / divisor) ** 2
    return xp.where(inside, y, x), xp.where(inside, xp.log(slope), 0)


def inverse(y: Array, raw: Array) -> Array:
    xp, inside = namespace(y), abs(y) < EDGE
    safe = xp.where(inside, y, 0)
    bin_ = _find_bin(safe, raw, by_height=True)
    up = (safe - bin_.bottom) / bin_.height
    linear = bin_.first_slope - up * bin_.bend
    root = xp.sqrt(xp.maximum(linear**2 + 4 * (bin_.slope - linear) * bin_.slope * up, 0))
    return xp.where(inside, bin_.left + bin_.width * 2 * bin_.slope * up / (linear + root), y)


def _find_bin(points: Array, raw: Array, *, by_height: bool) -> Bin:
    xp, rows = namespace(points), raw.shape[-2] // points.shape[-2]
    bins = (rows + 1) // 3
    positive = xp.moveaxis(xp.exp(raw).reshape(*raw.shape[:-2], rows, *points.shape[-2:]), -3, 0)
    widths, heights, slopes = xp.split(positive, [bins, 2 * bins])
    widths, heights = (2 * EDGE * sizes / sizes.sum(0) for sizes in (widths, heights))
    ends = xp.cumsum(heights if by_height else widths, 0) - EDGE
    index = (points >= ends[:-1]).sum(0)
    offset = np.arange(bins).reshape(-1, *[1] * points.ndim) - index  # masks beat a gather on CPU

    def total(values: Array, mask: Array) -> Array:
        return xp.where(mask, values, 0).sum(0)

    return Bin(
        total(widths, offset < 0) - EDGE,
        total(widths, offset == 0),
        total(heights, offset < 0) - EDGE,
        total(heights, offset == 0),
        total(slopes, offset[1:] == 0) + (index == 0),  # the slope is 1 at both edges
        total(slopes, offset[:-1] == 0) + (index == bins - 1),
    )

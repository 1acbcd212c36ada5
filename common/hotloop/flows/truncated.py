"""A flow whose density is finite at the bounds: truncated mixtures, and then a MAF for the rest.

A map from a bound to infinity would turn any error in the flow's tail into a huge one at the bound.
So the bounded parameters come first, each a mixture of normals given those before it (Uria, Murray
and Larochelle, 2013). The normals are cut off at the bounds, and their masses are known exactly.

Arrays are laid out as in `maf`. Whitening shears the box, so each point has limits of its own.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import jax
import numpy as np

from hotloop.flows.backend import Array, Floats, fold, log_sum_exp, namespace, special
from hotloop.flows.maf import MAF, REACH, Params
from hotloop.flows.unbounding import LOG_SQRT_2PI, fit_truncated_normal

MINOR = 0.03  # the first weight of all components but one
MAX_LOG = 4.0  # of a component's scale and weight
OUTSIDE = 8.0  # standard deviations that a component's mean may lie past a limit
HALVINGS = 20  # of the interval that holds a quantile, before Newton's method ends the search


class Mixture(NamedTuple):
    """Of normals between two limits, or around the circle that joins them. Components lead."""

    log_weights: Array
    loc: Array
    scale: Array
    low: Array
    high: Array
    circular: Array

    def log_prob(self, x: Array) -> Array:
        xp, (t, _) = namespace(x), self._standardized(x)
        log_masses = xp.log(_normal_mass(*self._ends) * self.scale)
        return log_sum_exp(self.log_weights - t**2 / 2 - log_masses) - LOG_SQRT_2PI

    def cdf(self, x: Array) -> Array:
        return self._running_mass(x)(x)

    def quantile(self, share: Array) -> Array:
        xp, cdf = namespace(share), self._running_mass(share)
        low = xp.maximum(self.low, xp.where(self.circular, -np.inf, self._reach(-9).min(0)))
        high = xp.minimum(self.high, xp.where(self.circular, np.inf, self._reach(9).max(0)))

        def halve(ends: tuple[Array, Array], _: Array) -> tuple[Array, Array]:
            below = cdf(middle := (ends[0] + ends[1]) / 2) < share
            return xp.where(below, middle, ends[0]), xp.where(below, ends[1], middle)

        low, high = fold(halve, (low, high), np.arange(HALVINGS))
        x, room = (low + high) / 2, high - low
        for _ in range(2):
            step = (share - cdf(x)) / xp.maximum(xp.exp(self.log_prob(x)), 1e-15)
            x = xp.clip(x + xp.clip(step, -room, room), self.low, self.high)
        return x

    def _reach(self, deviations: float) -> Array:
        return namespace(self.loc).clip(self.loc, self.low, self.high) + deviations * self.scale

    def _running_mass(self, like: Array) -> Callable[[Array], Array]:
        """The CDF, with all that does not depend on the point worked out once."""
        start, end = self._ends
        weights, masses = namespace(like).exp(self.log_weights), _normal_mass(start, end)
        mirror, ndtr = 1 - 2 * (start > 0), special(like).ndtr
        before = ndtr(mirror * start)

        def wound(x: Array) -> Array:
            t, turns = self._standardized(x)
            return (weights * (turns + mirror * (ndtr(mirror * t) - before) / masses)).sum(0)

        at_low = wound(self.low)
        return lambda x: wound(x) - at_low

    def _standardized(self, x: Array) -> tuple[Array, Array]:
        """On a circle, the short way round; and the whole turns that this leaves out."""
        if self._is_straight:
            return (x - self.loc) / self.scale, 0
        period = self.high - self.low
        turns = namespace(x).round((x - self.loc) / period) * self.circular
        return (x - self.loc - turns * period) / self.scale, turns

    @property
    def _is_straight(self) -> bool:
        return isinstance(self.circular, np.ndarray) and not self.circular.any()

    @property
    def _ends(self) -> tuple[Array, Array]:
        """A circle is cut opposite each component's mean, where the two sides agree."""
        middle = self.loc
        if not self._is_straight:
            middle = namespace(middle).where(self.circular, (self.low + self.high) / 2, middle)
        return (self.low - middle) / self.scale, (self.high - middle) / self.scale


@jax.tree_util.register_static
@dataclass(frozen=True)
class TruncatedMAF:
    """Its points are the bounded dimensions, the free ones, the lower limits and the upper ones."""

    bounded: int
    circular: int  # how many of those, from the first, are periodic
    components: int
    width: int
    maf: MAF | None  # of the free dimensions, given the others

    @property
    def shape(self) -> tuple[int]:
        return (self._size + (int(np.prod(self.maf.shape)) if self.maf else 0),)

    def init(self, generator: np.random.Generator, points: Floats, copies: int) -> Params:
        """So many members for each cluster's whitened `points`. The networks begin at zero."""
        w_in, b_in, w_out, _ = self._masks
        spreads = w_in / np.sqrt(np.maximum(w_in.sum(1, keepdims=True), 1)), b_in, 0 * w_out
        spread, members = np.concatenate(spreads, axis=None), len(points) * copies
        biases = self._first_biases(points).repeat(copies, 0)
        parts = [generator.normal(size=(members, len(spread))) * spread, biases]
        parts += [self.maf.init(generator, members)] if self.maf else []
        return np.hstack([part.reshape(members, -1) for part in parts]).astype(np.float32)

    def _first_biases(self, points: Floats) -> Floats:
        """The best truncated normal, and narrow components of little weight, spread over it."""
        low, high = (limit.mean(-1) for limit in self._split(points)[2:])
        best = np.reshape(list(map(fit_truncated_normal, low.flat, high.flat)), (*low.shape, 2))
        best[:, : self.circular] = 0, 1
        others = np.ones((self.components - 1, *low.shape))
        places = np.clip(np.linspace(-others[0], others[0], len(others)), low, high)

        loc, scale = np.vstack([[best[..., 0]], places]), np.vstack([[best[..., 1]], others / 2])
        logits = np.vstack([0 * others[:1], np.log(MINOR / len(others)) * others])
        raw = [
            0 * loc[:2],
            loc / _stride(scale),
            _unlimited(np.log(scale)),
            _unlimited(logits - logits[-1] / 2),
        ]
        return np.vstack(raw).swapaxes(0, 1)

    def untrained(self) -> "TruncatedMAF":
        """With no layers in its MAF. Parameters of zero then make it a truncated normal."""
        return replace(self, components=1, width=0, maf=self.maf and replace(self.maf, layers=0))

    def log_prob(self, params: Params, points: Array) -> Array:
        x, free, low, high = self._split(points)
        features = self._features(x, low, high)
        log_prob = self._mixture(params, features, low, high).log_prob(x).sum(-2)
        if self.maf:
            log_prob += self.maf.log_prob(self._of_maf(params), free, features)
        return log_prob

    def to_cube(self, params: Params, points: Array) -> Array:
        x, free, low, high = self._split(points)
        features = self._features(x, low, high)
        parts = [self._mixture(params, features, low, high).cdf(x)]
        if self.maf:
            parts.append(special(x).ndtr(self.maf.to_base(self._of_maf(params), free, features)[0]))
        return namespace(x).concatenate(parts, -2)

    def from_cube(self, params: Params, cube: Array, limits: Callable[[Array], Array]) -> Array:
        """For one member. `limits` gives each dimension's, from the dimensions before it."""
        xp, order = namespace(cube), np.arange(self.bounded)

        def settle(x: Array, dimension: Array) -> Array:
            low, high = limits(x)
            mixture = self._mixture(params, self._features(x, low, high), low, high)
            one = Mixture(*(xp.asarray(part)[..., dimension, :] for part in mixture))
            return xp.where(order[:, None] == dimension, one.quantile(cube[dimension]), x)

        x = fold(settle, xp.zeros_like(cube[: self.bounded]), order)
        if not self.maf:
            return x
        base, features = special(cube).ndtri(cube[self.bounded :]), self._features(x, *limits(x))
        return xp.concatenate([x, self.maf.from_base(self._of_maf(params), base, features)])

    def _split(self, points: Array) -> list[Array]:
        ends = np.cumsum([self.bounded, self.maf.dimensions if self.maf else 0, self.bounded])
        return namespace(points).split(points, ends, -2)

    def _features(self, x: Array, low: Array, high: Array) -> Array:
        """What the networks see. An angle is its sine and cosine, which know no seam."""
        xp, count = namespace(x), self.circular
        if not count:
            return xp.clip(x, -REACH, REACH)
        radius = (high - low)[..., :count, :] / (2 * np.pi)
        angle = x[..., :count, :] / radius
        parts = xp.cos(angle), radius * xp.sin(angle), x[..., count:, :]
        return xp.clip(xp.concatenate(parts, -2), -REACH, REACH)

    def _mixture(self, params: Params, features: Array, low: Array, high: Array) -> Mixture:
        xp, ends = namespace(features), np.cumsum([mask.size for mask in self._masks])
        w_in, b_in, w_out, b_out = (
            part.reshape(*part.shape[:-1], *mask.shape) * mask
            for part, mask in zip(xp.split(params, ends, -1), self._masks, strict=False)
        )
        hidden = w_in @ features + b_in
        hidden *= 0.5 + 0.5 * xp.tanh(hidden / 2)
        outputs = w_out @ hidden + b_out
        outputs = outputs.reshape(*outputs.shape[:-2], -1, self.bounded, outputs.shape[-1])
        outputs = xp.moveaxis(outputs, -3, 0)

        # All components share a shift and a scale, which learn as fast as those of a MAF.
        shift, log_scale = outputs[:2]
        locs, log_scales, logits = xp.split(outputs[2:], 3)
        scale = xp.exp(_limited(log_scale + log_scales))
        loc, circular = (shift + locs) * _stride(scale), np.c_[: self.bounded] < self.circular
        near = xp.clip(loc, low - OUTSIDE * scale, high + OUTSIDE * scale)
        loc = xp.where(circular, loc, near) if self.circular else near
        logits = _limited(logits)
        return Mixture(logits - xp.log(xp.exp(logits).sum(0)), loc, scale, low, high, circular)

    def _of_maf(self, params: Params) -> Params:
        assert self.maf
        return params[..., self._size :].reshape(*params.shape[:-1], *self.maf.shape)

    @cached_property
    def _size(self) -> int:
        return sum(mask.size for mask in self._masks)

    @cached_property
    def _masks(self) -> tuple[Array, ...]:
        """As in a MAF. Units of degree -1 see nothing, but let the first dimension keep pace."""
        order = np.arange(self.bounded)
        inputs = np.concatenate([order[: self.circular], order])
        degrees = np.arange(self.width)[:, None] % self.bounded - 1
        outputs = np.tile(order, 2 + 3 * self.components)[:, None]
        return degrees >= inputs, degrees >= -1, outputs > degrees.T, outputs >= 0


def _stride(scale: Array) -> Array:
    """A wide normal must move further to tilt the density as much."""
    return namespace(scale).sqrt(1 + scale**2)


def _limited(x: Array) -> Array:
    return x / namespace(x).sqrt(1 + (x / MAX_LOG) ** 2)


def _unlimited(x: Floats) -> Floats:
    return x / np.sqrt(1 - (x / MAX_LOG) ** 2)


def _normal_mass(start: Array, end: Array) -> Array:
    """Mirrored into the lower tail, where it keeps its digits."""
    xp, erfc = namespace(start), special(start).erfc
    return (erfc(xp.maximum(start, -end) / 2**0.5) - erfc(xp.maximum(end, -start) / 2**0.5)) / 2

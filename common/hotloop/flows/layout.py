"""Which parameters meet their bounds or wrap around, and so in what order the flow takes them."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from scipy.ndimage import gaussian_filter1d

from hotloop.flows.backend import Array, Floats, namespace
from hotloop.flows.chain import Chain

TAIL = 5e-4  # the posterior touches a bound, if the quantile of this tail is
NEAR = 0.5  # within so many standard deviations of it
MARGIN = 0.1
FAR = 1e6  # stands for no limit, in standard deviations


@dataclass(frozen=True)
class Layout:
    """From the user's columns to the flow's. By default they are the same."""

    truncated: tuple[int, ...] = ()  # the columns that come first
    circular: int = 0  # how many of those, from the first, are periodic
    seams: dict[int, float] = field(default_factory=dict)  # where each period is taken to begin
    margin: float = 0  # beside any other bound, the density is level for so many deviations
    others: tuple[int, ...] = ()  # the remaining columns, if they are out of order

    @classmethod
    def of(cls, chain: Chain) -> Self:
        """A period is cut where it is emptiest. If no rows are there, that is a bound like any."""
        periodic = [i for i, prior in enumerate(chain.priors) if prior.periodic]
        seams = {i: _seam(chain.x[:, i], chain.weights, *chain.bounds[i]) for i in periodic}
        cut = cls(seams=seams)
        columns = zip(cut.unwrapped(chain.x, chain.bounds).T, cut.window(chain.bounds), strict=True)
        gaps = np.array([_gap(x, chain.weights, *ends) for x, ends in columns])
        touching = np.flatnonzero(gaps < NEAR).tolist()
        first = sorted(touching, key=lambda i: i not in seams)
        if first and len(first) == len(gaps) - 1:  # alone, it would be a mere Gaussian in a MAF
            first += np.flatnonzero(gaps >= NEAR).tolist()
        return cls(tuple(first), len(seams.keys() & touching), seams, MARGIN)

    def order(self, dimensions: int) -> list[int]:
        others = self.others or (i for i in range(dimensions) if i not in self.truncated)
        return [*self.truncated, *others]

    def moved(self, places: list[int]) -> Self:
        """For when the user's column i has gone to `places[i]`."""
        order, count = tuple(places[i] for i in self.order(len(places))), len(self.truncated)
        seams = {places[i]: seam for i, seam in self.seams.items()}
        return replace(self, truncated=order[:count], others=order[count:], seams=seams)

    def window(self, bounds: Floats) -> Floats:
        """The bounds, with each period starting at its seam."""
        moved = bounds.copy()
        for i, seam in self.seams.items():
            moved[i] += seam - bounds[i, 0]
        return moved

    def box(self, bounds: Floats) -> Floats:
        """The window, in the flow's order."""
        return self.window(bounds)[self.order(len(bounds))]

    def probit_box(self, bounds: Floats) -> Floats:
        """The bounds that are sent to infinity, since no rows are near them."""
        box = self.box(bounds)
        box[: len(self.truncated)] = -np.inf, np.inf
        return box

    def ends(self, bounds: Floats, loc: Floats, scale: Floats) -> Floats:
        """The standardized bounds of the truncated columns, as (..., columns, 2)."""
        ends = (self.box(bounds) - loc[..., None]) / scale[..., None]
        return np.clip(ends[..., : len(self.truncated), :], -FAR, FAR)

    def unwrapped(self, x: Array, bounds: Floats) -> Array:
        """In the user's order, with each period starting at its seam."""
        return self._into(x, bounds, list(self.seams.values()))

    def wrapped(self, x: Array, bounds: Floats) -> Array:
        """With each period as it was declared."""
        return self._into(x, bounds, bounds[list(self.seams), 0])

    def inward(self, x: Array, bounds: Floats) -> Array:
        x = self.unwrapped(x, bounds)
        return x[..., np.array(self.order(len(bounds)))] if self.truncated or self.others else x

    def outward(self, x: Array, bounds: Floats) -> Array:
        x = x[..., np.argsort(self.order(len(bounds)))] if self.truncated or self.others else x
        return self.wrapped(x, bounds)

    def _into(self, x: Array, bounds: Floats, starts: Array) -> Array:
        if not self.seams:
            return x
        columns, start, period = list(self.seams), np.zeros(len(bounds)), np.ones(len(bounds))
        start[columns], period[columns] = starts, np.diff(bounds[columns])[:, 0]
        periodic = np.isin(np.arange(len(bounds)), columns)
        with np.errstate(invalid="ignore"):  # an infinite angle is NaN
            return namespace(x).where(periodic, start + (x - start) % period, x)


def limits(z: Array, ends: Array, mean: Array, cholesky: Array) -> tuple[Array, Array]:
    """Where whitening takes the two `ends` of each truncated dimension, given those before it."""
    xp, count = namespace(z), ends.shape[-2]
    cholesky = cholesky[..., :count, :count]
    spread = xp.diagonal(cholesky, 0, -2, -1)[..., None]
    centre = mean[..., :count, :] + xp.tril(cholesky, -1) @ z[..., :count, :]
    low, high = (xp.clip((ends[..., i, None] - centre) / spread, -FAR, FAR) for i in (0, 1))
    return low, high


def with_limits(z: Array, ends: Array, mean: Array, cholesky: Array) -> Array:
    """The points of a `TruncatedMAF`."""
    if not ends.shape[-2]:
        return z
    return namespace(z).concatenate([z, *limits(z, ends, mean, cholesky)], -2)


def _gap(x: Floats, weights: Floats, low: float, high: float) -> float:
    """From the rows to the nearer bound, in standard deviations."""
    std = np.average((x - np.average(x, weights=weights)) ** 2, weights=weights) ** 0.5
    if (gap := min(x.min() - low, high - x.max()) / std) >= NEAR:
        return gap
    first, last = np.quantile(x, [TAIL, 1 - TAIL], weights=weights, method="inverted_cdf")
    return min(first - low, high - last) / std


def _seam(x: Floats, weights: Floats, low: float, high: float) -> float:
    """Chosen so that the posterior's mean lies in the declared period, or just below it."""
    period, bins = high - low, 90
    masses, edges = np.histogram(x, bins, (low, high), weights=weights)
    density = sum(share * gaussian_filter1d(masses, blur, mode="wrap") for share, blur in _BLURS)
    seam = edges[np.argmin(density)] + period / bins / 2
    x = seam + (x - seam) % period
    mean = np.average(x, weights=weights)
    std = np.average((x - mean) ** 2, weights=weights) ** 0.5
    return float(seam - period if mean > high - min(std, period / 20) else seam)


_BLURS = (1, 2), (1e-3, 15)  # the broad one finds the middle of an empty arc

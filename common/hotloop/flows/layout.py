"""Which parameters meet their bounds or wrap around, and so in what order the flow takes them."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np
from scipy.ndimage import gaussian_filter1d

from hotloop.flows.backend import Array, Floats, namespace
from hotloop.flows.chain import Chain, quantiles
from hotloop.flows.results.estimates import mean_and_std

TAIL = 1e-3  # the posterior touches a bound, if the quantile of this tail is
NEAR = 0.5  # within so many standard deviations of it
NEAR_SEAM = 3  # for a period, whose far side should be smooth even where few rows reach it
MARGIN = 0.1
PILED = 0.6  # standard deviations from a bound to the median; an exponential has 0.69
FAR = 1e6  # stands for no limit, in standard deviations


@dataclass(frozen=True)
class Layout:
    """From the user's columns to the flow's. By default they are the same."""

    truncated: tuple[int, ...] = ()  # the columns that come first
    circular: int = 0  # how many of those, from the first, are periodic
    seams: dict[int, float] = field(default_factory=dict)  # where each period is taken to begin
    margin: float = 0  # beside any other bound, the density is level for so many deviations
    others: tuple[int, ...] = ()  # the remaining columns, if they are out of order
    poles: dict[int, float] = field(default_factory=dict)  # of columns taken as log |x - pole|

    @classmethod
    def of(cls, chain: Chain) -> Self:
        """A period is cut where it is emptiest. If no rows are there, that is a bound like any."""
        periodic = [i for i, prior in enumerate(chain.priors) if prior.periodic]
        seams = {i: _seam(chain.x[:, i], chain.weights, *chain.bounds[i]) for i in periodic}
        cut = cls(seams=seams)
        columns = zip(cut.unwrapped(chain.x, chain.bounds).T, cut.window(chain.bounds), strict=True)
        gaps = [_gap(x, chain.weights, *ends) for x, ends in columns]
        touching = [i for i, gap in enumerate(gaps) if gap < (NEAR_SEAM if i in seams else NEAR)]
        first = sorted(touching, key=lambda i: i not in seams)
        if first and len(first) == len(gaps) - 1:  # alone, it would be a mere Gaussian in a MAF
            first += [i for i in range(len(gaps)) if i not in touching]
        poles = {i: _pole(chain.x[:, i], chain.weights, *chain.bounds[i]) for i in touching}
        found = {i: pole for i, pole in poles.items() if pole is not None and i not in seams}
        return cls(tuple(first), len(seams.keys() & touching), seams, MARGIN, poles=found)

    def order(self, dimensions: int) -> list[int]:
        others = self.others or (i for i in range(dimensions) if i not in self.truncated)
        return [*self.truncated, *others]

    def moved(self, places: list[int]) -> Self:
        """For when the user's column i has gone to `places[i]`."""
        order, count = tuple(places[i] for i in self.order(len(places))), len(self.truncated)
        seams = {places[i]: seam for i, seam in self.seams.items()}
        poles = {places[i]: pole for i, pole in self.poles.items()}
        return type(self)(order[:count], self.circular, seams, self.margin, order[count:], poles)

    def window(self, bounds: Floats) -> Floats:
        """The bounds, with each period starting at its seam."""
        moved = bounds.copy()
        for i, seam in self.seams.items():
            moved[i] += seam - bounds[i, 0]
        return moved

    def box(self, bounds: Floats) -> Floats:
        """The window, in the flow's coordinates."""
        return self._stretched(self.window(bounds).T, bounds).T[self.order(len(bounds))]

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
        x = self._stretched(self.unwrapped(x, bounds), bounds)
        return x[..., np.array(self.order(len(bounds)))] if self.truncated or self.others else x

    def outward(self, x: Array, bounds: Floats) -> Array:
        x = x[..., np.argsort(self.order(len(bounds)))] if self.truncated or self.others else x
        if self.poles:
            xp, (poles, sides) = namespace(x), self._poles(bounds)
            x = xp.where(sides, poles + sides * xp.exp(sides * x), x)
        return self.wrapped(x, bounds)

    def log_slope(self, x: Array) -> Array:
        """Of `inward`."""
        return -sum(namespace(x).log(abs(x[..., i] - pole)) for i, pole in self.poles.items())

    def _stretched(self, x: Array, bounds: Floats) -> Array:
        if not self.poles:
            return x
        xp, (poles, sides) = namespace(x), self._poles(bounds)
        return xp.where(sides, sides * xp.log(xp.where(sides, abs(x - poles), 1)), x)

    def _poles(self, bounds: Floats) -> tuple[Floats, Floats]:
        """For every column; and the side of it that the points are on, or 0 if there is none."""
        poles = np.array([self.poles.get(i, np.nan) for i in range(len(bounds))])
        return np.nan_to_num(poles), np.nan_to_num(np.sign(bounds[:, 0] - poles))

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
    _, std = mean_and_std(x, weights)
    if (gap := min(x.min() - low, high - x.max()) / std) >= NEAR_SEAM:  # spares a sort
        return gap
    first, last = quantiles(x, weights, [TAIL, 1 - TAIL])
    return min(first - low, high - last) / std


def _pole(x: Floats, weights: Floats, low: float, high: float) -> float | None:
    """Rows that pile up against a bound span decades. The pole is past it, so slopes are finite."""
    _, std = mean_and_std(x, weights)
    first, median, last = quantiles(x, weights, [0.05, 0.5, 0.95])
    if low < first and median - low < min(PILED * std, high - median):
        return float(2 * low - first)
    if last < high and high - median < PILED * std:
        return float(2 * high - last)
    return None


def _seam(x: Floats, weights: Floats, low: float, high: float) -> float:
    """Chosen so that the posterior's mean lies in the declared period, or just below it."""
    period, bins = high - low, 90
    masses, edges = np.histogram(x, bins, (low, high), weights=weights)
    sharp, broad = (gaussian_filter1d(masses, blur, mode="wrap") for blur in (2, 15))
    density = sharp + broad / 1000  # the broad one finds the middle of an empty arc
    seam = edges[np.argmin(density)] + period / bins / 2
    x = seam + (x - seam) % period
    mean, std = mean_and_std(x, weights)
    return float(seam - period if mean > high - min(std, period / 20) else seam)

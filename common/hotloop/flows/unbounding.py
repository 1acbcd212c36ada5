"""From a box to the whole of space, one parameter at a time.

Each parameter goes through the CDF of the truncated normal that fits it best, and then through the
probit. Far from the bounds that is a straight line, so a Gaussian stays a Gaussian; for a
posterior that fills its box it is the plain probit. Either way, no sample can leave the box.
"""

import math
from typing import NamedTuple, Self

import numpy as np
from scipy import optimize

from hotloop.flows.backend import Array, Floats, namespace, special
from hotloop.flows.results.estimates import mean_and_std

LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)
_FAR = 1e9  # stands for infinity, in standard deviations, since inf - inf would spoil gradients
_UNTOUCHED = 6  # a bound this many standard deviations away does not change the fit


class Unbounding(NamedTuple):
    """Fields broadcast against the points."""

    low: Array
    high: Array
    loc: Array
    scale: Array

    @classmethod
    def fit(cls, x: Floats, weights: Floats, low: Floats, high: Floats) -> Self:
        mean, std = mean_and_std(x, weights)
        shift, stretch = np.transpose(
            list(map(fit_truncated_normal, (low - mean) / std, (high - mean) / std))
        )
        return cls(low, high, mean + std * shift, std * stretch)

    def forward(self, x: Array, margin: float = 0) -> tuple[Array, Array]:
        """y, and log dy/dx. A point within `margin` scales of a bound is moved inward."""
        xp = namespace(x)
        t = (x - self.loc) / self.scale
        if not np.isfinite([self.low, self.high]).any():
            return t, xp.zeros_like(t) - np.log(self.scale)
        a, b = self._limits()
        least = 64 * xp.finfo(t.dtype).eps
        t = xp.clip(t, a + margin + least * (1 + abs(a)), b - margin - least * (1 + abs(b)))
        total = log_mass(a, b)
        y = _probit(log_mass(a, t) - total, log_mass(-b, -t) - total)
        return y, (y - t) * (y + t) / 2 - (total + np.log(self.scale))

    def inverse(self, y: Array) -> Array:
        if not np.isfinite([self.low, self.high]).any():
            return self.loc + self.scale * y
        xp, (a, b) = namespace(y), self._limits()
        total = log_mass(a, b)
        below = xp.logaddexp(special(a).log_ndtr(a), total + special(y).log_ndtr(y))
        above = xp.logaddexp(special(b).log_ndtr(-b), total + special(y).log_ndtr(-y))
        return xp.clip(self.loc + self.scale * _probit(below, above), self.low, self.high)

    def _limits(self) -> Floats:
        return np.clip([(end - self.loc) / self.scale for end in self[:2]], -_FAR, _FAR)


def fit_truncated_normal(low: float, high: float) -> tuple[float, float]:
    """Maximum likelihood, for points of mean 0 and variance 1."""
    if min(-low, high) > _UNTOUCHED:
        return 0.0, 1.0
    low, high = max(low, -_FAR), min(high, _FAR)

    # Convex in these coordinates. A flat or exponential posterior lies at their limits.
    def nll_and_gradient(natural: Floats) -> tuple[float, Floats]:
        slope, precision = natural
        loc, scale = slope / precision, precision**-0.5
        ends = (np.array([low, high]) - loc) / scale
        total = log_mass(*ends)
        edge = np.exp(-(ends**2) / 2 - LOG_SQRT_2PI - total) * [1, -1]
        mean = loc + scale * edge.sum()
        square = scale**2 * (1 + ends @ edge) + loc * (2 * mean - loc)
        nll = precision * (1 + loc**2) / 2 + math.log(scale) + total
        return nll, np.array([mean, (1 - square) / 2])

    limits = [(-3, 3), (0.02, 2)]
    slope, precision = optimize.minimize(nll_and_gradient, [0, 1], jac=True, bounds=limits).x
    return slope / precision, precision**-0.5


def log_mass(a: Floats, b: Array) -> Array:
    """log(Φ(b) - Φ(a)), worked out in the tail where `a` lies, so that it keeps its digits."""
    xp, mirror = namespace(b), np.where(a > 0, -1, 1)
    start, end = special(a).log_ndtr(mirror * a), special(b).log_ndtr(mirror * b)
    return xp.maximum(start, end) + xp.log(-xp.expm1(-abs(start - end)))


def _probit(log_below: Array, log_above: Array) -> Array:
    """The y that has these shares of a standard normal below and above it."""
    xp, functions = namespace(log_below), special(log_below)
    lower = log_below < log_above
    log_tail = xp.where(lower, log_below, log_above)
    y = functions.ndtri_exp(log_tail) if xp is np else _ndtri_exp(log_tail)
    return xp.where(lower, y, -y)


def _ndtri_exp(log_p: Array) -> Array:
    """JAX has no `ndtri_exp`. Where exp would underflow, iterate the tail's asymptotic series."""
    xp = namespace(log_p)
    switch = 0.9 * math.log(xp.finfo(log_p.dtype).tiny)
    near = log_p > switch
    target = -2 * (xp.where(near, switch, log_p) + LOG_SQRT_2PI)
    square = target
    for _ in range(4):
        square = target - xp.log(square) + 2 * xp.log1p((3 / square - 1) / square)
    close = special(log_p).ndtri(xp.exp(xp.where(near, log_p, -1)))
    return xp.where(near, close, -xp.sqrt(square))

"""MBAR's errors assume independent samples from equilibrium. Simulations give neither."""

from typing import NamedTuple

import numpy as np
import scipy.fft
from numpy.typing import ArrayLike

from hotloop.inputs import InputError
from hotloop.mbar.energies import Floats, Integers, as_floats

STARTS = 40  # tried for the end of equilibration, in each of two spacings
GOOD_ENOUGH = 1.1  # times the least variance of the mean


class Equilibration(NamedTuple):
    start: int  # of the equilibrated part
    inefficiency: float  # samples there for each independent one
    note: str = ""

    def independent(self, length: int) -> Integers:
        """Which samples to keep, of a series this long."""
        kept = np.round(np.arange(self.start, length, self.inefficiency)).astype(np.intp)
        return np.unique(kept[kept < length])


def equilibration(series: ArrayLike) -> Equilibration:
    """The earliest start that leaves about the smallest standard error, within the first half.

    The usual rule, the most independent samples, keeps an outlier: it makes a series look white.
    """
    x = as_floats("the series", series)
    if x.ndim != 1 or not len(x) or not np.isfinite(x).all():
        raise InputError("a series must be a list of finite numbers")
    if np.ptp(x) == 0:
        return Equilibration(0, 1.0, "the series is constant, so its correlation is unknown")
    half = len(x) // 2
    spaced = np.r_[np.linspace(0, half, STARTS), np.geomspace(1, half, STARTS)]
    tried = [
        Equilibration(start, inefficiency(x[start:])) for start in sorted(set(map(int, spaced)))
    ]
    variances = np.array([x[t.start :].var() * t.inefficiency / (len(x) - t.start) for t in tried])
    variances[1:][variances[1:] == 0] = np.inf  # stuck, rather than settled
    return tried[np.argmax(variances <= GOOD_ENOUGH * variances.min())]


def inefficiency(x: Floats) -> float:
    """1 + 2τ, with the autocorrelation summed until it first falls to zero after three lags."""
    if np.ptp(x) == 0:
        return 1.0
    size = scipy.fft.next_fast_len(2 * len(x), real=True)
    power = abs(scipy.fft.rfft((x - x.mean()) / np.ptp(x), size)) ** 2
    sums = scipy.fft.irfft(power, size)[: len(x) - 1]
    correlation = sums[1:] / sums[0]
    end = 3 + np.argmax(np.r_[correlation[3:], 0] <= 0)
    return max(1 + 2 * float(correlation[:end].sum()), 1.0)

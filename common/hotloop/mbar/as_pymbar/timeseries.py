"""pymbar's `timeseries`, with its rules and numbers. Every lag comes from one Fourier transform."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.fft
from numpy.typing import ArrayLike

from hotloop.mbar.as_pymbar.errors import ParameterError
from hotloop.mbar.energies import Floats

Several = Sequence[ArrayLike] | np.ndarray


def statistical_inefficiency(
    A_n: ArrayLike,
    B_n: ArrayLike | None = None,
    fast: bool = False,
    mintime: int = 3,
    fft: bool = False,
) -> float:
    correlation = normalized_fluctuation_correlation_function(A_n, B_n)
    skips = fast and not (fft and B_n is None)
    return _summed(correlation, len(correlation), skips, mintime)[0]


def statistical_inefficiency_fft(A_n: ArrayLike, mintime: int = 3) -> float:
    return statistical_inefficiency(A_n, mintime=mintime)


def statistical_inefficiency_multiple(
    A_kn: Several, fast: bool = False, return_correlation_function: bool = False
) -> Any:
    series = _several(A_kn)
    covariance, *_ = _covariance(series, series, both_ways=False)
    correlation = covariance / covariance[0]
    g, lags = _summed(correlation, sum(map(len, series)) / len(series), fast, mintime=10)
    return (g, [(int(t), correlation[t]) for t in lags]) if return_correlation_function else g


def integrated_autocorrelation_time(
    A_n: ArrayLike, B_n: ArrayLike | None = None, fast: bool = False, mintime: int = 3
) -> float:
    return (statistical_inefficiency(A_n, B_n, fast, mintime) - 1) / 2


def integrated_autocorrelation_timeMultiple(A_kn: Several, fast: bool = False) -> float:
    return (statistical_inefficiency_multiple(A_kn, fast) - 1) / 2


def normalized_fluctuation_correlation_function(
    A_n: ArrayLike, B_n: ArrayLike | None = None, N_max: int | None = None, norm: bool = True
) -> Floats:
    one = [np.asarray(A_n, float)]
    other = one if B_n is None else [np.asarray(B_n, float)]
    covariance, product, _ = _covariance(one, other, both_ways=True)
    kept = covariance[: (N_max or len(covariance)) + 1]
    return kept / covariance[0] if norm else kept + product


def normalized_fluctuation_correlation_function_multiple(
    A_kn: Several,
    B_kn: Several | None = None,
    N_max: int | None = None,
    norm: bool = True,
    truncate: bool = False,
) -> Floats:
    """`truncate` ends it where the sum over the first few series first falls below 0."""
    one = _several(A_kn)
    other = one if B_kn is None else _several(B_kn)
    covariance, product, lowest = _covariance(one, other, both_ways=False)
    end = min(N_max or len(covariance), len(covariance) - 1)
    if truncate:
        end = int(np.argmax(np.r_[lowest[:end], -1] < 0))
    return covariance[:end] / covariance[0] if norm else covariance[:end] + product


def subsample_correlated_data(
    A_t: ArrayLike,
    g: float | None = None,
    fast: bool = False,
    conservative: bool = False,
    verbose: bool = False,
) -> Sequence[int]:
    length, stride = np.size(A_t), float(g or statistical_inefficiency(A_t, fast=fast))
    if conservative:
        return range(0, length, math.ceil(stride))
    places = np.unique(np.round(stride * np.arange(length / stride + 1)).astype(int))
    return places[places < length].tolist()


def detect_equilibration(
    A_t: ArrayLike, fast: bool = True, nskip: int = 1
) -> tuple[int, float, float]:
    """The start that leaves the most independent samples, their inefficiency, and their number."""
    x = np.asarray(A_t, float)
    if not np.ptp(x):
        return 0, 1, 1
    starts = np.arange(0, len(x) - 1, nskip)
    return _best_start(x, starts, lambda rest: statistical_inefficiency(rest, fast=fast))


def detect_equilibration_binary_search(
    A_t: ArrayLike, bs_nodes: int = 10
) -> tuple[int, float, float]:
    """The same from a geometric grid of starts, which closes in on its best."""
    x = np.asarray(A_t, float)
    if bs_nodes <= 4:
        raise ParameterError("bs_nodes must be at least 5")
    if not np.ptp(x):
        return 0, 1, len(x)
    low, high = 1, len(x) - 1
    while True:
        starts = np.unique(np.geomspace(low, high, min(bs_nodes, len(x))).round().astype(int))
        best = _best_start(x, starts, statistical_inefficiency)
        if high - low < 4:
            return best
        place = int(np.searchsorted(starts, best[0]))
        low, high = starts[max(place - 1, 0)], starts[min(place + 1, len(starts) - 1)]


def _best_start(
    x: Floats, starts: np.ndarray, inefficiency: Callable[[Floats], float]
) -> tuple[int, float, float]:
    counts = len(x) - starts + 1
    g = [inefficiency(x[t:]) if np.ptp(x[t:]) else n for t, n in zip(starts, counts, strict=True)]
    best = int(np.argmax(counts / g))
    return int(starts[best]), float(g[best]), float(counts[best] / g[best])


def _several(series: Several) -> list[Floats]:
    rows = np.atleast_2d(series) if isinstance(series, np.ndarray) else series
    return [np.asarray(row, float) for row in rows]


def _covariance(
    one: list[Floats], other: list[Floats], *, both_ways: bool
) -> tuple[Floats, float, Floats]:
    """By lag, about the common means; the product of those; and the least of the running sums."""
    if [a.shape for a in one] != [b.shape for b in other] or any(a.ndim != 1 for a in one):
        raise ParameterError("the series must be lists of numbers, which match in length")
    means, longest = [np.concatenate(x).mean() for x in (one, other)], max(map(len, one))
    sums, pairs, lowest = np.zeros(longest), np.zeros(longest), np.full(longest, np.inf)
    for a, b in zip(one, other, strict=True):
        size = scipy.fft.next_fast_len(2 * len(a), real=True)
        spectrum = scipy.fft.rfft(a - means[0], size)
        power = spectrum.conj() * (spectrum if a is b else scipy.fft.rfft(b - means[1], size))
        sums[: len(a)] += scipy.fft.irfft(power.real if both_ways else power, size)[: len(a)]
        pairs[: len(a)] += np.arange(len(a), 0, -1)
        lowest = np.minimum(lowest, sums)
    if not sums[0]:
        raise ParameterError("a series that does not vary has no statistical inefficiency")
    return sums / pairs, means[0] * means[1], lowest


def _summed(correlation: Floats, length: float, fast: bool, mintime: int) -> tuple[float, Any]:
    """1 + 2τ, up to the first lag past `mintime` that is not positive, and the lags looked at."""
    last = len(correlation) - 1
    widths = np.arange(1, math.isqrt(2 * last) + 2) if fast else np.ones(last, int)
    lags = 1 + np.cumsum(widths) - widths
    lags, widths = lags[lags < last], widths[lags < last]
    end = int(np.argmax(np.r_[(correlation[lags] <= 0) & (lags > mintime), True]))
    terms = correlation[lags] * (1 - lags / length) * widths
    return max(1 + 2 * float(terms[:end].sum()), 1.0), lags[: end + 1]

"""The variance of a sum over correlated frames, from its terms' sums in blocks.

The series are independent, so their autocovariances add. Those are summed for as long as pairs of
them stay positive (Geyer, 1992).
"""

from typing import NamedTuple

import numpy as np
import scipy.fft
from scipy.special import chdtrc, ndtr, stdtrit

from hotloop.mbar.energies import Floats, Integers

BY_CHANCE = 1e-3
MOST_LOST = 0.75  # of a variance, that subtracting the means is taken to have hidden
STRONG, SLOW = 0.3, 0.7  # a slow motion's share of the variance, and how little of it decays
BATCH = 2**22  # numbers


class LongRun(NamedTuple):
    variance: Floats
    freedom: Floats  # the degrees of freedom with which that is known
    independent: Floats  # blocks' worth in a series

    @property
    def error(self) -> Floats:
        """With Student's factor, so that it covers the truth as often as a known one would."""
        return np.sqrt(self.variance) * stdtrit(self.freedom, ndtr(1))


def long_run(sums: Floats, blocks: Integers, fitted: int = 1) -> LongRun:
    """Of `sums[..., series, block]`, out of each series of which `fitted` shapes were taken."""
    return _geyer(_autocovariance(_power(sums)), *_worth(sums, blocks), fitted)


def is_correlated(sums: Floats, blocks: Integers, independent: Floats) -> bool:
    """Whether any row of `sums` varies by more than `independent` samples would make it."""
    length, series = _worth(sums, blocks)
    lags = np.unique(np.geomspace(1, max(sums.shape[-1] // 8, 1), 4).astype(int))
    # Bartlett's window, over a few reaches. Each sum is then about a χ².
    covariances, chance = _autocovariance(_power(sums)), 1.0
    for reach in lags[lags < sums.shape[-1]]:
        weights = 2 * (1 - np.arange(1, reach + 1) / (reach + 1))
        found = covariances[:, 0] + covariances[:, 1 : reach + 1] @ weights
        expected = np.maximum(covariances[:, 0], independent) + 1e-20
        excess = np.maximum(found / expected, 1)
        freedom = 2 * series * length / (weights @ weights)
        chance = min(chance, chdtrc(freedom, freedom * excess).min())
    freedom = series * length / 2  # half, for tails that are heavier than a normal's
    within_blocks = chdtrc(freedom, freedom * covariances[:, 0] / (independent + 1e-20)).min()
    return bool(min(chance, within_blocks) < BY_CHANCE / len(sums))


def errors_of_pairs(sums: Floats, blocks: Integers, like: Floats) -> Floats:
    """[i, j]: of `sums[j] - sums[i]`. Each is taken to rest on the series as `like` does."""
    spectra = _spectra(sums).transpose(2, 0, 1)
    parts = np.ascontiguousarray(np.concatenate([spectra.real, spectra.imag], axis=2))
    own, errors = np.square(parts).sum(axis=2), np.zeros((len(sums), len(sums)))
    batch = max(BATCH // own.size, 1)
    for start in range(0, len(sums), batch):
        rows = slice(start, start + batch)
        shared = parts[:, rows] @ parts[:, : rows.stop].mT
        power = own[:, rows, None] + own[:, None, : rows.stop] - 2 * shared
        found = _geyer(_autocovariance(np.moveaxis(power, 0, -1)), *_worth(like, blocks), 1)
        errors[rows, : rows.stop] = found.error
    return np.tril(errors, -1) + np.tril(errors, -1).T


def _spectra(sums: Floats) -> Floats:
    return scipy.fft.rfft(sums, 2 * sums.shape[-1])


def _power(sums: Floats) -> Floats:
    spectra = _spectra(sums)
    return (spectra.real**2 + spectra.imag**2).sum(axis=-2)


def _autocovariance(power: Floats) -> Floats:
    return scipy.fft.irfft(power)[..., : power.shape[-1] - 1]


def _worth(sums: Floats, blocks: Integers) -> tuple[Floats, Floats]:
    """The length of the series that count, in blocks, and how many they are in effect."""
    shares = np.square(sums).sum(axis=-1) + 1e-100
    shares /= shares.sum(axis=-1, keepdims=True)
    return 1 / (shares / blocks).sum(axis=-1), 1 / np.square(shares).sum(axis=-1)


def _geyer(covariances: Floats, length: Floats, series: Floats, fitted: int) -> LongRun:
    even = covariances.shape[-1] // 2 * 2
    pairs = covariances[..., 0:even:2] + covariances[..., 1:even:2]
    pairs = np.maximum(np.minimum.accumulate(pairs, axis=-1), 0)
    own = np.maximum(covariances[..., 0], 1e-300)
    total = np.maximum(2 * pairs.sum(axis=-1) - own, own)
    # A series' mean takes as much of the sum with it as the lags' share of the length.
    lags = np.maximum(4 * np.count_nonzero(pairs, axis=-1) - 1, 1)
    variance = total / (1 - np.minimum(fitted * lags / length, MOST_LOST))
    for span in 1, 6:
        if covariances.shape[-1] > 12 * span:
            variance = np.maximum(variance, _by_decay(covariances, length, span))
    return LongRun(variance, np.maximum(series * length / lags, 1), length * own / variance)


def _by_decay(covariances: Floats, length: Floats, span: int) -> Floats:
    """From how fast the autocovariance begins to fall, as a few slow swings can cut the sum short.

    Even a random walk seems to have about two independent blocks, which are taken off.
    """
    near, far = (covariances[..., lag : lag + span].mean(axis=-1) for lag in (1, 1 + span))
    is_slow = (near > STRONG * covariances[..., 0]) & (far > SLOW * near)
    seeming = length * (near - far) / (2 * span * np.where(is_slow, near, 1))
    return np.where(is_slow, near * length / np.maximum(seeming - 2, 1), 0)

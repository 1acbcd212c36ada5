"""Free-energy profiles: weighted histograms, with MBAR's errors."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from hotloop.inputs import InputError
from hotloop.mbar.checks.overlap import FEW_SAMPLES, NO_SAMPLES, MBARError
from hotloop.mbar.energies import Floats, Integers, as_floats
from hotloop.mbar.mixture import Mixture, exp

MAX_BIN_STATES = 2**28  # bins times states
WELL_SAMPLED = 20  # effective samples in a bin


class Profile(NamedTuple):
    edges: list[Floats]  # for each coordinate
    f: Floats  # -log(probability / bin volume), from the lowest well-sampled bin; NaN if empty
    df: Floats  # the standard error of that difference
    counts: Integers  # samples in each bin


@dataclass(frozen=True)
class Bins:
    """A histogram's bins, in a row."""

    edges: list[Floats]
    f: Floats
    counts: Integers
    squares: Floats  # the sum of its samples' squared weights: 1 / their effective number
    added: Floats  # [state, bin]: what the errors of the states' free energies add
    bin_n: Integers  # each sample's bin
    weights: Floats  # each sample's share of its bin
    overlaps: Floats  # [state, bin]: of those weights and the state's
    widened: Callable[[int, Floats], Floats] | None = None  # errors from a bin, if correlated

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(axis) - 1 for axis in self.edges)

    def errors_from(self, zero: int) -> Floats:
        variance = np.square(self.added - self.added[:, [zero]]).sum(axis=0)
        variance += self.squares + self.squares[zero]
        variance[zero] = 0
        return self.widened(zero, np.sqrt(variance)) if self.widened else np.sqrt(variance)

    def profile(self) -> Profile:
        # A bin of a few samples may be low by chance, and would pass its noise on to all others.
        effective = 1 / self.squares
        enough = effective >= min(WELL_SAMPLED, np.nanquantile(effective, 0.9, method="lower"))
        zero = int(np.argmin(np.where(enough, self.f, np.inf)))
        f, df = np.reshape([self.f - self.f[zero], self.errors_from(zero)], (2, *self.shape))
        return Profile(self.edges, f, df, self.counts.reshape(self.shape))

    def require_reached(self) -> list[str]:
        """Only reweighting reaches a bin. Returns a warning if few of its samples count."""
        effective = 1 / self.squares
        starved = effective < np.minimum(FEW_SAMPLES, self.counts / 5)
        weights = np.exp(np.nanmin(self.f) - self.f)
        overall = np.nansum(weights) ** 2 / np.nansum(weights**2 * self.squares)
        lost = starved & (np.minimum(effective, overall) < NO_SAMPLES)
        if self.counts[lost].sum() > self.counts.sum() / 2:
            raise MBARError(
                f"there is no overlap between the samples and the profile's state: fewer than "
                f"{NO_SAMPLES} of them carry weight there. Sample closer to it, or use finer bins."
            )
        if not starved.any():
            return []
        return [
            f"in {starved.sum():,} of the profile's bins, a few of the samples carry nearly all "
            "the weight, so the errors there may be too small. The bins may be too wide for the "
            "slope, or the profile's state far from those sampled."
        ]


def histogram(
    mixture: Mixture, x_n: ArrayLike, edges: ArrayLike | Sequence[ArrayLike], u_n: Floats
) -> Bins:
    x, axes = _checked(x_n, edges, mixture)
    shape = tuple(len(axis) - 1 for axis in axes)
    size = int(np.prod(shape))
    logs = -u_n - mixture.log_density
    bins = np.where(logs > -np.inf, _bin_numbers(x, axes), size)  # bin `size` takes all the rest
    counts = np.bincount(bins, minlength=size + 1)[:size]
    if not counts.any():
        raise InputError("no sample lies in the profile's range")

    # Each bin is scaled by its own heaviest sample, so that a bin 1,000 kT up does not underflow.
    largest = np.full(size + 1, -1e300)
    np.maximum.at(largest, bins, logs)
    weights = exp(logs - largest[bins])
    totals = np.bincount(bins, weights, size + 1)
    weights /= totals[bins]
    volumes = math.prod(np.ix_(*map(np.diff, axes)), start=np.ones(shape)).ravel()
    f = -largest[:size] - np.log(np.where(counts, totals[:size], np.nan) / volumes)

    overlaps = np.zeros((size + 1, len(mixture.f)))
    for part, sampled, _ in mixture.blocks():
        np.add.at(overlaps, bins[part], (sampled * weights[part]).T)
    squares = np.where(counts, np.bincount(bins, weights**2, size + 1)[:size], np.nan)
    overlaps = overlaps[:size].T
    return Bins(axes, f, counts, squares, mixture.whitened(overlaps), bins, weights, overlaps)


def _checked(x_n: ArrayLike, edges: Any, mixture: Mixture) -> tuple[Floats, list[Floats]]:
    x, samples = as_floats("x_n", x_n), len(mixture.log_density)
    if x.ndim not in (1, 2) or len(x) != samples or not np.isfinite(x).all():
        raise InputError(f"x_n needs a finite number, or a row, for each of {samples:,} samples")
    x = x.reshape(samples, -1)
    several = np.iterable(edges) and all(np.iterable(axis) for axis in edges)
    axes = [as_floats("edges", axis) for axis in (edges if several else [edges])]
    rising = all(a.ndim == 1 and len(a) > 1 and (np.diff(a) > 0).all() for a in axes)
    if len(axes) != x.shape[1] or not rising or not all(np.isfinite(a).all() for a in axes):
        raise InputError(f"edges needs an increasing array for each of {x.shape[1]} coordinates")
    if math.prod(len(axis) - 1 for axis in axes) * len(mixture.f) > MAX_BIN_STATES:
        raise InputError(f"too many bins: bins times states may be at most {MAX_BIN_STATES:,}")
    return x, axes


def _bin_numbers(x: Floats, axes: list[Floats]) -> Integers:
    """As in NumPy's histograms, the last bin includes its upper edge."""
    shape = [len(axis) - 1 for axis in axes]
    places = [
        np.searchsorted(a[1:-1], column, "right") for a, column in zip(axes, x.T, strict=True)
    ]
    inside = ((x >= [axis[0] for axis in axes]) & (x <= [axis[-1] for axis in axes])).all(axis=1)
    return np.where(inside, np.ravel_multi_index(places, shape), math.prod(shape))

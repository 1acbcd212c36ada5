"""Free-energy profiles: weighted histograms, with MBAR's errors."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from hotloop.inputs import InputError
from hotloop.mbar.energies import Floats, Integers, as_floats
from hotloop.mbar.mixture import Mixture, exp

MAX_BIN_STATES = 2**28  # bins times states


class Profile(NamedTuple):
    edges: list[Floats]  # for each coordinate
    f: Floats  # -log(probability / bin volume), from the lowest bin; NaN in an empty one
    df: Floats  # the standard error of that difference
    counts: Integers  # samples in each bin


def histogram(
    mixture: Mixture, x_n: ArrayLike, edges: ArrayLike | Sequence[ArrayLike], u_n: Floats
) -> Profile:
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
    lowest, squares = np.nanargmin(f), np.bincount(bins, weights**2, size + 1)[:size]
    added = mixture.whitened((overlaps[:size] - overlaps[lowest]).T)
    variance = np.where(counts, squares + squares[lowest] + np.square(added).sum(axis=0), np.nan)
    variance[lowest] = 0
    f, df = (f - f[lowest]).reshape(shape), np.sqrt(variance).reshape(shape)
    return Profile(axes, f, df, counts.reshape(shape))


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

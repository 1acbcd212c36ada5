"""The most prominent barrier of a profile: the lowest pass between two wells."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from hotloop.mbar.energies import Floats
from hotloop.mbar.estimators.profile import Bins

SIGNIFICANT, CORRELATED_SIGNIFICANT = 4, 2  # standard errors: of two bins, and in all


class Barrier(NamedTuple):
    top: Floats  # its coordinates
    wells: Floats  # those of the well on each side, the lower first
    height: Floats  # above each well
    error: Floats
    at_edge: list[bool]  # where the profile ends before it rises again


def barrier(bins: Bins, periods: Sequence[float]) -> Barrier | None:
    """The profile is flooded, and where two pools meet is a pass."""
    f, best, most = bins.f, None, 0.0
    wraps = [
        math.isclose(np.ptp(x), p, rel_tol=1e-4) for x, p in zip(bins.edges, periods, strict=True)
    ]
    deepest: dict[int, int] = {}  # each flooded bin's way towards its pool's bottom

    def bottom(place: int) -> int:
        while deepest[place] != place:
            deepest[place] = deepest[deepest[place]]
            place = deepest[place]
        return place

    # A thinly sampled bin may be low by chance, so it counts as higher by twice its noise.
    level = f + 2 * np.sqrt(bins.squares)
    for place in np.argsort(level)[: np.count_nonzero(bins.counts)].tolist():
        pools = {bottom(n) for n in _neighbours(place, bins.shape, wraps) if n in deepest}
        lowest, *others = sorted(pools or {place}, key=level.__getitem__)
        for well in others:
            rise = f[place] - f[well]
            if rise > max(most, SIGNIFICANT * np.sqrt(bins.squares[[place, well]].sum())):
                best, most = (place, lowest, well), rise
        deepest |= dict.fromkeys([place, *others], lowest)
    if not best:
        return None
    top, *wells = best
    errors = bins.errors_from(top)[wells]
    if bins.widened and most < CORRELATED_SIGNIFICANT * errors[1]:
        return None
    centres = [(x[1:] + x[:-1]) / 2 for x in bins.edges]
    places = np.transpose(
        [c[i] for c, i in zip(centres, np.unravel_index(best, bins.shape), strict=True)]
    )
    inner = 3 ** len(bins.shape)
    at_edge = [len(list(_neighbours(well, bins.shape, wraps))) < inner for well in wells]
    return Barrier(places[0], places[1:], f[top] - f[wells], errors, at_edge)


def _neighbours(place: int, shape: Sequence[int], wraps: Sequence[bool]) -> Iterator[int]:
    """Across corners too."""
    ranges, stride = [], 1
    for size, wrap in zip(shape[::-1], wraps[::-1], strict=True):
        index = place // stride % size
        near = (i % size for i in range(index - 1, index + 2) if wrap or 0 <= i < size)
        ranges.append([stride * i for i in near])
        stride *= size
    return map(sum, itertools.product(*ranges))

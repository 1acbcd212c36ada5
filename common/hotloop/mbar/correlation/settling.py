"""Which frames are from equilibrium, judged by their influence on the answer."""

from collections.abc import Sequence

import numpy as np

from hotloop.mbar.checks.overlap import TooShort
from hotloop.mbar.correlation.relaxation import Relaxation, relaxation
from hotloop.mbar.correlation.timeline import MOST_BLOCKS, Timeline
from hotloop.mbar.energies import Floats
from hotloop.mbar.frames.origins import Mask

BY_CHANCE = 2e-3  # for one shape. With all of them, about 2% of sound calculations are cut
SURE = 1e-4
MOST_BIAS = 1.5  # standard errors
MOST_CUT = 0.6


def settle(timeline: Timeline, influence: Floats, others: Sequence[Floats]) -> tuple[Mask, float]:
    """The frames to cut, and the bias that may be left, in standard errors.

    All runs lose as much as the answer needs. One loses more if it, or `others`, still drift.
    """
    found, start, cut = Relaxation(), 0.0, 0.0
    for _ in range(3):  # a slow relaxation can hide behind a fast one
        look = relaxation(_binned(timeline, influence, start))
        if look.chance > BY_CHANCE:
            break
        found = look._replace(longer=start + look.longer * (1 - start))
        cut = max(cut, start + look.cut * (1 - start))
        start += look.cut * (1 - start) / 2
    if found.chance < SURE and found.bias > MOST_BIAS:
        raise TooShort("they are still relaxing after half their length", found.longer)

    cuts = np.full(len(timeline.lengths), cut)
    for values in influence, *others:
        for series, sums in enumerate(_binned(timeline, values, cut)):
            own = relaxation(sums[None])
            if own.chance < SURE / len(cuts) / (1 + len(others)):
                cuts[series] = max(cuts[series], cut + own.cut * (1 - cut))
    return timeline.progress < np.minimum(cuts, MOST_CUT)[timeline.series] - 1e-9, found.bias


def _binned(timeline: Timeline, values: Floats, start: float) -> Floats:
    """[series, bin], from this part of each series on. Bins are the same parts of every series."""
    lengths = timeline.lengths
    first = np.ceil(start * lengths - 1e-9).astype(np.intp)
    left = np.maximum(lengths - first, 1)
    bins = int(min(np.median(left), MOST_BLOCKS))
    kept = timeline.step >= first[timeline.series]
    series, step = timeline.series[kept], timeline.step[kept]
    place = series * bins + (step - first[series]) * bins // left[series]
    shape, size = (len(lengths), bins), len(lengths) * bins
    counts = np.bincount(place, minlength=size).reshape(shape)
    sums = np.bincount(place, timeline.centred(values, kept)[kept], size).reshape(shape)
    # As means, since bins of unequal size would turn a drift into a ripple.
    sums = sums / np.maximum(counts, 1) * counts.mean(axis=1, keepdims=True)
    return sums - sums.mean(axis=1, keepdims=True)

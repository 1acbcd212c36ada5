"""Which frames are from equilibrium, judged by their influence on the answer."""

from collections.abc import Sequence

import numpy as np

from hotloop.mbar.checks.overlap import TooShort
from hotloop.mbar.correlation.relaxation import Relaxation, relaxation
from hotloop.mbar.correlation.timeline import MOST_BLOCKS, Timeline
from hotloop.mbar.energies import Floats
from hotloop.mbar.frames.origins import Mask
from hotloop.mbar.frames.simulation import Simulation

BY_CHANCE = 2e-3  # for one shape. With all of them, about 2% of sound calculations are cut
SURE, AGAIN, STILL = 1e-4, 0.02, 0.05
MOST_BIAS = 1.5  # standard errors
MOST_CUT, LATEST_LOOK = 0.6, 0.5
SHORTEST_JUDGED, FAR_OUTSIDE = 20, 3  # frames; and ranges of the last half, from its middle


def settle(timeline: Timeline, influence: Floats, others: Sequence[Floats]) -> tuple[Mask, float]:
    """The frames to cut, and the bias that may be left, in standard errors.

    All runs lose as much as the answer needs. One loses more if it, or `others`, still drift.
    """
    cut, bias = _common_cut(timeline, influence)
    cuts = np.full(len(timeline.lengths), cut)
    for values in influence, *others:
        for series, sums in enumerate(_binned(timeline, values, cut)):
            own = relaxation(sums[None], (MOST_CUT - cut) / (1 - cut))
            if own.chance < SURE / len(cuts) / (1 + len(others)):
                cuts[series] = max(cuts[series], cut + own.cut * (1 - cut))
    return timeline.progress < cuts[timeline.series] - 1e-9, bias


def outlying_start(simulation: Simulation) -> Mask:
    """The frames with which a run begins far outside all that its last half visits.

    They could defeat the solve from which the rest of the equilibration is judged.
    """
    u_kn, early = simulation.energies.u_kn, np.zeros(len(simulation.origins.state), bool)
    for state, own in simulation.origins.series():
        if (length := own.stop - own.start) < SHORTEST_JUDGED:
            continue
        near = u_kn[max(state - 1, 0) : state + 2, own]
        with np.errstate(invalid="ignore"):
            values = np.r_[near - u_kn[state, own], u_kn[[state], own]]
            low, high = values[:, length // 2 :].min(axis=1), values[:, length // 2 :].max(axis=1)
            outside = (abs(values.T - (low + high) / 2) > FAR_OUTSIDE * (high - low) + 1e-3).any(
                axis=1
            )
        early[own.start : own.start + outside.argmin()] = True
    return early


def _common_cut(timeline: Timeline, influence: Floats) -> tuple[float, float]:
    def seen_from(start: float) -> Relaxation:
        found = relaxation(_binned(timeline, influence, start), (MOST_CUT - start) / (1 - start))
        cut, longer = (start + part * (1 - start) for part in (found.cut, found.longer))
        return found._replace(cut=cut, longer=longer)

    first = seen_from(0)
    if first.chance > BY_CHANCE:
        return 0, 0
    # A slower relaxation can hide behind a fast one, even in the other direction.
    looks = [first, seen_from(min(first.cut / 2, LATEST_LOOK / 2))]
    for _ in range(2):
        cut = max(look.cut for look in looks if look.chance < AGAIN)
        looks.append(seen_from(min(cut, LATEST_LOOK)))
    seen = [look for look in looks if look.chance < AGAIN]
    # One of another shape may end sooner than it seemed to, and then no later look sees it.
    goes_on = min(look.chance for look in looks[1:]) < STILL
    slow = [look for look in seen[0 if goes_on else 1 :] if look.chance < SURE]
    if longer := [look.longer for look in slow if look.bias > MOST_BIAS]:
        raise TooShort("they are still relaxing after half their length", max(longer))
    return max(look.cut for look in seen), min(max(look.bias for look in seen), MOST_BIAS)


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

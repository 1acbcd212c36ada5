"""Which samples are independent and from equilibrium. Each run of each state is judged apart."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc

from hotloop.mbar.energies import Floats
from hotloop.mbar.frames.origins import Mask, Origins
from hotloop.mbar.frames.timeseries import Equilibration, equilibration, inefficiency

EQUILIBRATION, CORRELATED = "equilibration", "correlated"
SHORTEST_JUDGED = 50
BINS = 200
DECAY_TIMES = np.geomspace(0.005, 1, 40)  # as parts of a run
BY_CHANCE = 0.01  # a slow relaxation biases the answer by far more than it shows
LENIENCE = 2  # for one short run's noise, which is poorly known
NEGLIGIBLE = 0.3  # standard errors of bias

Watched = Callable[[int, slice], list[Floats]]  # the time series of a state's samples


class Decorrelation(NamedTuple):
    kept: Mask
    origins: Origins  # of those
    series: dict[int, Equilibration]  # by state: all the runs' starts, and their worst inefficiency
    unsettled: bool  # whether the runs still relax after their first halves


def decorrelate(origins: Origins, watched: Watched) -> Decorrelation:
    runs = [(state, own, watched(state, own)) for state, own in origins.series()]
    relaxing, unsettled = _common_relaxation([each[0] for _, _, each in runs])
    early, kept = np.zeros((2, len(origins.state)), bool)
    series: dict[int, Equilibration] = {}
    for state, own, each in runs:
        length, found = own.stop - own.start, [equilibration(x) for x in each]
        start = max(int(relaxing * length), *map(_own_start, each, found))
        worst = max(inefficiency(x[start:]) for x in each)
        early[own.start : own.start + start] = True
        # Samples g apart are still correlated enough to make the errors a quarter too small.
        stride = 1 + 1.5 * (worst - 1)
        kept[own.start + Equilibration(start, stride).independent(length)] = True
        note = found[0].note if all(x.note for x in found) else ""
        before = series.get(state, Equilibration(0, 1.0))
        series[state] = Equilibration(before.start + start, max(before.inefficiency, worst), note)
    left = origins.counting(early, EQUILIBRATION).counting(~early & ~kept, CORRELATED)
    return Decorrelation(kept, left.taking(np.flatnonzero(kept)), series, unsettled)


def _own_start(x: Floats, found: Equilibration) -> int:
    """0 unless what it cuts off is unusual. A cut by chance favours quiet stretches: a bias."""
    if not (start := found.start):
        return 0
    head, spread, g = x[:start] - x[start:].mean(), x[start:].std(), found.inefficiency
    error = spread * np.sqrt(g / max(start, g) + g / (len(x) - start))
    return start if abs(head.mean()) > 3.5 * error or abs(head).max() > 10 * spread else 0


def _common_relaxation(series: list[Floats]) -> tuple[float, bool]:
    """The part of every run to drop, at most half, and whether a bias is left even so."""
    part, unsettled = _relaxation(series)
    if not part:
        return part, unsettled
    # A slow relaxation can hide behind a fast one.
    more, still = _relaxation([x[int(part / 2 * len(x)) :] for x in series])
    later = part / 2 + more * (1 - part / 2)
    return min(max(part, later), 0.5), unsettled or still or later > 0.5


def _relaxation(series: list[Floats]) -> tuple[float, bool]:
    """As far as one exponential tells.

    A drift that the noise hides in each run shows in all together: in their sum if they relax the
    same way, and in the sum of their squares if not. Exponentials are fitted to both.
    """
    judged = [x for x in series if len(x) >= SHORTEST_JUDGED and np.ptp(x)]
    if not judged:
        return 0.0, False
    bins = min(BINS, *map(len, judged))
    binned = np.array([_binned(x, bins) for x in judged])
    decays = np.exp(-np.arange(bins) / bins / DECAY_TIMES[:, None])
    shapes = decays - decays.mean(axis=1, keepdims=True)
    sizes = np.linalg.norm(shapes, axis=1)

    start, unsettled = 0, False
    for rows, lenience in (binned.sum(axis=0, keepdims=True), 1), (binned, LENIENCE):
        squares = sum(_significance(row, shapes / sizes[:, None]) for row in rows)
        if chdtrc(len(rows), np.max(squares) / lenience) > BY_CHANCE:
            continue
        # The slowest decay that fits about as well, as its tail is the longest.
        slowest = np.flatnonzero(squares >= np.max(squares) - 1).max()
        tail = np.sqrt(np.max(squares) / len(rows) - 1) * decays[slowest] / sizes[slowest]
        bias = np.cumsum(tail[::-1])[::-1] / np.sqrt(np.arange(bins, 0, -1))  # from each start on
        start = max(start, min(int((bias > NEGLIGIBLE).sum()), bins // 2))
        unsettled |= bool(bias[start] > 1)
    return start / bins, unsettled


def _binned(x: Floats, bins: int) -> Floats:
    place = np.arange(len(x)) * bins // len(x)
    return np.bincount(place, (x - x.mean()) / x.std()) / np.sqrt(np.bincount(place))


def _significance(x: Floats, shapes: Floats) -> Floats:
    """The square of each shape's amplitude in x, in standard errors."""
    amplitudes = shapes @ x
    best = abs(amplitudes).argmax()
    rest = x - amplitudes[best] * shapes[best]
    return amplitudes**2 / (rest.var() * inefficiency(rest) + 1e-12)

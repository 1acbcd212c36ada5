"""Which samples are independent and from equilibrium. Each run of each state is judged apart."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hotloop.mbar.energies import Floats
from hotloop.mbar.origins import Mask, Origins
from hotloop.mbar.timeseries import Equilibration, equilibration, inefficiency

EQUILIBRATION, CORRELATED = "equilibration", "correlated"
SHORTEST_JUDGED = 50
BINS = 200
DECAY_TIMES = np.geomspace(0.005, 1, 40)  # as parts of a run
RELAXES_FROM, NEGLIGIBLE = 3.3, 0.3  # standard errors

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
        start = max(int(relaxing * length), *(x.start for x in found))
        worst = max(_inefficiency_from(start, x) for x in each)
        early[own.start : own.start + start] = True
        kept[own.start + Equilibration(start, worst).independent(length)] = True
        note = found[0].note if all(x.note for x in found) else ""
        before = series.get(state, Equilibration(0, 1.0))
        series[state] = Equilibration(before.start + start, max(before.inefficiency, worst), note)
    left = origins.counting(early, EQUILIBRATION).counting(~early & ~kept, CORRELATED)
    return Decorrelation(kept, left.taking(np.flatnonzero(kept)), series, unsettled)


def _inefficiency_from(start: int, x: Floats) -> float:
    """A start is chosen where the rest looks quiet. If it cut off nothing unusual, that is luck."""
    rest = inefficiency(x[start:])
    is_usual = start and abs(x[:start] - x[start:].mean()).max() < 6 * x[start:].std()
    drift = abs(x[:start].mean() - x[start:].mean()) if is_usual else np.inf
    by_chance = drift < 4 * x[start:].std() * np.sqrt(rest / max(start, rest) + rest / len(x))
    return max(rest, inefficiency(x)) if by_chance else rest


def _common_relaxation(series: list[Floats]) -> tuple[float, bool]:
    """The part of every run to drop, and whether a bias is left even so.

    A drift that the noise hides in each run shows in their sum, to which exponentials are fitted.
    """
    judged = [x for x in series if len(x) >= SHORTEST_JUDGED and np.ptp(x)]
    if not judged:
        return 0.0, False
    bins = min(BINS, *map(len, judged))
    total = np.zeros(bins)
    for x in judged:
        place = np.arange(len(x)) * bins // len(x)
        total += np.bincount(place, (x - x.mean()) / x.std()) / np.sqrt(np.bincount(place))

    decays = np.exp(-np.arange(bins) / bins / DECAY_TIMES[:, None])
    shapes = decays - decays.mean(axis=1, keepdims=True)
    sizes = np.linalg.norm(shapes, axis=1)
    fitted = shapes @ total / sizes
    best = abs(fitted).argmax()
    rest = total - fitted[best] * shapes[best] / sizes[best]
    noise = np.sqrt(rest.var() * inefficiency(rest))
    if abs(fitted[best]) <= RELAXES_FROM * noise:
        return 0.0, False

    # The slowest decay that fits about as well, as its tail is the longest.
    slowest = np.flatnonzero(fitted**2 >= fitted[best] ** 2 - noise**2).max()
    tail = abs(fitted[slowest] / sizes[slowest]) * decays[slowest]
    bias = np.cumsum(tail[::-1])[::-1] / np.sqrt(np.arange(bins, 0, -1))  # from each start on
    start = min(int((bias > NEGLIGIBLE * noise).sum()), bins // 2)
    return start / bins, bool(bias[start] > noise)

"""One candidate's side of the race: all that happens inside its process."""

import sys
import sysconfig
from collections import deque
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray

from hotloop.keys import to_numpy
from hotloop.launch.workload import Workload
from hotloop.loop import Chunk, Loop, Schedule, equations, step_jaxpr, strongly_typed
from hotloop.sweep.stack import run_members

PROBE_STEPS = 8  # so few that training does not yet amplify rounding
MOST_COMPARED = 2**20  # numbers of one array, evenly spaced
LAP_S, LONGEST_CHUNK_S = 0.2, 2.0

Arrays = list[NDArray[Any]]


class Lap(NamedTuple):
    steps: int
    every: int
    reports: bool


class Probe(NamedTuple):
    """The first steps, and what they suggest for a lap."""

    before: Arrays
    after: Arrays
    metrics: Arrays
    step_s: float
    lap: Lap
    sources: list[str]
    convolves: bool = True


class Trial:
    def __init__(self, work: Workload) -> None:
        self._work = work
        self._loops = {
            True: work.loop(work.settings),
            False: work.steps_only().loop(work.settings),
        }

    def probe(self) -> Probe:
        work, steps = self._work, min(PROBE_STEPS, self._work.steps)
        before = _sampled(strongly_typed(work.state))
        last = self._last_chunk(self._loops[False], steps, steps)
        step_s = last.timing.run_s / steps

        # Long steps are timed as they were just compiled. Short ones feel the cost of a chunk, so
        # they get the recipe's own chunks.
        lap = Lap(steps, steps, reports=False)
        if last.timing.run_s < LAP_S:
            every = min(work.chunk_length, round(LONGEST_CHUNK_S / step_s))
            chunks = np.clip(round(2 * LAP_S / (every * step_s)), 1, work.steps // every)
            lap = Lap(int(chunks) * every, every, reports=True)
        after = _sampled(strongly_typed(last.state)), _sampled(last.metrics)
        return Probe(before, *after, step_s, lap, _sources(), self._convolves(last.state))

    def warm_up(self, lap: Lap) -> None:
        if lap.reports:
            self._last_chunk(self._loops[True], lap.steps, lap.every)

    def steps_per_s(self, lap: Lap) -> float:
        """A run that ends early, as a solver's does, is repeated."""
        steps, seconds = 0, 0.0
        while seconds < LAP_S:
            timing = self._last_chunk(self._loops[lap.reports], lap.steps, lap.every).timing
            steps, seconds = steps + timing.steps, seconds + timing.run_s
        return steps / seconds

    def _convolves(self, state: Any) -> bool:
        work = self._work.loaded(1)
        jaxpr = step_jaxpr(self._loops[False].program, state, work.data, work.key)
        return any(eqn.primitive.name == "conv_general_dilated" for eqn in equations(jaxpr))

    def _last_chunk(self, loop: Loop, steps: int, every: int) -> Chunk:
        """Of the run, or of a sweep's first member."""
        work = self._work
        if work.group:
            rounds = run_members(loop, work.group, Schedule(steps, every, 0))
            chunks = (next(iter(members.values()))[0] for members in rounds)
            return deque(chunks, maxlen=1).pop()
        run = loop.run(work.fresh_state(), work.data, work.key, steps=steps, every=every)
        return deque(run, maxlen=1).pop()


def disagreement(reference: Probe, other: Probe) -> float:
    """How far the other's state is from the reference's, against how far the steps moved that.

    Metrics are set against their size. Integers, which cannot be near, count if they differ.
    """
    if [x.shape for x in reference.after + reference.metrics] != [
        x.shape for x in other.after + other.metrics
    ]:
        return np.inf
    pairs = zip(reference.metrics, other.metrics, strict=True)
    # The floor spares a metric that is itself rounding error, such as a converged residual.
    shares = [_distance([a], [b]) / max(_distance([a], [0 * a]), 1) for a, b in pairs]
    for integers in (False, True):
        before, after, others = (
            [x for x in arrays if (x.dtype.kind in "biu") == integers]
            for arrays in (reference.before, reference.after, other.after)
        )
        if apart := _distance(after, others):
            shares.append(apart / max(_distance(after, before), 1e-30))
    return max(shares, default=0.0)


def _distance(left: Arrays, right: Arrays) -> float:
    squares = 0.0
    for a, b in zip(left, right, strict=True):
        differ = (a != b) & ~((a != a) & (b != b))
        if a.dtype.kind in "biu":
            squares += differ.sum()
        else:  # a number that is finite on one side only counts as 1
            gaps = abs(a[differ].astype(complex) - b[differ].astype(complex))
            squares += np.square(np.where(np.isfinite(gaps), gaps, 1)).sum()
    return float(np.sqrt(squares))


def _sampled(tree: Any) -> Arrays:
    flat = (to_numpy(leaf).ravel() for leaf in jax.tree.leaves(tree))
    return [x[:: len(x) // MOST_COMPARED + 1].copy() for x in flat]


def _sources() -> list[str]:
    """The files of hotloop and of the user's own modules, the recipe among them."""
    installed = [sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")]
    files = {name: getattr(module, "__file__", None) for name, module in list(sys.modules.items())}
    return sorted(
        str(Path(file).absolute())
        for name, file in files.items()
        if isinstance(file, str)
        and file.endswith(".py")
        and (name.startswith("hotloop.") or not file.startswith(tuple(installed)))
    )

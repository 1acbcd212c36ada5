"""The race. Each candidate is the recipe itself, in a process that may crash or hang."""

import logging
import statistics
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing
from multiprocessing.connection import wait
from typing import Any, NamedTuple

from hotloop.launch.auto import candidates
from hotloop.launch.auto.candidates import Candidate
from hotloop.launch.auto.trial import Probe, disagreement
from hotloop.launch.worker import Worker, WorkerFailed

# On a GPU, float32 products use TF32, and each process picks its own algorithms.
TOLERANCE = {"cpu": 2e-3, "gpu": 5e-2, "tpu": 5e-2}
WORTHWHILE = 1.02  # times the speed of a plainer candidate
HOPELESS = 0.75  # of the leader's speed
FIRST_ROUNDS, FINAL_ROUNDS, FINAL_S = 3, 15, 20
PATIENCE, PATIENCE_S = 4, 20  # a candidate hangs if it takes 4 times what another did, and 20 s

log = logging.getLogger(__name__)


class Standings(NamedTuple):
    winner: Candidate | None  # None if no candidate could be timed
    speeds: dict[Candidate, float]  # steps a second
    losses: dict[Candidate, str]  # why each of the others has none
    sources: list[str]
    out_of_time: bool


class Race:
    def __init__(
        self, start: Callable[[Candidate], Worker], platform: str, budget_s: float
    ) -> None:
        self._start, self._platform = start, platform
        self._began, self._budget_s = time.monotonic(), budget_s
        self._stack = ExitStack()
        self._running: dict[Candidate, Worker] = {}
        self._laps: dict[Candidate, list[float]] = {}
        self._losses: dict[Candidate, str] = {}
        self._reference: tuple[Candidate, Probe] | None = None
        self._out_of_time = False

    def run(self, *, needs_scan: bool) -> Standings:
        with self._stack:
            self._enter(candidates.modes(self._platform, needs_scan=needs_scan), self._at(0.7))
            entry_s = time.monotonic() - self._began
            self._time(FIRST_ROUNDS, self._at(1))
            if (ranking := self._ranking()) and self._reference:
                step_s, convolves = 1 / self._speed(ranking[0]), self._reference[1].convolves
                others = candidates.variations(self._platform, ranking, step_s, convolves)
                if time.monotonic() + entry_s / 2 < self._at(0.9):
                    self._enter(others, min(self._at(0.9), _patient_until(entry_s)))
                else:
                    self._lose_for_time(others, "there was no time left")
                self._time(FIRST_ROUNDS, self._at(1))
                self._time(FINAL_ROUNDS, min(self._at(1), time.monotonic() + FINAL_S))
            speeds = {candidate: self._speed(candidate) for candidate in self._laps}
            sources = self._reference[1].sources if self._reference else []
            return Standings(self._winner(), speeds, self._losses, sources, self._out_of_time)

    def _enter(self, entering: list[Candidate], deadline: float) -> None:
        """Load, compile and check these. Nothing is timed meanwhile.

        On a card they take turns, as XLA times kernels while it compiles, and keeps what it chose.
        """
        for group in [entering] if self._platform == "cpu" else [[each] for each in entering]:
            self._enter_together(group, deadline)

    def _enter_together(self, entering: list[Candidate], deadline: float) -> None:
        for candidate in entering:
            self._running[candidate] = self._stack.enter_context(closing(self._start(candidate)))
        probes = self._call(self._replies(entering, deadline), deadline, "probe")
        for candidate, probe in probes.items():
            self._reference = first, reference = self._reference or (candidate, probe)
            if not (share := disagreement(reference, probe)) <= TOLERANCE[self._platform]:
                self._lose(candidate, f"its results differ from those of {first} by {share:.1%}")
        if self._reference:
            self._call(probes, deadline, "warm_up", self._reference[1].lap)

    def _time(self, rounds: int, until: float) -> None:
        """Take turns, so that a machine's changing speed falls on all alike."""
        if not self._reference:
            return
        laps: dict[Candidate, list[float]] = {candidate: [] for candidate in self._running}
        round_s = 0.0
        for number in range(rounds):
            began = time.monotonic()
            if began + round_s > until or (
                len(self._running) < 2 and self._running.keys() <= self._laps.keys()
            ):
                break
            for candidate in list(self._running)[:: -1 if number % 2 else 1]:
                deadline = min(self._at(1), _patient_until(self._lap_s()))
                rates = self._call([candidate], deadline, "steps_per_s", self._reference[1].lap)
                laps[candidate] += rates.values()
            round_s = time.monotonic() - began
        if all(laps[candidate] for candidate in self._running):
            self._laps |= {candidate: laps[candidate] for candidate in self._running}
        for candidate in self._ranking()[1:]:
            if self._speed(candidate) < HOPELESS * self._speed(self._ranking()[0]):
                self._running.pop(candidate).close()

    def _call(
        self, asked: Iterable[Candidate], deadline: float, method: str, *args: Any
    ) -> dict[Candidate, Any]:
        asked = [candidate for candidate in asked if candidate in self._running]
        for candidate in asked:
            self._running[candidate].ask(method, *args)
        return self._replies(asked, deadline)

    def _replies(self, asked: list[Candidate], deadline: float) -> dict[Candidate, Any]:
        """Of those that answer in time, in the order asked. The others have lost."""
        began, replies = time.monotonic(), {}
        waiting = {self._running[candidate].fileno(): candidate for candidate in asked}
        while waiting and (ready := wait(list(waiting), max(deadline - time.monotonic(), 0))):
            for descriptor in ready:
                candidate = waiting.pop(descriptor)  # type: ignore[arg-type]
                try:
                    replies[candidate] = self._running[candidate].reply()
                    deadline = min(deadline, _patient_until(time.monotonic() - began))
                except WorkerFailed as failure:
                    last_line = str(failure).rpartition("\n")[2].removeprefix("error: ")
                    self._lose(candidate, f"it failed: {last_line[:200] or 'no message'}")
        self._lose_for_time(waiting.values(), "it did not answer in time")
        return {candidate: replies[candidate] for candidate in asked if candidate in replies}

    def _lose(self, candidate: Candidate, reason: str) -> None:
        self._losses[candidate] = reason
        self._laps.pop(candidate, None)
        if worker := self._running.pop(candidate, None):
            worker.close()

    def _lose_for_time(self, late: Iterable[Candidate], reason: str) -> None:
        for candidate in late:
            self._lose(candidate, reason)
            self._out_of_time = True

    def _winner(self) -> Candidate | None:
        """The plainest of those that are about as fast as any."""
        contenders = self._ranking() or list(self._laps)
        best = max(map(self._speed, contenders), default=0)
        close = (c for c in self._laps if c in contenders and WORTHWHILE * self._speed(c) >= best)
        return next(close, None)

    def _ranking(self) -> list[Candidate]:
        timed = [candidate for candidate in self._running if candidate in self._laps]
        return sorted(timed, key=self._speed, reverse=True)

    def _speed(self, candidate: Candidate) -> float:
        return statistics.median(self._laps[candidate])

    def _lap_s(self) -> float:
        assert self._reference
        probe = self._reference[1]
        return probe.lap.steps * probe.step_s

    def _at(self, share: float) -> float:
        return self._began + share * self._budget_s


def _patient_until(usual_s: float) -> float:
    return time.monotonic() + (PATIENCE - 1) * usual_s + PATIENCE_S

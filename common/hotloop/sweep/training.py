"""Train a sweep's members together. Each is a whole run, with a recorder of its own."""

import logging
import math
import operator
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import astuple, dataclass, replace
from typing import Any, Literal

import jax

from hotloop.loop import Chunk, Loop, NonFiniteError, Schedule, Start, Status, Timing
from hotloop.run import Recorder
from hotloop.run.loggers import Console, Logger
from hotloop.run.objective import as_shown, metric_of, objective_label, objective_of
from hotloop.sweep.halving import Cut, Standing, survivors
from hotloop.sweep.merging import Trace, by_form
from hotloop.sweep.stack import Group, Stack, traced

Method = Literal["auto", "vmap", "map"]
MOST_VMAPPED_FORMS = 2  # in one program, where each member computes them all

log = logging.getLogger(__name__)


@dataclass(eq=False)
class Member:
    run: Recorder
    setting: Hashable
    loop: Loop
    start: Start  # these two move on with it
    schedule: Schedule
    spent: Timing = Timing(0.0, 0, 0.0, 0)  # noqa: RUF009  (it is frozen)

    @property
    def is_running(self) -> bool:
        return self.schedule.start < self.schedule.steps and not self.run.has_ended

    @property
    def standing(self) -> Standing:
        rows = self.run.rows
        score = math.inf if self.run.failure else _best_of(rows, self.run.objective)
        return Standing(self.setting, int(rows[-1]["step"]) if rows else 0, score)


def train_together(
    loop: Loop,
    members: Sequence[Member],
    method: Method,
    cuts: Sequence[Cut] = (),
    finished: Sequence[Standing] = (),
) -> Iterator[tuple[Recorder, Chunk]]:
    """Each member's chunks, to be logged. One that diverges stops, and the others go on.

    `loop` has the settings, and gets the signals. `finished` are the members of before a resume.
    """
    vmap, signals = uses_vmap(method), members[0].run.signals
    running = [member for member in members if member.is_running]
    starts = ((member.loop, member.start, member.schedule) for member in running)
    teams = [_Team(loop, [running[i] for i in group], vmap) for group in groups_of(starts, vmap)]
    if len(teams) > 1:
        log.info("The %d members need %d programs.", len(running), len(teams))

    field = {member.setting for member in members} | {standing.setting for standing in finished}
    for cut in (*cuts, None):
        for team in teams:
            if not signals:
                yield from team.train(cut.step if cut else None)
        if signals:
            _end(members, Status.INTERRUPTED)  # those that were waiting for a cut
            return
        if cut:
            standings = (*(member.standing for member in members), *finished)
            field = survivors((each for each in standings if each.setting in field), cut)
            if count := _end((m for m in members if m.setting not in field), Status.DROPPED):
                left = sum(member.is_running for member in members)
                log.info("Step %d: halving dropped %d, and kept %d.", cut.step, count, left)


def groups_of(members: Iterable[tuple[Loop, Start, Schedule]], vmap: bool) -> list[list[int]]:
    """The indices of those that share a program: all, unless shapes or schedules differ."""
    groups = defaultdict[Any, dict[int, Trace]](dict)
    for index, (loop, start, schedule) in enumerate(members):
        trace, _ = traced(loop, start, schedule)
        groups[schedule, trace.interface][index] = trace
    indices = []
    for traces in groups.values():
        forms = by_form(list(traces.values()))
        if vmap and len(forms) > MOST_VMAPPED_FORMS:
            indices += [[i for i, trace in traces.items() if trace in form] for form in forms]
        else:
            indices.append(list(traces))
    return indices


def uses_vmap(method: Method) -> bool:
    if method == "auto":
        # A CPU is as fast on one member at a time, whose arrays then stay in its caches.
        return jax.default_backend() != "cpu"
    return method == "vmap"


class _Team:
    """The members of one program."""

    def __init__(self, loop: Loop, members: list[Member], vmap: bool) -> None:
        self._loop, self._members, self._vmap = loop, members, vmap
        self._stack: Stack | None = None

    def train(self, until: int | None) -> Iterator[tuple[Recorder, Chunk]]:
        running = [member for member in self._members if member.is_running]
        if not running or running[0].schedule.start >= (until or math.inf):
            return
        first, schedule = running[0].run, running[0].schedule
        # One device passes over a member that has ended. Under vmap that takes a smaller program,
        # and so does sharing the rest out among devices.
        shrinks = len(running) < len(self._members) and (self._vmap or len(first.devices) > 1)
        if shrinks or not self._stack:
            starts, loops = [m.start for m in running], [m.loop for m in running]
            self._members, self._stack = running, None  # free the old one first
            self._stack = Stack(
                self._loop, Group(starts, self._vmap, first.devices, loops), schedule
            )

        members, before = self._members, [member.spent for member in self._members]
        indices = [index for index, member in enumerate(members) if member.is_running]
        with _progress(first) as console:
            for chunks in self._stack.run(indices, until or schedule.steps):
                for index, (chunk, bad_step) in chunks.items():
                    timing = map(operator.add, astuple(before[index]), astuple(chunk.timing))
                    chunk = replace(chunk, timing=Timing(*timing))
                    yield from _hand_out(members[index], chunk, bad_step)
                overview = _overview(first.objective, [members[index] for index in chunks])
                console.log(chunk.step, overview, chunk.timing)
                first.watch.saver.save_if_due()  # for all of them
        if until is None:
            self._stack = None  # the next team may need the room


def _hand_out(member: Member, chunk: Chunk, bad_step: int) -> Iterator[tuple[Recorder, Chunk]]:
    run, member.spent = member.run, chunk.timing
    member.start = member.start._replace(state=chunk.state)
    member.schedule = replace(member.schedule, start=chunk.step)
    if chunk.status is Status.NON_FINITE:
        message = f"{run.folder} is not finite at step {bad_step}"
        run.failure = NonFiniteError(message, bad_step, None)
        log.warning("%s. The other members go on.", message, extra={"folder": run.folder})
    yield run, chunk
    if not run.rows or run.rows[-1]["step"] < chunk.step:  # the recipe did not, and cuts need it
        run.log(chunk)


def _best_of(rows: Iterable[Mapping[str, Any]], objective: str | None) -> float:
    scores = (objective_of(objective, row) for row in rows)
    return min((score for score in scores if score is not None), default=math.inf)


def _end(members: Iterable[Member], status: Status) -> int:
    """Those that have begun, and are still running. Returns how many."""
    runs = [member.run for member in members if member.is_running and member.schedule.start]
    for run in runs:
        run.last = replace(run.last, status=status)
    return len(runs)


@contextmanager
def _progress(run: Recorder) -> Iterator[Logger]:
    console = Console() if isinstance(run.logger, Console) else Logger()
    console.start(run.steps)
    try:
        yield console
    finally:
        console.stop()


def _overview(objective: str | None, members: Sequence[Member]) -> dict[str, float]:
    row: dict[str, float] = {"members": len(members)}
    best = _best_of((member.run.rows[-1] for member in members), objective)
    if objective and best < math.inf:
        row[f"best {metric_of(objective_label(objective))}"] = as_shown(objective, best)
    return row

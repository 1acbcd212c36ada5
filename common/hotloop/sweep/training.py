"""Train a sweep's members in one program. Each is a whole run, with a recorder of its own."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal, NamedTuple

import jax
import numpy as np

from hotloop.loop import Chunk, Loop, NonFiniteError, Status
from hotloop.loop.members import Group, Start, run_members
from hotloop.loop.schedule import Schedule
from hotloop.run import Recorder
from hotloop.run.loggers import Console, Logger
from hotloop.run.objective import as_shown, metric_of, objective_label, objective_of

Method = Literal["auto", "vmap", "map"]

log = logging.getLogger(__name__)


class Member(NamedTuple):
    run: Recorder
    start: Start
    step: int  # that `start` is at


def train_together(
    loop: Loop, members: Sequence[Member], every: int, method: Method
) -> Iterator[tuple[Recorder, Chunk]]:
    """Each member's chunks. One that diverges stops, and the others go on."""
    for alike in groups_of(members):
        runs = [member.run for member in alike]
        first = runs[0]
        if first.signals:
            break
        group = Group([member.start for member in alike], uses_vmap(method), first.devices)
        with _progress(first) as console:
            for chunks in run_members(loop, group, Schedule(first.steps, every, alike[0].step)):
                for index, (chunk, bad_step) in chunks.items():
                    if chunk.status is Status.NON_FINITE:
                        message = f"{runs[index].folder} is not finite at step {bad_step}"
                        runs[index].failure = NonFiniteError(message, bad_step, None)
                        concerns = {"folder": runs[index].folder}
                        log.warning("%s. The other members go on.", message, extra=concerns)
                    runs[index].unlogged.offer(chunk)
                    yield runs[index], chunk
                reports = [chunk.report for chunk, _ in chunks.values()]
                console.log(chunk.step, _overview(first.objective, reports), chunk.timing)
                first.save_if_due()  # for all of them


def groups_of(members: Iterable[Member]) -> list[list[Member]]:
    """Those with steps left to take: one group, unless shapes or stored steps differ."""
    groups = defaultdict[Any, list[Member]](list)
    for member in members:
        if member.step < member.run.steps:
            groups[member.step, shapes_of(member.start)].append(member)
    return list(groups.values())


def shapes_of(start: Start) -> tuple[tuple[int, ...], ...]:
    return tuple(np.shape(leaf) for leaf in jax.tree.leaves(start))


def uses_vmap(method: Method) -> bool:
    if method == "auto":
        # A CPU is as fast on one member at a time, whose arrays then stay in its caches.
        return jax.default_backend() != "cpu"
    return method == "vmap"


@contextmanager
def _progress(run: Recorder) -> Iterator[Logger]:
    console = Console() if isinstance(run.logger, Console) else Logger()
    console.start(run.steps)
    try:
        yield console
    finally:
        console.stop()


def _overview(objective: str | None, reports: Sequence[Any]) -> dict[str, float]:
    scores = [objective_of(objective, report) for report in reports]
    row: dict[str, float] = {"members": len(scores)}
    if objective and None not in scores:
        best = min(score or 0.0 for score in scores)
        row[f"best {metric_of(objective_label(objective))}"] = as_shown(objective, best)
    return row

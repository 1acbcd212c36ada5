"""Many members of a sweep in one program: the engine's chunk, under `vmap` or `lax.map`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from operator import itemgetter
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from numpy.typing import NDArray

from hotloop.loop import Chunk, Loop, Status
from hotloop.loop.clock import RUN_BEGINS, Clock
from hotloop.loop.drivers import Job, ScanDriver
from hotloop.loop.engine import chunk_of
from hotloop.loop.program import Program, Summary, strongly_typed
from hotloop.loop.schedule import Schedule
from hotloop.sharding import as_numbers, like, mesh_of

MEMBERS = "members"


class Start(NamedTuple):
    """What `Loop.run` begins with."""

    state: Any
    data: Any
    key: jax.Array


class Group(NamedTuple):
    """The members of a sweep that share a program."""

    starts: Sequence[Start]
    vmap: bool
    devices: Sequence[Any]


def stacked_program(
    loop: Loop, group: Group, schedule: Schedule
) -> tuple[ScanDriver, tuple[Any, NDArray[np.bool]], Job]:
    """The driver for all members, their states with a flag each for running, and their data."""
    starts, mesh = group.starts, mesh_of(group.devices[: len(group.starts)], MEMBERS)
    spare = -len(starts) % mesh.size if mesh else 0  # idle members, so that each device has as many
    running = np.arange(len(starts) + spare) < len(starts)
    states, datas, keys = zip(*starts, *[starts[0]] * spare, strict=True)
    shared = all(data is datas[0] for data in datas)

    def placed(tree: Any, spec: P) -> Any:
        return jax.device_put(tree, mesh and NamedSharding(mesh, spec))

    loop._checked(*starts[0], schedule, whole=False)
    state = placed(_stacked(strongly_typed(states)), P(MEMBERS))
    data = placed(datas[0], P()) if shared else placed(_stacked(datas), P(MEMBERS))
    program = replace(loop._program, room_ahead=loop._program.room_ahead // len(starts))
    members = cast(Program, _Members(program, group.vmap, shared, mesh))
    job = Job(data, placed(_stacked(keys), P(MEMBERS)), schedule)
    return _driver(members, loop.settings), (state, running), job


_driver = lru_cache(maxsize=2)(ScanDriver)  # loop=auto runs the same sweep many times


def run_together(
    loop: Loop, group: Group, schedule: Schedule
) -> Iterator[dict[int, tuple[Chunk, int]]]:
    """By index, each running member's chunk and first non-finite step. States are in NumPy."""
    clock = Clock()
    with clock.compiling():
        driver, (state, running), job = stacked_program(loop, group, schedule)
        driver.compile((state, running), job)
        jax.monitoring.record_event(RUN_BEGINS)

    start = schedule.start
    pending = driver.launch((state, running), job, start, schedule.length_at(start))
    while running.any():
        (state, _), summaries = pending()
        end = start + schedule.length_at(start)
        timing, summaries = clock.read(state, end - schedule.start), jax.device_get(summaries)
        statuses = summaries.status.copy()
        if loop._interrupts.is_set():
            statuses[statuses == Status.RUNNING] = Status.INTERRUPTED
        on_host = jax.tree.map(as_numbers, state)
        if loop.settings.donate:  # on a CPU those are views of what the next chunk overwrites
            on_host = jax.tree.map(np.array, on_host)
        ran, running = np.flatnonzero(running).tolist(), running & (statuses == Status.RUNNING)
        if running.any():
            pending = driver.launch((state, running), job, end, schedule.length_at(end))

        members = {}
        for index in ran:
            # A copy, as a view that is kept for being the best would hold on to all members.
            own, summary = jax.tree.map(itemgetter(index), (on_host, summaries))
            own, status = (
                jax.tree.map(like, state, jax.tree.map(np.array, own)),
                Status(statuses[index]),
            )
            members[index] = chunk_of(own, summary, start, status, timing), int(summary.bad_step)
        yield members
        start = end


@dataclass(frozen=True)
class _Members:
    """Stands in for a `Program`, with a leading axis of members. No member sees another."""

    program: Program
    vmap: bool
    shared_data: bool
    mesh: Mesh | None

    def chunk(
        self, state: Any, data: Any, keys: Any, start: Any, steps: Any, length: Any, rows: int
    ) -> tuple[Any, Summary]:
        def all_members(members: Any, shared: Any) -> Any:
            def train(member: Any) -> Any:
                (state, running), own, key = member
                data = shared if self.shared_data else own
                state, summary = self.program.chunk(state, data, key, start, steps, length, rows)
                return (state, running), summary

            def unless_ended(member: Any) -> Any:
                (state, running), *_ = member
                blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(train, member)[1])
                return lax.cond(running, train, lambda _: ((state, running), blank), member)

            # Under vmap, a member that has ended goes on computing, and is ignored.
            return jax.vmap(train)(members) if self.vmap else lax.map(unless_ended, members)

        own, shared = (None, data) if self.shared_data else (data, None)
        if self.mesh is None:
            return all_members((state, own, keys), shared)
        specs: Any = {"in_specs": (P(MEMBERS), P()), "out_specs": P(MEMBERS)}
        spread = jax.shard_map(all_members, mesh=self.mesh, check_vma=False, **specs)
        return spread((state, own, keys), shared)


def _stacked(trees: Sequence[Any]) -> Any:
    """In NumPy, as `jnp.stack` would compile once for each shape."""
    return jax.tree.map(lambda *xs: like(xs[0], np.stack(list(map(as_numbers, xs)))), *trees)

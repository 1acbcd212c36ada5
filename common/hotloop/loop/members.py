"""Many runs of one loop in one program: the engine's chunk, under `vmap` or `lax.map`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from operator import itemgetter
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from .clock import Clock
from .drivers import Inputs, ScanDriver
from .engine import Loop
from .host import chunk_of, run_chunks
from .keys import to_numpy, wrap_keys_like
from .program import Program, Summary, strongly_typed
from .results import Chunk, PyTree, Status
from .schedule import Schedule

AXIS = "members"


class Start(NamedTuple):
    """What `Loop.run` begins with."""

    state: Any
    data: Any
    key: jax.Array


class Group(NamedTuple):
    """Members whose arrays have the same shapes, so that they can share a program."""

    starts: Sequence[Start]
    vmap: bool
    devices: Sequence[Any]


def run_members(
    loop: Loop, group: Group, schedule: Schedule
) -> Iterator[dict[int, tuple[Chunk, int]]]:
    """By index, each running member's chunk and first non-finite step. States are in NumPy."""
    clock, donate = Clock(), loop.settings.donate
    with clock.compiling():
        driver, state, inputs = stack_members(loop, group, schedule)
    for turn in run_chunks(driver, state, inputs, clock, loop.interrupts, donate=donate):
        (states, _), (ran, summaries) = turn.chunk.state, turn.chunk.report
        on_host, members = jax.tree.map(to_numpy, states), {}
        for index in np.flatnonzero(ran).tolist():
            own, summary = jax.tree.map(itemgetter(index), (on_host, summaries))
            # A copy, as a view that is kept for being the best would hold on to all members.
            own = jax.tree.map(wrap_keys_like, states, jax.tree.map(np.array, own))
            status = Status(summary.status)
            if status is Status.RUNNING:
                status = turn.chunk.status  # which may be INTERRUPTED
            chunk = chunk_of(own, summary, turn.start, status, turn.chunk.timing)
            members[index] = chunk, int(summary.bad_step)
        del turn  # it holds the states before
        yield members


def stack_members(
    loop: Loop, group: Group, schedule: Schedule
) -> tuple[ScanDriver, PyTree, Inputs]:
    """The driver for all members, their states with a flag each for running, and their inputs."""
    count = len(group.starts)
    devices = np.array(group.devices[:count])
    mesh = Mesh(devices, (AXIS,), axis_types=(AxisType.Auto,)) if len(devices) > 1 else None
    spare = -count % len(devices)  # idle members, so that each device has as many
    running = np.arange(count + spare) < count
    states, datas, keys = zip(*group.starts, *[group.starts[0]] * spare, strict=True)
    shared = all(data is datas[0] for data in datas)

    def placed(tree: PyTree, spec: P) -> PyTree:
        return jax.device_put(tree, NamedSharding(mesh, spec) if mesh else None)

    loop.prepare(*group.starts[0], schedule, whole=False)
    state = placed((_stacked(strongly_typed(states)), running), P(AXIS))
    data = placed(datas[0], P()) if shared else placed(_stacked(datas), P(AXIS))
    program = replace(loop.program, room_ahead=loop.program.room_ahead // count)
    members = cast(Program, _Members(program, group.vmap, shared, mesh))
    inputs = Inputs(data, placed(_stacked(keys), P(AXIS)), schedule)
    return _driver(members, loop.settings), state, inputs


_driver = lru_cache(maxsize=2)(ScanDriver)  # a race runs the same members many times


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
        """It goes on while any member does. Its report is who ran, and their own summaries."""

        def all_members(members: Any, shared: Any) -> Any:
            def train(member: Any) -> Any:
                (state, running), own, key = member
                data = shared if self.shared_data else own
                state, summary = self.program.chunk(state, data, key, start, steps, length, rows)
                return (state, running & (summary.status == Status.RUNNING)), summary

            def unless_ended(member: Any) -> Any:
                (state, running), *_ = member
                blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(train, member)[1])
                return lax.cond(running, train, lambda _: ((state, running), blank), member)

            # Under vmap, a member that has ended goes on computing, and is ignored.
            return jax.vmap(train)(members) if self.vmap else lax.map(unless_ended, members)

        run = all_members
        if self.mesh:
            specs: Any = {"in_specs": (P(AXIS), P()), "out_specs": P(AXIS)}
            run = jax.shard_map(all_members, mesh=self.mesh, check_vma=False, **specs)
        own, shared = (None, data) if self.shared_data else (data, None)
        (states, running), summaries = run((state, own, keys), shared)
        status = jnp.where(running.any(), Status.RUNNING, Status.STEPS)
        report = state[1], summaries
        return (states, running), Summary(start + length, status, jnp.int32(-1), {}, {}, report)


def _stacked(trees: Sequence[PyTree]) -> PyTree:
    """In NumPy, as `jnp.stack` would compile once for each shape."""

    def stack(*leaves: Any) -> Any:
        return wrap_keys_like(leaves[0], np.stack([to_numpy(leaf) for leaf in leaves]))

    return jax.tree.map(stack, *trees)

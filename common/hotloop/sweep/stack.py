"""Many runs in one program: the engine's chunk, under `vmap` or `lax.map`."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from operator import itemgetter
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from hotloop.keys import stacked, to_numpy, wrap_keys_like
from hotloop.loop import (
    Chunk,
    Clock,
    Inputs,
    Loop,
    Program,
    PyTree,
    ScanDriver,
    Schedule,
    Start,
    Status,
    Summary,
    chunk_of,
    run_chunks,
)
from hotloop.sweep.merging import Merged, Trace, trace

AXIS = "members"

Round = dict[int, tuple[Chunk, int]]  # by index, a member's chunk and first non-finite step


class Group(NamedTuple):
    """Members whose traces have one interface, so that they can share a program."""

    starts: Sequence[Start]  # those with the same data share one copy of it, on the device
    vmap: bool
    devices: Sequence[Any]
    loops: Sequence[Loop] = ()  # each member's own, if they do not all run the same


def traced(loop: Loop, start: Start, schedule: Schedule) -> tuple[Trace, Start]:
    """The loop's trace, and the start as its program takes it."""
    state, (data, key, _) = loop.prepare(*start, schedule, whole=False)
    return trace(loop, state, data, key), Start(state, data, key)


class Stack:
    """A group on its devices, with a leading axis of members. `loop` says how it is run."""

    def __init__(self, loop: Loop, group: Group, schedule: Schedule) -> None:
        self._loop, clock = loop, Clock()
        self._clock: Clock | None = clock  # for the first run, which pays for this
        with clock.compiling():
            self._set_up(group, schedule)

    def _set_up(self, group: Group, schedule: Schedule) -> None:
        count, loop = len(group.starts), self._loop
        devices = np.array(group.devices[:count])
        mesh = Mesh(devices, (AXIS,), axis_types=(AxisType.Auto,)) if len(devices) > 1 else None
        self._mesh = mesh
        self._places = [*range(count), *[0] * (-count % len(devices))]  # as many on each device

        shared = all(start.data is group.starts[0].data for start in group.starts)
        pairs = zip(group.loops or [loop] * count, group.starts, strict=True)
        traces, starts = zip(*(traced(*pair, schedule) for pair in pairs), strict=True)
        states, datas, keys = zip(*starts, strict=True)
        self._structures = list(map(jax.tree.structure, states))

        merged = Merged(tuple(dict.fromkeys(traces)))
        members = _Members(merged, count, loop.settings.unroll, group.vmap, mesh)
        choices = [merged.choice_of(each) for each in traces]
        for_all = self._placed((datas[0] if shared else None, merged.tables()), P())
        for_each = None if shared else self._stacked(datas), self._stacked(choices)
        self.driver = _driver(cast(Program, members), loop.settings)
        self.inputs = Inputs((for_all, for_each), self._stacked(keys), schedule)
        self.state = self._stacked(states), self._ends(range(count), schedule.steps)

    def run(self, members: Collection[int], until: int) -> Iterator[Round]:
        """Take these members on to a chunk's end. The chunks' states are in NumPy.

        Their timing is that of this call. Only under `vmap` do the other members cost any time.
        """
        loop, clock = self._loop, self._clock or Clock()
        self.state, self._clock = (self.state[0], self._ends(members, until)), None
        donate = loop.settings.donate
        turns = run_chunks(
            self.driver, self.state, self.inputs, clock, loop.interrupts, donate=donate
        )
        for turn in turns:
            self.state, (ran, summaries) = turn.chunk.state, turn.chunk.report
            schedule = replace(self.inputs.schedule, start=turn.chunk.step)
            self.inputs = self.inputs._replace(schedule=schedule)
            leaves = jax.tree.leaves(self.state[0])
            on_host, chunks = list(map(to_numpy, leaves)), {}
            for index in np.flatnonzero(ran).tolist():
                # A copy, as a view that is kept for being the best would hold on to all members.
                own = map(wrap_keys_like, leaves, (np.array(x[index]) for x in on_host))
                state = jax.tree.unflatten(self._structures[index], own)
                summary = jax.tree.map(itemgetter(index), summaries)
                status = Status(summary.status)
                if status is Status.RUNNING and turn.chunk.status is Status.INTERRUPTED:
                    status = Status.INTERRUPTED
                chunk = chunk_of(state, summary, turn.start, status, turn.chunk.timing)
                chunks[index] = chunk, int(summary.bad_step)
            del turn, leaves  # they hold the states before
            yield chunks

    def _ends(self, members: Collection[int], until: int) -> jax.Array:
        ends = np.zeros(len(self._places), np.int32)
        ends[list(members)] = until
        return self._placed(ends, P(AXIS))

    def _stacked(self, trees: Sequence[PyTree]) -> PyTree:
        """In the first one's structure."""
        columns = zip(*(jax.tree.leaves(trees[place]) for place in self._places), strict=True)
        tree = jax.tree.unflatten(jax.tree.structure(trees[0]), map(stacked, columns))
        return self._placed(tree, P(AXIS))

    def _placed(self, tree: PyTree, spec: P) -> PyTree:
        return jax.device_put(tree, NamedSharding(self._mesh, spec) if self._mesh else None)


def run_members(loop: Loop, group: Group, schedule: Schedule) -> Iterator[Round]:
    return Stack(loop, group, schedule).run(range(len(group.starts)), schedule.steps)


_driver = lru_cache(maxsize=2)(ScanDriver)  # a race runs the same members many times


@dataclass(frozen=True)
class _Members:
    """Stands in for a `Program`. No member sees another.

    Its state is the members' states, and the step at which each ends: 0, once it has.
    """

    merged: Merged
    count: int
    unroll: int
    vmap: bool
    mesh: Mesh | None

    def chunk(
        self, state: Any, data: Any, keys: Any, start: Any, steps: Any, length: Any, rows: int
    ) -> tuple[Any, Summary]:
        """It goes on while any member does. Its report is who ran, and their own summaries."""

        def take_chunk(program: Program, state: Any, data: Any, key: Any) -> tuple[Any, Summary]:
            room = program.room_ahead // self.count
            program = replace(program, unroll=self.unroll, room_ahead=room)
            return program.chunk(state, data, key, start, steps, length, rows)

        def train(for_all: Any, member: Any) -> Any:
            (shared, tables), ((state, end), (own, choice), key) = for_all, member
            arguments = state, shared if own is None else own, key
            programs = self.merged.programs(tables, choice.row)
            branches: list[Any] = [partial(take_chunk, program) for program in programs]
            if self.vmap:  # a member that has ended goes on computing, and is ignored
                state, summary = lax.switch(choice.branch, branches, *arguments)
            else:
                _, types = jax.eval_shape(branches[0], *arguments)
                branches.append(lambda state, *_: (state, jax.tree.map(jnp.zeros_like, types)))
                branch = jnp.where(start < end, choice.branch, len(programs))
                state, summary = lax.switch(branch, branches, *arguments)
            return (state, jnp.where(summary.status == Status.RUNNING, end, 0)), summary

        def all_members(for_all: Any, members: Any) -> Any:
            each = partial(train, for_all)
            return jax.vmap(each)(members) if self.vmap else lax.map(each, members)

        run = all_members
        if self.mesh:
            specs: Any = {"in_specs": (P(), P(AXIS)), "out_specs": P(AXIS)}
            run = jax.shard_map(all_members, mesh=self.mesh, check_vma=False, **specs)
        for_all, for_each = data
        (states, ends), summaries = run(for_all, (state, for_each, keys))
        status = jnp.where(start + length < ends.max(), Status.RUNNING, Status.STEPS)
        report = start < state[1], summaries
        return (states, ends), Summary(start + length, status, jnp.int32(-1), {}, {}, report)

"""The loop that most people write: a jitted step, NumPy batches, and metrics read at every step."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from hotloop.loop import Chunk, Status
from hotloop.loop.checks import total_bytes
from hotloop.loop.clock import RUN_BEGINS, Clock
from hotloop.loop.program import Program, strongly_typed
from hotloop.loop.results import PyTree
from hotloop.loop.schedule import Schedule
from hotloop.loop.streams import is_streamed
from hotloop.run.workload import Workload

POOL = 64
POOL_BYTES = 32 * 2**20
LEAST_POOL = 10  # the steps over which the modes' results are compared


class HostFedLoop:
    """Its loader is as fast as any can be: the run's first batches, cut beforehand and reused."""

    def __init__(self, work: Workload) -> None:
        program = Program(work.step, work.sample, _nothing, _never, unroll=1)
        self._batches = _first_batches(program, work)
        self._data = work.loaded(1).data
        self._step = jax.jit(replace(program, sample=None).take_step, donate_argnames="state")
        self._report = jax.jit(work.report or _nothing)
        self._review = jax.jit(work.review) if work.review else _unchanged
        self._until = jax.jit(work.until or _never)

    def run(
        self, state: PyTree, data: PyTree, key: jax.Array, *, steps: int, every: int
    ) -> Iterator[Chunk]:
        """Like `Loop.run`, but it yields only the last chunk."""
        clock, batches = Clock(), self._batches
        data = self._data if is_streamed(data) else data
        state, keys = jax.tree.map(jnp.copy, strongly_typed(state)), jax.random.split(key)
        with clock.compiling():
            self._step.lower(state, batches[0], keys, np.int32(0)).compile()
            report = self._report(state, data)
            jax.block_until_ready(self._until(self._review(state, report), report))
            jax.monitoring.record_event(RUN_BEGINS)

        status = Status.STEPS
        for start, length in Schedule(steps, every, 0):
            for number in range(start, start + length):
                batch = batches[number % len(batches)]
                state, metrics = self._step(state, batch, keys, np.int32(number))
                _read(metrics, state)
            report = self._report(state, data)
            state = self._review(state, report)
            if self._until(state, report):
                status = Status.CONVERGED
                break
        taken = start + length
        yield Chunk(taken, state, metrics, None, report, status, clock.read(state, taken))


def _first_batches(program: Program, work: Workload) -> list[PyTree]:
    if not work.sample:  # nothing to feed: each step works on all the data, which stays put
        return [work.data]
    draw, keys = jax.jit(program.draw), jax.random.split(work.key)

    def batches(count: int) -> list[PyTree]:
        data = work.loaded(count).data
        return [jax.device_get(draw(data, keys, np.int32(n))[0]) for n in range(count)]

    return batches(np.clip(POOL_BYTES // max(total_bytes(batches(1)), 1), LEAST_POOL, POOL))


def _read(metrics: PyTree, state: PyTree) -> None:
    """What `float(loss)` does. A step with no metric is waited for all the same."""
    if leaves := jax.tree.leaves(metrics):
        np.asarray(leaves[0])
    else:
        jax.block_until_ready(state)


def _nothing(state: PyTree, data: PyTree) -> dict[str, Any]:
    return {}


def _unchanged(state: PyTree, report: PyTree) -> PyTree:
    return state


def _never(state: PyTree, report: PyTree) -> bool:
    return False

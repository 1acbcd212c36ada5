"""The loop that most people write: a jitted step, NumPy batches, and metrics read at every step."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np

from hotloop.launch.workload import Workload
from hotloop.loop import (
    Chunk,
    Clock,
    Functions,
    Inputs,
    Interrupts,
    Pending,
    Program,
    PyTree,
    Schedule,
    Settings,
    Status,
    Summary,
    as_carried,
    is_streamed,
    run_chunks,
    total_bytes,
)

POOL = 64
POOL_BYTES = 32 * 2**20
LEAST_POOL = 10  # the steps over which the modes' results are compared


class HostFedLoop:
    """Its loader is as fast as any can be: the run's first batches, cut beforehand and reused."""

    queue_ahead_below_s = 0.0

    def __init__(self, work: Workload) -> None:
        functions = Functions(work.step, work.sample, work.report, work.review, work.until)
        program = functions.program(Settings())
        self._batches = _first_batches(program, work)
        self._data = work.loaded(1).data
        self._step = jax.jit(replace(program, sample=None).take_step, donate_argnames="state")
        self._report, self._until = program.report, program.until
        self._review = program.review or _unchanged
        self._carried = partial(as_carried, program, data=self._data, key=work.key)

    def run(
        self, state: PyTree, data: PyTree, key: jax.Array, *, steps: int, every: int
    ) -> Iterator[Chunk]:
        """Like `Loop.run` with donation, from a copy of the state. It is its own driver."""
        state = jax.tree.map(jnp.copy, self._carried(state))
        data = self._data if is_streamed(data) else data
        inputs = Inputs(data, jax.random.split(key), Schedule(steps, every, 0))
        for turn in run_chunks(self, state, inputs, Clock(), Interrupts(), donate=True):
            yield turn.chunk

    def compile(self, state: PyTree, inputs: Inputs) -> None:
        self._step.lower(state, self._batches[0], inputs.key, np.int32(0)).compile()
        report = self._report(state, inputs.data)
        jax.block_until_ready(self._until(self._review(state, report), report))

    def launch(self, state: PyTree, inputs: Inputs, start: int, length: int) -> Pending:
        for number in range(start, start + length):
            batch = self._batches[number % len(self._batches)]
            state, metrics = self._step(state, batch, inputs.key, np.int32(number))
            _read(metrics, state)
        report = self._report(state, inputs.data)
        state = self._review(state, report)
        status = Status.STEPS if start + length == inputs.schedule.steps else Status.RUNNING
        if self._until(state, report):
            status = Status.CONVERGED
        step, code, bad_step = cast(tuple[Any, ...], (start + length, status, -1))  # on the host
        return lambda: (state, Summary(step, code, bad_step, metrics, None, report))


def _first_batches(program: Program, work: Workload) -> list[PyTree]:
    if not (work.sample or is_streamed(work.data)):
        return [work.data]  # nothing to feed: each step works on all the data, which stays put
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


def _unchanged(state: PyTree, report: PyTree) -> PyTree:
    return state

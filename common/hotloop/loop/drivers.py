"""The three ways to get through a chunk.

`launch` puts work on the device, and calling what it returns completes the chunk. On a CPU it
returns at once. On a GPU it returns when the host has issued its last launch, which for a scan
that is not captured is near the chunk's end.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np

from .checking.traces import has_control_flow
from .interrupts import Interrupts
from .memory import require_room_for
from .program import Carry, Program, Step, Summary
from .results import PyTree
from .schedule import Schedule
from .settings import Settings

Pending = Callable[[], tuple[PyTree, Summary]]


class Inputs(NamedTuple):
    """What stays the same from chunk to chunk, but for a stream's blocks in `data`."""

    data: PyTree
    key: jax.Array
    schedule: Schedule


class Driver(Protocol):
    queue_ahead_below_s: float  # chunks this quick are launched before the one before has ended

    def compile(self, state: PyTree, inputs: Inputs) -> None: ...
    def launch(self, state: PyTree, inputs: Inputs, start: int, length: int) -> Pending: ...


def jit_with(settings: Settings, function: Callable[..., Any], *static: str) -> Any:
    """`function(state, ...)`, compiled with the settings' options and donation."""
    return jax.jit(
        function,
        static_argnames=static,
        donate_argnames="state" if settings.donate else (),
        compiler_options=settings.compiler_options,
    )


class ScanDriver:
    """One dispatch a chunk. Unless the state is donated, the program works on its own copy."""

    # Waking the host leaves the device idle for about half a millisecond, which only a quick chunk
    # feels. Queueing a slow one would delay Ctrl-C, and waste it all if the run has converged.
    queue_ahead_below_s = 0.1

    def __init__(self, program: Program, settings: Settings) -> None:
        self._fixed_length = jit_with(settings, program.chunk, "length", "rows")
        self._any_length = jit_with(settings, program.chunk, "rows")
        self._unrolled = settings.unroll > 1

    def compile(self, state: PyTree, inputs: Inputs) -> None:
        for length in inputs.schedule.lengths:
            compiled = self.trace(state, inputs, length).lower().compile()
            # The state before a chunk is kept while the next one runs, to explain a NaN.
            require_room_for(compiled, "a chunk of steps", int(inputs.schedule.chunks > 1))

    def trace(self, state: PyTree, inputs: Inputs, length: int) -> Any:
        call = self._call(state, inputs, inputs.schedule.start, length)
        return call.func.trace(*call.args)  # type: ignore[attr-defined]

    def launch(self, state: PyTree, inputs: Inputs, start: int, length: int) -> Pending:
        outputs = self._call(state, inputs, start, length)()
        return lambda: outputs

    def _call(
        self, state: PyTree, inputs: Inputs, start: int, length: int
    ) -> partial[tuple[PyTree, Summary]]:
        schedule = inputs.schedule
        args = (state, inputs.data, inputs.key, np.int32(start), np.int32(schedule.steps))
        # A trip count given at run time lets a short chunk share the program. That is free on a
        # CPU, but a GPU would ask the host after each step whether to go on.
        if len(schedule.lengths) > 1 and jax.default_backend() == "cpu" and not self._unrolled:
            return partial(self._any_length, *args, np.int32(length), schedule.longest)
        return partial(self._fixed_length, *args, length, length)


class JitDriver:
    """One dispatch a step, which updates the state in place and reads nothing back."""

    queue_ahead_below_s = 0.0
    head_start = 8  # steps queued to keep the device busy while the host logs

    def __init__(self, program: Program, settings: Settings, interrupts: Interrupts) -> None:
        def begin(state: PyTree, data: PyTree, key: jax.Array, start: Any, rows: int) -> Any:
            carry, keys = program.begin(state, data, key, start, rows)
            return carry._replace(state=None) if settings.donate else carry, keys  # spare the copy

        in_place = partial(
            jax.jit, donate_argnames="carry", compiler_options=settings.compiler_options
        )
        self._interrupts, self._donate = interrupts, settings.donate
        self._begin = jax.jit(begin, static_argnames="rows")
        self._compiled_advance = in_place(program.advance)
        self._advance: Callable[[Carry, PyTree, jax.Array], Carry] = self._compiled_advance
        self._summarize = in_place(program.summarize)

    def compile(self, state: PyTree, inputs: Inputs) -> None:
        for traced in self._trace_rest(*self._start(state, inputs, inputs.schedule.start), inputs):
            require_room_for(traced.lower().compile(), "a step")

    def trace(
        self, state: PyTree, inputs: Inputs, place: Callable[[PyTree], PyTree]
    ) -> tuple[Any, Any, Any]:
        """A chunk's beginning, step and end, from shapes alone. `place` puts those on a device."""
        begin = self._begin.trace(
            state, inputs.data, inputs.key, np.int32(0), inputs.schedule.longest
        )
        carry, keys = place(begin.out_info)
        return begin, *self._trace_rest(carry._replace(state=state), keys, inputs)

    def launch(self, state: PyTree, inputs: Inputs, start: int, length: int) -> Pending:
        carry, keys = self._start(state, inputs, start)
        for _ in range(min(length, self.head_start)):
            carry = self._advance(carry, inputs.data, keys)

        def complete() -> tuple[PyTree, Summary]:
            nonlocal carry
            left = max(length - self.head_start, 0)
            while left and not self._interrupts.is_set():
                carry, left = self._advance(carry, inputs.data, keys), left - 1
            return self._summarize(carry, inputs.data, np.int32(inputs.schedule.steps), not left)

        return complete

    def _start(self, state: PyTree, inputs: Inputs, start: int) -> tuple[Carry, jax.Array]:
        carry, keys = self._begin(
            state, inputs.data, inputs.key, np.int32(start), inputs.schedule.longest
        )
        return carry._replace(state=state) if self._donate else carry, keys

    def _trace_rest(self, carry: Carry, keys: jax.Array, inputs: Inputs) -> tuple[Any, Any]:
        return (
            self._compiled_advance.trace(carry, inputs.data, keys),
            self._summarize.trace(carry, inputs.data, np.int32(inputs.schedule.steps), True),
        )


class ManualDriver(JitDriver):
    """One dispatch an operation of the step. Sampling and reports are still compiled."""

    head_start = 1

    def __init__(
        self, program: Program, settings: Settings, interrupts: Interrupts, plain_step: Step
    ) -> None:
        super().__init__(program, settings, interrupts)
        self._program = program
        self._plain_step = plain_step
        self._summarize = jax.jit(program.summarize)  # a plain step may return the data's arrays

    def compile(self, state: PyTree, inputs: Inputs) -> None:
        step = self._plain_step
        if has_control_flow(self._program, state, inputs.data, inputs.key):
            # Outside jit, lax would compile a new loop or branch at each call. This runs them
            # in Python instead.
            step = jax.disable_jit()(step)
        self._advance = replace(self._program, step=step).advance
        # Each operation compiles on first use, so take a step and throw it away.
        jax.block_until_ready(self.launch(state, inputs, inputs.schedule.start, 1)())

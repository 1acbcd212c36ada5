"""`Loop`: checks a step, chooses its driver, and explains a run that fails."""

import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from operator import itemgetter
from typing import NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray

from .checking.purity import require_pure
from .checking.reach import Reach
from .checking.replay import explain_non_finite, first_bad_step, name_non_finite
from .checking.traces import check_program, require_arrays
from .clock import RUN_BEGINS, Clock
from .data.streams import Feed, is_streamed, on_device
from .drivers import Driver, Inputs, JitDriver, ManualDriver, ScanDriver, jit_with
from .errors import LoopError, NonFiniteError
from .finite import are_finite_on_host, host_can_check, watched_arrays
from .functions import Functions
from .host import run_chunks
from .interrupts import Interrupts
from .memory import require_room_for
from .program import Report, Review, Sample, Step, Until
from .results import Chunk, PyTree, Solution, Status
from .schedule import Schedule
from .settings import Mode, Settings, Xla, metric_names
from .states import as_carried, check_state, is_donated, with_own_buffers
from .static import unwrap_static, wrap_modules, wrap_static


class Observer(NamedTuple):
    """Sees a run before its caller does."""

    start: Callable[[PyTree], None]  # the state as the loop carries it, before anything compiles
    chunk: Callable[[Chunk], None]


class Loop:
    """A pure step, and a way to repeat it. Make it once: it keeps what it compiles.

    Args:
        step: `(state, batch, key) -> (state, metrics)`, with a new key for each step.
        sample: `(data, key, step_number) -> batch`, with one key for the whole run.
            Without it, every step gets all of `data`.
        report: `(state, data) -> report`, once a chunk.
        review: `(state, report) -> state`, once a chunk: to keep the best parameters, say.
        until: `(state, report) -> bool`, once a chunk. True ends the run.
        mode: "manual" runs the step op by op, "jit" compiles a step, "scan" a chunk. "graph" is a
            scan whose chunk an NVIDIA GPU gets as one CUDA graph.
        whole: with a scan, compile the whole run. Its chunks all arrive when it ends.
        unroll: steps in each iteration of a scan.
        donate: `run` updates the state in place. The one that you pass is given up, and a
            chunk's is valid only until you ask for the next.
        xla: the name of a set of compiler options, which `run` uses.
        may_be_nan: names of metrics, or of a report's values, for which NaN means "none this
            time". It does not end the run, and a chunk's mean leaves those steps out. A part of
            the state, such as "state.best", may then become NaN or infinite.
    """

    def __init__(
        self,
        step: Step,
        sample: Sample | None = None,
        *,
        report: Report | None = None,
        review: Review | None = None,
        until: Until | None = None,
        mode: Mode = "scan",
        whole: bool = False,
        unroll: int = 1,
        donate: bool = False,
        xla: Xla = "default",
        may_be_nan: str | Sequence[str] = (),
    ) -> None:
        names = metric_names(may_be_nan)
        self.settings = settings = Settings(mode, whole, unroll, donate, xla, names)
        self.functions = Functions(step, sample, report, review, until)
        self.interrupts = Interrupts()
        self.observers: list[Observer] = []
        self._passed: set[object] = set()  # types that were checked, which takes milliseconds
        self._reach: Reach | None = None
        self._plain_step = self.functions.program(settings, compiled=lambda plain: plain).step
        self.program = self.functions.program(settings)
        self._solve = jax.jit(self.program.whole, static_argnames="schedule")
        self._whole_run = jit_with(settings, self.program.whole, "schedule")
        self.driver: Driver
        chunked = replace(self.program, returns_to_host=True)
        if mode == "manual":
            self.driver = ManualDriver(chunked, settings, self.interrupts, self._plain_step)
        elif mode == "jit":
            self.driver = JitDriver(chunked, settings, self.interrupts)
        else:
            self.driver = ScanDriver(chunked, settings)

    def run(
        self, state: PyTree, data: PyTree, key: jax.Array, *, steps: int, every: int, start: int = 0
    ) -> Iterator[Chunk]:
        """Go from step `start` to `steps`, with a chunk at each multiple of `every` and at the end.

        A chunk with a non-finite metric or state is the last: it is yielded, and
        then `NonFiniteError` is raised.
        """
        schedule, whole = Schedule(steps, every, start), self.settings.whole
        if whole:
            _refuse_streams(data)
        with closing(Feed(data, key, schedule)) as feed:
            data, clock = feed.first(), Clock()
            with clock.compiling():
                state, inputs = self.prepare(state, data, key, schedule, whole=whole)
                if self.settings.donate:
                    state = with_own_buffers(state, (inputs.data, key))
            with clock.stopped():
                for observer in self.observers:
                    observer.start(unwrap_static(state))
            self.interrupts.shared = not all(x.is_fully_addressable for x in jax.tree.leaves(state))
            if start < steps and whole:
                yield from map(self._handed_out, self._run_whole(state, inputs, clock))
            elif start < steps:
                yield from map(self._handed_out, self._run_chunks(state, inputs, feed, clock))

    def solve(
        self, state: PyTree, data: PyTree, key: jax.Array, *, steps: int, every: int, start: int = 0
    ) -> Solution:
        """The same run as one pure, scanned program, to call under `jax.jit` or `jax.vmap`.

        A non-finite metric raises nothing here: read the solution's `status`.
        """
        _refuse_streams(data)
        state, inputs = self.prepare(state, data, key, Schedule(steps, every, start), whole=True)
        solution: Solution = self._solve(state, *inputs)
        return solution._replace(state=unwrap_static(solution.state))

    @contextmanager
    def interruptible(self, *signals: int) -> Iterator[list[int]]:
        """In this block, Ctrl-C or one of `signals` ends `run` within a chunk, as INTERRUPTED.

        Yields the list of those received. A second Ctrl-C raises KeyboardInterrupt as usual.
        A whole run catches none.
        """
        if self.settings.whole or threading.current_thread() is not threading.main_thread():
            yield []
            return
        with self.interrupts.catching(signal.SIGINT, *signals) as received:
            yield received

    def prepare(
        self,
        state: PyTree,
        data: PyTree,
        key: jax.Array,
        schedule: Schedule,
        *,
        whole: bool,
        is_in_doubt: bool = False,
    ) -> tuple[PyTree, Inputs]:
        """Check the functions on these arguments, and return those as a driver takes them.

        `is_in_doubt` has them traced twice, even if nothing that they can reach looks impure.
        """
        check_state(state)
        require_arrays("data", data := wrap_modules(data))
        if is_donated(state):
            raise LoopError(
                "this state was donated, and is gone. With donate=True, go on from the last "
                "chunk's state, or keep a copy: jax.tree.map(jnp.copy, state)."
            )
        data = on_device(data)
        # Kept, as a later call finds the traces cached, and would see them change nothing.
        self._reach = self._reach or Reach(self.functions, (wrap_static(state), data))
        state = as_carried(self.program, state, data, key)
        rows, chunks = schedule.longest, schedule.chunks if whole else 1
        leaves, structure = jax.tree.flatten((state, data, key))
        signature = (structure, *map(jax.typeof, leaves), rows, chunks)
        if signature not in self._passed:
            calls = check_program(self.program, state, data, key, rows=rows, chunks=chunks)
            if is_in_doubt or self._reach.is_in_doubt():
                for name, call in calls.items():
                    if getattr(self.functions, name):
                        require_pure(name, getattr(self.program, name), call, self._reach)
            self._passed.add(signature)
        return state, Inputs(data, key, schedule)

    def _handed_out(self, chunk: Chunk) -> Chunk:
        chunk = replace(chunk, state=unwrap_static(chunk.state))
        for observer in self.observers:
            observer.chunk(chunk)
        return chunk

    def _run_chunks(
        self, state: PyTree, inputs: Inputs, feed: Feed, clock: Clock
    ) -> Iterator[Chunk]:
        donate = self.settings.donate
        was_finite = self._are_finite(state)
        turns = run_chunks(
            self.driver, state, inputs, clock, self.interrupts, donate=donate, feed=feed
        )
        for turn in turns:
            chunk, bad_step = turn.chunk, int(turn.bad_step)
            is_finite = self._are_finite(chunk.state)
            if chunk.status is not Status.NON_FINITE and (was_finite & ~is_finite).any():
                chunk, bad_step = replace(chunk, status=Status.NON_FINITE), chunk.step - 1
            was_finite = is_finite
            yield chunk
            if chunk.status is Status.NON_FINITE:
                raise self._non_finite(turn.state, turn.inputs, turn.start, bad_step, chunk)
            del turn, chunk  # they hold the state before

    def _are_finite(self, state: PyTree) -> NDArray[np.bool_]:
        """Nothing, where the compiled chunk checks its own state."""
        arrays = watched_arrays(state, self.settings.may_be_nan) if host_can_check() else {}
        return are_finite_on_host(arrays.values())

    def _run_whole(self, state: PyTree, inputs: Inputs, clock: Clock) -> Iterator[Chunk]:
        with clock.compiling():
            require_room_for(self._whole_run.lower(state, *inputs).compile(), "the run")
            jax.monitoring.record_event(RUN_BEGINS)
        with clock.running():
            solution = jax.block_until_ready(self._whole_run(state, *inputs))
        end, status = int(solution.step), Status(int(solution.status))
        timing = clock.read(solution, end - inputs.schedule.start)
        history = jax.device_get((solution.metrics, solution.report))

        for row, (start, length) in enumerate(inputs.schedule):
            metrics, report = jax.tree.map(itemgetter(row), history)
            chunk = Chunk(start + length, None, metrics, None, report, Status.RUNNING, timing)
            if chunk.step == end:
                break
            yield chunk
        yield replace(chunk, state=solution.state, status=status)
        if status is Status.NON_FINITE:
            raise self._non_finite(
                state, inputs, inputs.schedule.start, int(solution.bad_step), chunk
            )

    def _non_finite(
        self, state: PyTree, inputs: Inputs, start: int, bad_step: int, chunk: Chunk
    ) -> NonFiniteError:
        """Go again from `state`, which is at step `start`, up to the bad step, and look inside."""
        if self.interrupts.shared:  # a replay would stop in one process, and hang the others
            return NonFiniteError(f"The run is not finite at step {bad_step}.", bad_step, None)
        if self.settings.donate:
            return name_non_finite(self.program, bad_step, chunk)
        every = inputs.schedule.every
        begun = max(start, bad_step - bad_step % every)
        for first, length in Schedule(begun, every, start):
            state, _ = self.driver.launch(state, inputs, first, length)()
        state, bad_step = first_bad_step(self.program, state, inputs, begun, bad_step, chunk)
        eager = replace(self.program, step=self._plain_step)
        return explain_non_finite(eager, state, inputs, bad_step, chunk)


def _refuse_streams(data: PyTree) -> None:
    if is_streamed(data):
        raise LoopError("a whole run never returns to the host, so it cannot read streamed data")

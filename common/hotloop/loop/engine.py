"""`Loop`: the host's half of the engine, which compiles, dispatches and hands out chunks."""

import math
import signal
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from operator import itemgetter
from time import perf_counter

import jax
import numpy as np

from .checks import check_program, require_arrays
from .clock import RUN_BEGINS, Clock
from .donation import is_given_up, with_own_buffers
from .drivers import Driver, JitDriver, Job, ManualDriver, Pending, ScanDriver, jit_with
from .errors import LoopError, NonFiniteError
from .interrupts import Interrupts
from .program import Program, Report, Review, Sample, Step, Summary, Until, strongly_typed
from .replay import explain_non_finite, name_non_finite
from .results import Chunk, PyTree, Solution, Status, Timing
from .schedule import Schedule
from .settings import Mode, Settings, Xla
from .streams import Feed, is_streamed, on_device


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
    ) -> None:
        self.settings = settings = Settings(mode, whole, unroll, donate, xla)
        self._parts = step, sample, report, until, review  # for a comparison's own loops
        self._plain_step = step
        self._interrupts = Interrupts()
        self._passed: set[object] = set()  # types that were checked, which takes milliseconds
        self._program = Program(
            jax.jit(step),
            jax.jit(sample) if sample else None,
            jax.jit(report or (lambda state, data: {})),
            jax.jit(until or (lambda state, report: False)),
            unroll,
            jax.jit(review) if review else None,
        )
        self._solve = jax.jit(self._program.whole, static_argnames="schedule")
        self._whole_run = jit_with(settings, self._program.whole, "schedule")
        self._driver: Driver
        if mode == "manual":
            self._driver = ManualDriver(self._program, settings, self._interrupts, step)
        elif mode == "jit":
            self._driver = JitDriver(self._program, settings, self._interrupts)
        else:
            self._driver = ScanDriver(self._program, settings)

    def run(
        self, state: PyTree, data: PyTree, key: jax.Array, *, steps: int, every: int, start: int = 0
    ) -> Iterator[Chunk]:
        """Go from step `start` to `steps`, with a chunk at each multiple of `every` and at the end.

        A chunk with a non-finite metric is the last: it is yielded, and
        then `NonFiniteError` is raised.
        """
        schedule, whole = Schedule(steps, every, start), self.settings.whole
        if whole:
            _refuse_streams(data)
        with closing(Feed(data, key, schedule)) as feed:
            data, clock = feed.first(), Clock()
            with clock.compiling():
                state, job = self._checked(state, data, key, schedule, whole=whole)
                if self.settings.donate:
                    state = with_own_buffers(state, (job.data, key))
            self._interrupts.shared = not all(
                x.is_fully_addressable for x in jax.tree.leaves(state)
            )
            if start < steps and whole:
                yield from self._run_whole(state, job, clock)
            elif start < steps:
                yield from self._run_chunks(state, job, feed, clock)

    def solve(
        self, state: PyTree, data: PyTree, key: jax.Array, *, steps: int, every: int, start: int = 0
    ) -> Solution:
        """The same run as one pure, scanned program, to call under `jax.jit` or `jax.vmap`.

        A non-finite metric raises nothing here: read the solution's `status`.
        """
        _refuse_streams(data)
        state, job = self._checked(state, data, key, Schedule(steps, every, start), whole=True)
        solution: Solution = self._solve(state, *job)
        return solution

    @contextmanager
    def interruptible(self, *signals: int) -> Iterator[list[int]]:
        """In this block, Ctrl-C or one of `signals` ends `run` within a chunk, as INTERRUPTED.

        Yields the list of those received. A second Ctrl-C raises KeyboardInterrupt as usual.
        A whole run catches none.
        """
        if self.settings.whole or threading.current_thread() is not threading.main_thread():
            yield []
            return
        with self._interrupts.catching(signal.SIGINT, *signals) as received:
            yield received

    def _checked(
        self, state: PyTree, data: PyTree, key: jax.Array, schedule: Schedule, *, whole: bool
    ) -> tuple[PyTree, Job]:
        require_arrays("state", state)
        require_arrays("data", data)
        if is_given_up(state):
            raise LoopError(
                "this state was donated, and is gone. With donate=True, go on from the last "
                "chunk's state, or keep a copy: jax.tree.map(jnp.copy, state)."
            )
        state, data = strongly_typed(state), on_device(data)
        rows, chunks = schedule.longest, schedule.chunks if whole else 1
        leaves, structure = jax.tree.flatten((state, data, key))
        signature = (structure, *map(jax.typeof, leaves), rows, chunks)
        if signature not in self._passed:
            check_program(self._program, state, data, key, rows=rows, chunks=chunks)
            self._passed.add(signature)
        return state, Job(data, key, schedule)

    def _run_chunks(self, state: PyTree, job: Job, feed: Feed, clock: Clock) -> Iterator[Chunk]:
        schedule, driver, interrupts = job.schedule, self._driver, self._interrupts
        donate, launch_s = self.settings.donate, 0.0
        # Processes must all launch the same programs, so there the clock decides nothing.
        may_hurry = not (interrupts.shared or feed.streaming or donate)

        def launch(state: PyTree, start: int) -> Pending | None:
            nonlocal job, launch_s
            if not (length := schedule.length_at(start)):
                return None
            job = job._replace(data=feed.take(job.data))
            feed.read_ahead(job.data, start + length)
            began = perf_counter()
            pending = driver.launch(state, job, start, length)
            launch_s = perf_counter() - began
            return pending

        with clock.compiling():
            driver.compile(state, job)
            interrupts.confer()
            jax.monitoring.record_event(RUN_BEGINS)
        with clock.running():
            pending = launch(state, schedule.start)

        start, elapsed_s, chunk_s = schedule.start, 0.0, math.inf
        while pending:
            with clock.running():
                (new_state, summary), pending, this_job = pending(), None, job
                quick = may_hurry and chunk_s < driver.queue_ahead_below_s
                if quick and _is_ahead(summary, launch_s, chunk_s) and not interrupts.is_set():
                    pending = launch(new_state, start + schedule.length_at(start))
                step, status = int(summary.step), Status(int(summary.status))
                timing = clock.read(new_state, step - schedule.start, feed.waited_s)
                interrupts.confer()
                if status is Status.RUNNING and interrupts.is_set():
                    status = Status.INTERRUPTED
                if status is not Status.RUNNING:
                    pending = None
                elif not pending and feed.ready() and not donate:
                    pending = launch(new_state, step)

            # The device works on the next chunk meanwhile, unless that would use up this state.
            chunk = chunk_of(new_state, summary, start, status, timing)
            yield chunk
            if status is Status.NON_FINITE:
                raise self._non_finite(state, this_job, start, int(summary.bad_step), chunk)
            state, start = new_state, step
            elapsed_s, chunk_s = timing.run_s, timing.run_s - elapsed_s
            if status is Status.RUNNING and not pending:  # donating, or the loader is late
                with clock.running():
                    pending = launch(state, start)

    def _run_whole(self, state: PyTree, job: Job, clock: Clock) -> Iterator[Chunk]:
        with clock.compiling():
            self._whole_run.lower(state, *job).compile()
            jax.monitoring.record_event(RUN_BEGINS)
        with clock.running():
            solution = jax.block_until_ready(self._whole_run(state, *job))
        end, status = int(solution.step), Status(int(solution.status))
        timing = clock.read(solution, end - job.schedule.start)
        history = jax.device_get((solution.metrics, solution.report))

        for row, (start, length) in enumerate(job.schedule):
            metrics, report = jax.tree.map(itemgetter(row), history)
            chunk = Chunk(start + length, None, metrics, None, report, Status.RUNNING, timing)
            if chunk.step == end:
                break
            yield chunk
        yield replace(chunk, state=solution.state, status=status)
        if status is Status.NON_FINITE:
            raise self._non_finite(state, job, job.schedule.start, int(solution.bad_step), chunk)

    def _non_finite(
        self, state: PyTree, job: Job, start: int, bad_step: int, chunk: Chunk
    ) -> NonFiniteError:
        """Go again from `state`, which is at step `start`, up to the bad step, and look inside."""
        if self._interrupts.shared:  # a replay would stop in one process, and hang the others
            return NonFiniteError(f"A metric is not finite at step {bad_step}.", bad_step, None)
        if self.settings.donate:
            return name_non_finite(bad_step, chunk)
        for first, length in Schedule(bad_step, job.schedule.every, start):
            driver = self._driver
            mid_chunk = (first + length) % job.schedule.every
            if mid_chunk and self._program.review:
                unreviewed = replace(self._program, review=None)
                driver = JitDriver(unreviewed, self.settings, self._interrupts)
            state, _ = driver.launch(state, job, first, length)()
        eager = replace(self._program, step=self._plain_step)
        return explain_non_finite(eager, state, job, bad_step, chunk)


def chunk_of(state: PyTree, summary: Summary, start: int, status: Status, timing: Timing) -> Chunk:
    step = int(summary.step)
    metrics, per_step, report = jax.tree.map(
        np.asarray, (summary.metrics, summary.per_step, summary.report)
    )
    per_step = jax.tree.map(itemgetter(slice(step - start)), per_step)
    return Chunk(step, state, metrics, per_step, report, status, timing)


def _is_ahead(summary: Summary, launch_s: float, chunk_s: float) -> bool:
    """Whether the host is ahead of the device, and can queue a chunk without waiting.

    Where a launch blocks, queueing would gain nothing, and add the next chunk's time to this one's.
    """
    return launch_s < chunk_s / 4 and not summary.step.is_ready()  # type: ignore[attr-defined]


def _refuse_streams(data: PyTree) -> None:
    if is_streamed(data):
        raise LoopError("a whole run never returns to the host, so it cannot read streamed data")

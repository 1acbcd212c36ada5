"""The host's loop: launch a chunk, wait for it, hand it out. Every kind of run goes through it."""

import math
from collections.abc import Iterator
from dataclasses import replace
from operator import itemgetter
from time import perf_counter
from typing import NamedTuple

import jax
import numpy as np

from .clock import RUN_BEGINS, Clock
from .data.streams import Feed
from .drivers import Driver, Inputs, Pending
from .interrupts import Interrupts
from .program import Summary
from .results import Chunk, PyTree, Status, Timing
from .static import unwrap_static


class Turn(NamedTuple):
    """A chunk, and what it takes to replay it."""

    chunk: Chunk  # whose state is as the driver carries it
    bad_step: jax.Array
    state: PyTree  # at step `start`
    inputs: Inputs
    start: int


def run_chunks(
    driver: Driver,
    state: PyTree,
    inputs: Inputs,
    clock: Clock,
    interrupts: Interrupts,
    *,
    donate: bool,
    feed: Feed | None = None,
) -> Iterator[Turn]:
    """Until a chunk's status is no longer RUNNING. `feed` brings a stream's next blocks."""
    schedule, feed, launch_s = inputs.schedule, feed or Feed(*inputs), 0.0
    # Processes must all launch the same programs, so there the clock decides nothing.
    may_hurry = not (interrupts.shared or feed.streaming or donate)

    def launch(state: PyTree, start: int) -> Pending | None:
        nonlocal inputs, launch_s
        if not (length := schedule.length_at(start)):
            return None
        inputs = inputs._replace(data=feed.take(inputs.data))
        feed.read_ahead(inputs.data, start + length)
        began = perf_counter()
        pending = driver.launch(state, inputs, start, length)
        launch_s = perf_counter() - began
        return pending

    with clock.compiling():
        driver.compile(state, inputs)
        interrupts.synchronize()
        jax.monitoring.record_event(RUN_BEGINS)
    with clock.running():
        pending = launch(state, schedule.start)

    start, elapsed_s, chunk_s = schedule.start, 0.0, math.inf
    while pending:
        with clock.running():
            new_state, summary = pending()
            pending, used = None, inputs
            quick = may_hurry and chunk_s < driver.queue_ahead_below_s
            if quick and _is_ahead(summary, launch_s, chunk_s) and not interrupts.is_set():
                pending = launch(new_state, start + schedule.length_at(start))
            step, status = int(summary.step), Status(int(summary.status))
            timing = clock.read(new_state, step - schedule.start, feed.waited_s)
            interrupts.synchronize()
            if status is Status.RUNNING and interrupts.is_set():
                status = Status.INTERRUPTED
            if status is not Status.RUNNING:
                pending = None
            elif not pending and feed.ready() and not donate:
                pending = launch(new_state, step)

        # The device works on the next chunk meanwhile, unless that would use up this state.
        chunk = replace(chunk_of(None, summary, start, status, timing), state=new_state)
        yield Turn(chunk, summary.bad_step, state, used, start)
        state, start = new_state, step
        elapsed_s, chunk_s = timing.run_s, timing.run_s - elapsed_s
        if status is Status.RUNNING and not pending:  # donating, or the loader is late
            with clock.running():
                pending = launch(state, start)


def chunk_of(state: PyTree, summary: Summary, start: int, status: Status, timing: Timing) -> Chunk:
    step = int(summary.step)
    metrics, per_step, report = jax.tree.map(
        np.asarray, (summary.metrics, summary.per_step, summary.report)
    )
    per_step = jax.tree.map(itemgetter(slice(step - start)), per_step)
    return Chunk(step, unwrap_static(state), metrics, per_step, report, status, timing)


def _is_ahead(summary: Summary, launch_s: float, chunk_s: float) -> bool:
    """Whether the host is ahead of the device, and can queue a chunk without waiting.

    Where a launch blocks, queueing would gain nothing, and add the next chunk's time to this one's.
    """
    return launch_s < chunk_s / 4 and not summary.step.is_ready()  # type: ignore[attr-defined]

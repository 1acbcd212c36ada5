"""`watch`: how busy a block of anyone's code keeps the device, why, and what it compiles."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property

import jax
import numpy as np

from hotloop.measure.watching.activity import Activity, Phase
from hotloop.measure.watching.compiles import Compiles
from hotloop.measure.watching.idle import find_causes
from hotloop.measure.watching.sampler import Look, Sampler, Stay
from hotloop.measure.watching.stacks import Line, UsersCode
from hotloop.measure.watching.timeline import Timeline, Unavailable
from hotloop.measure.watching.tracer import Tracer

MOST_WINDOWS = 8


@contextmanager
def watch(*, trace_s: float = 3.0, quiet: bool = False) -> Iterator[Activity]:
    """Put `with watch():` around a loop or a script, or `@watch()` on its function.

    It prints what it saw. Compilations are counted throughout. Tracing, and sampling this thread's
    stack, slow a loop and fill memory, so each loop gets `trace_s` seconds outside compilation.
    """
    with Watcher(UsersCode(), threading.get_ident(), trace_s).watching(quiet) as activity:
        yield activity


@dataclass
class _Window:
    """One trace."""

    tracer: Tracer
    start_s: float
    looks: list[Look | None] = field(default_factory=list)

    @cached_property
    def device(self) -> Timeline | Unavailable:
        try:
            return self.tracer.timeline()
        except Unavailable as reason:
            return reason

    def part(self, start_s: float, end_s: float) -> tuple[float, float]:
        """Of that time, the seconds in which the device is known, and those that it was busy."""
        if isinstance(device := self.device, Unavailable):
            return 0.0, 0.0
        span = Timeline.of([start_s - self.start_s, end_s - self.start_s], device.seconds)
        return span.busy_s, span.busy_s - span.without(device).busy_s


class Watcher:
    """Its clock runs from when it is made."""

    def __init__(self, users: UsersCode, thread: int, trace_s: float) -> None:
        if not 0 < trace_s <= 600:
            raise ValueError(f"trace_s must be above 0 and at most 600, not {trace_s}")
        self._trace_s, self._began = trace_s, time.perf_counter()
        self._compiles = Compiles(users, self._now)
        self._sampler = Sampler(users, thread, self._now)
        self._windows: list[_Window] = []
        self._ended = threading.Event()

    @contextmanager
    def watching(self, quiet: bool, *, at_once: bool = True) -> Iterator[Activity]:
        """Unless `at_once`, tracing waits for a first program, by when JAX has its devices."""
        activity = Activity()
        tracing = threading.Thread(target=self._trace_each_loop, args=[at_once], daemon=True)
        self._sampler.start()
        if at_once:
            self._open()
        try:
            with self._compiles.listening():
                tracing.start()
                yield activity
                if self._windows:
                    jax.block_until_ready([x for x in jax.live_arrays() if not x.is_deleted()])
        finally:  # also after Ctrl-C, which is how one leaves a slow loop
            activity.wall_s = self._now()
            self._ended.set()
            tracing.join()
            self._sampler.stop()
            self._fill(activity)
            if not quiet:
                print(activity, file=sys.stderr)

    def _now(self) -> float:
        return time.perf_counter() - self._began

    def _open(self) -> None:
        tracer = Tracer()
        tracer.start()
        self._windows.append(_Window(tracer, self._now()))
        self._sampler.begin_looks()

    def _close(self) -> None:
        self._windows[-1].looks = self._sampler.end_looks()
        self._windows[-1].tracer.stop()

    def _trace_each_loop(self, is_open: bool) -> None:
        """Set-up may outlast a trace, so a loop that has had none gets its own."""
        traced: set[Line | None] = set()
        while not self._ended.wait(0.02):
            loop = self._sampler.loop
            if is_open:
                stay = self._sampler.stays.get(loop) if loop else None
                since_s, now_s = (
                    max(self._windows[-1].start_s, stay.first_s if stay else 0),
                    self._now(),
                )
                if now_s - since_s - self._compiles.seconds_in(since_s, now_s) >= self._trace_s:
                    self._close()
                    is_open, traced = False, traced | {loop, None}
            elif loop not in traced and len(self._windows) < MOST_WINDOWS:
                is_open = bool(self._windows or self._compiles.names())
                if is_open:
                    self._open()
        if is_open:
            self._close()

    def _fill(self, activity: Activity) -> None:
        start_s, end_s = 0.0, activity.wall_s
        if loop := self._main_loop(end_s):
            stay = self._sampler.stays[loop]
            start_s, end_s = stay.first_s, stay.last_s
            activity.loop, activity.setup_lines = loop, stay.before
            activity.setup = self._phase(0.0, start_s)
        activity.in_loop = self._phase(start_s, end_s)
        activity.compile_s = self._compiles.seconds_in(0.0, activity.wall_s)
        activity.compilations = self._compiles.names()
        activity.recompilations = self._compiles.recompilations(0.0, activity.wall_s)

        window = max(self._windows, key=lambda w: w.part(start_s, end_s), default=None)
        if window is None or isinstance(device := window.device, Unavailable):
            activity.why_no_busy = str(window.device) if window else "nothing ran on the device"
            return
        outside = [(-np.inf, start_s), (end_s, np.inf)] if loop else []
        spans = np.array([*self._compiles.spans(), *outside]) - window.start_s
        left_out = Timeline.of(spans, device.seconds)
        activity.traced_s = device.seconds - left_out.busy_s
        if activity.traced_s < 1e-6:
            activity.why_no_busy = "the loop was too brief to trace"
            return
        activity.busy = device.without(left_out).busy_s / activity.traced_s
        activity.causes, activity.blocking_read = find_causes(
            window.looks, window.tracer.host_events(), device, left_out
        )

    def _main_loop(self, end_s: float) -> Line | None:
        """The longest that uses the device, unless more of the device's work comes after it."""

        def busy_s(start_s: float, end_s: float) -> float:
            return sum(window.part(start_s, end_s)[1] for window in self._windows)

        def uses_device(stay: Stay) -> bool:
            span = stay.first_s, stay.last_s
            return bool(busy_s(*span) > 1e-9 or self._compiles.names(*span))

        def running_s(stay: Stay) -> float:
            """A loop that makes a model's arrays is long only for compiling each shape."""
            span = stay.first_s, stay.last_s
            again_s = sum(x.seconds for x in self._compiles.recompilations(*span))
            return stay.seconds - self._compiles.seconds_in(*span) + again_s

        stays = {loop: stay for loop, stay in self._sampler.stays.items() if uses_device(stay)}
        loop = max(stays, key=lambda loop: running_s(stays[loop]), default=None)
        if loop and busy_s(stays[loop].last_s, end_s) <= running_s(stays[loop]):
            return loop
        return None

    def _phase(self, start_s: float, end_s: float) -> Phase:
        programs = self._compiles.names(start_s, end_s).total()
        return Phase(end_s - start_s, self._compiles.seconds_in(start_s, end_s), programs)

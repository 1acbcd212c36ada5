"""`watch`: how busy a block of anyone's code keeps the device, why, and what it compiles."""

import math
import sys
import textwrap
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import jax

from hotloop.loop import COMPILED
from hotloop.measure.watching.idle import Cause, describe, find_causes, is_jax_function
from hotloop.measure.watching.sampler import Sampler
from hotloop.measure.watching.timeline import Timeline, Unavailable
from hotloop.measure.watching.tracer import Tracer

IDLE_BELOW = 0.7
MANY_SHAPES = 20


@dataclass
class Activity:
    """Filled in when the block ends."""

    wall_s: float = 0.0
    compile_s: float = 0.0  # tracing, lowering and compiling
    compilations: Counter[str] = field(default_factory=Counter)  # by the function's name
    busy: float | None = None  # of the traced time that was not compilation
    traced_s: float = 0.0
    why_no_busy: str = ""
    causes: list[Cause] = field(default_factory=list)  # of the idle time, largest first
    blocking_read: Cause | None = None  # its share is of the busy time

    def __str__(self) -> str:
        lines = [
            f"{self.wall_s:.2f} s in all, with {self.compile_s:.2f} s of compilation "
            f"({self.compilations.total():,} programs)."
        ]
        if self.busy is None:
            lines.append(f"No busy fraction: {self.why_no_busy}.")
        else:
            lines.append(
                f"The device was busy for {self.busy:.0%} of the first {self.traced_s:.2f} s "
                "outside compilation (profiler trace)."
            )
        if self.busy is not None and self.busy < IDLE_BELOW:
            lines += self._idle_time()
        repeated = [
            f"{name} {count:,} times"
            for name, count in self.compilations.most_common()
            if count >= (MANY_SHAPES if _is_operation(name) else 2)
        ][:5]
        if repeated:
            lines += textwrap.wrap(
                f"Compiled again: {', '.join(repeated)}. A shape, a dtype or a static argument "
                "changes, the function is made anew, or several share the name; "
                "JAX_EXPLAIN_CACHE_MISSES=1 says which.",
                100,
            )
        return "\n".join(lines)

    def _idle_time(self) -> Iterator[str]:
        if not self.causes:
            yield "It waits for the host, but too briefly to say where. Watch more steps."
            return
        yield "It waits for the host, which spent that idle time on:"
        yield from describe(self.causes)
        if read := self.blocking_read:
            yield "The host cannot work ahead, as it spends the busy time waiting for each result:"
            yield f"     {read.share:4.0%} {read}"


def _is_operation(program: str) -> bool:
    """Outside jit, `a * b` compiles once for each shape of a model's arrays. That is no fault."""
    name = program.removeprefix("jit(").removesuffix(")")
    return is_jax_function(name) and name not in ("scan", "cond")


@contextmanager
def watch(*, trace_s: float = 3.0, quiet: bool = False) -> Iterator[Activity]:
    """Put `with watch():` around a loop, or `@watch()` on its function. It prints what it saw.

    Compilations are counted throughout. Tracing, and sampling this thread's stack, slow a loop
    and fill memory, so they end after `trace_s` seconds outside compilation.
    """
    if not 0 < trace_s <= 600:
        raise ValueError(f"trace_s must be above 0 and at most 600, not {trace_s}")
    activity, tracer, compiles, ended = Activity(), Tracer(), _Compiles(), threading.Event()
    sampler = Sampler()

    def stop_tracing_in_time() -> None:
        while not ended.wait(0.05) and compiles.seconds_outside() < trace_s:
            pass
        sampler.stop()
        tracer.stop()

    timer = threading.Thread(target=stop_tracing_in_time, daemon=True)
    tracer.start()
    try:
        with compiles.listening():
            sampler.start()
            timer.start()
            yield activity
            jax.block_until_ready([x for x in jax.live_arrays() if not x.is_deleted()])
    finally:  # also after Ctrl-C, which is how one leaves a slow loop
        activity.wall_s = compiles.now()
        ended.set()
        timer.join()
        _fill(activity, tracer, sampler, compiles)
        if not quiet:
            print(activity, file=sys.stderr)


class _Compiles:
    """When JAX was tracing, lowering or compiling, in seconds from when it began to listen."""

    def __init__(self) -> None:
        self.names: Counter[str] = Counter()
        self._spans: list[tuple[float, float]] = []
        self._depth, self._since = 0, math.inf  # of the stages under way, which nest

    @contextmanager
    def listening(self) -> Iterator[None]:
        self._began = time.perf_counter()
        jax.monitoring.register_scalar_listener(self._on_start)
        jax.monitoring.register_event_duration_secs_listener(self._on_end)
        try:
            yield
        finally:
            jax.monitoring.unregister_scalar_listener(self._on_start)
            jax.monitoring.unregister_event_duration_listener(self._on_end)

    def now(self) -> float:
        return time.perf_counter() - self._began

    def timeline(self, seconds: float) -> Timeline:
        return Timeline.of([*self._spans, (self._since, math.inf)], seconds)

    def seconds_outside(self) -> float:
        so_far = self.timeline(self.now())
        return so_far.seconds - so_far.busy_s

    def _on_start(self, event: str, value: float, **_: Any) -> None:
        if event.startswith("/jax/core/compile/"):
            self._depth, self._since = self._depth + 1, min(self._since, self.now())

    def _on_end(self, event: str, duration_secs: float, **details: Any) -> None:
        if event.startswith("/jax/core/compile/"):
            self._depth -= 1
            if self._depth <= 0:
                self._spans.append((self._since, self.now()))
                self._depth, self._since = 0, math.inf
        if event == COMPILED:
            self.names[details["fun_name"]] += 1


def _fill(activity: Activity, tracer: Tracer, sampler: Sampler, compiles: _Compiles) -> None:
    activity.compile_s = compiles.timeline(activity.wall_s).busy_s
    activity.compilations = compiles.names
    try:
        device = tracer.timeline()
    except Unavailable as reason:
        activity.why_no_busy = str(reason)
        return
    compiling = compiles.timeline(device.seconds)
    activity.traced_s = device.seconds - compiling.busy_s
    activity.busy = device.without(compiling).busy_s / activity.traced_s
    activity.causes, activity.blocking_read = find_causes(
        sampler.looks, tracer.host_events(), device, compiling
    )

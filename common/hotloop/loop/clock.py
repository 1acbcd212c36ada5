"""Keep compilation and running on separate accounts."""

from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter
from typing import Any

import jax

from .results import PyTree, Timing

# Announced through `jax.monitoring` when a run has compiled, for profilers to start on.
RUN_BEGINS = "/hotloop/run_begins"
COMPILED = "/jax/core/compile/backend_compile_duration"  # also fires on a hit in the cache


class Clock:
    def __init__(self) -> None:
        self._started = perf_counter()
        self._compile_s = 0.0
        self._compilations = 0

    @contextmanager
    def compiling(self) -> Iterator[None]:
        """All the time spent in this block is compilation."""
        earlier_s, began = self._compile_s, perf_counter()
        with self.running():
            yield
        self._compile_s = earlier_s + perf_counter() - began

    @contextmanager
    def running(self) -> Iterator[None]:
        """Nothing should compile in this block; whatever does is counted, and is not run time."""
        jax.monitoring.register_event_duration_secs_listener(self._on_event)
        try:
            yield
        finally:
            jax.monitoring.unregister_event_duration_listener(self._on_event)

    @contextmanager
    def stopped(self) -> Iterator[None]:
        """The time spent in this block is not the loop's."""
        began = perf_counter()
        yield
        self._started += perf_counter() - began

    def read(self, outputs: PyTree, steps: int, loader_wait_s: float = 0.0) -> Timing:
        """Wait for every leaf of `outputs`, where it lies: dispatch alone takes next to no time."""
        jax.block_until_ready(outputs)
        run_s = perf_counter() - self._started - self._compile_s
        return Timing(self._compile_s, self._compilations, run_s, steps, loader_wait_s)

    def _on_event(self, event: str, duration_secs: float, **_: Any) -> None:
        if event == COMPILED:
            self._compile_s += duration_secs
            self._compilations += 1

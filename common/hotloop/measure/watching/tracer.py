"""Record a window of a running program with JAX's profiler."""

import importlib
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jax

from hotloop.loop import RUN_BEGINS
from hotloop.measure.watching.timeline import (
    BEGIN,
    END,
    HostEvents,
    Timeline,
    Unavailable,
    read_timeline,
)


class Tracer:
    """`start`, `stop`, then `timeline`. With `keep`, the trace is also saved in that folder."""

    def __init__(self, keep: Path | None = None) -> None:
        self._keep = keep
        self._lock = threading.Lock()  # a timer may call `stop`
        self._finish: Callable[[], Any] | None = None  # while recording
        self._profile: Any = None
        self._failure = "nothing was traced"

    def start(self) -> None:
        # Recording Python's own calls would slow the host, whose delays are what we measure.
        options = jax.profiler.ProfileOptions()
        options.python_tracer_level = 0
        options.host_tracer_level = 1
        options.enable_hlo_proto = self._keep is not None
        try:
            self._finish = _to_folder(options, self._keep) if self._keep else _in_memory(options)
        except RuntimeError as error:
            self._failure = f"the profiler did not start ({error})"
        mark(BEGIN)

    def stop(self) -> None:
        """Does nothing if the tracer is not recording."""
        with self._lock:
            finish, self._finish = self._finish, None
            if finish:
                mark(END)
                try:
                    self._profile = finish()
                except RuntimeError as error:
                    self._failure = f"the profiler failed ({error})"

    def timeline(self) -> Timeline:
        if self._profile is None:
            raise Unavailable(self._failure)
        return read_timeline(self._profile, jax.default_backend())

    def host_events(self) -> HostEvents:
        """Only if there is a `timeline`."""
        return HostEvents(self._profile)


@contextmanager
def when_a_run_begins(action: Callable[[], None]) -> Iterator[None]:
    """In this block, call `action` whenever a loop has compiled and is about to take a step."""

    def listen(event: str, **_: Any) -> None:
        if event == RUN_BEGINS:
            action()

    jax.monitoring.register_event_listener(listen)
    try:
        yield
    finally:
        jax.monitoring.unregister_event_listener(listen)


def mark(name: str) -> None:
    """Leave an event of this name in the trace, if one is being recorded."""
    with jax.profiler.TraceAnnotation(name):
        pass


def _in_memory(options: Any) -> Callable[[], Any]:
    """`stop_trace` would also write the trace as JSON, which takes ten times as long as this."""
    if public := getattr(jax.profiler, "ProfileSession", None):
        return public(profiler_options=options).start().stop
    private = importlib.import_module("jaxlib._profiler")  # before JAX 0.12
    return private.ProfilerSession(options).stop_and_get_profile_data


def _to_folder(options: Any, folder: Path) -> Callable[[], Any]:
    def finish() -> Any:
        jax.profiler.stop_trace()
        newest = max(folder.glob("plugins/profile/*/*.xplane.pb"))
        return jax.profiler.ProfileData.from_file(str(newest))

    jax.profiler.start_trace(folder, create_perfetto_trace=True, profiler_options=options)
    return finish

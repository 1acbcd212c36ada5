"""`utilization=true` and `trace=true`: look at the device while a recipe runs."""

import logging
import math
import statistics
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from hotloop.loop import Chunk, Status
from hotloop.measure.watching.nvml import LAG_S, Nvml
from hotloop.measure.watching.timeline import Unavailable
from hotloop.measure.watching.tracer import Tracer, when_a_run_begins

TRACE_COLUMN, NVML_COLUMN = "device_busy", "nvml_utilization"
WINDOW_CHUNKS, WINDOW_S = 2, 1.0  # a traced window ends at whichever comes first
SWEEP_WINDOW_S = 0.2  # many small members fill a trace, and a second's would take ten to read
REST = 30  # times what a window cost, before the next one

log = logging.getLogger(__name__)


class Meter:
    """NVML is cheap, so an NVIDIA GPU is read at every chunk. Elsewhere, windows are traced.

    NVML lags by a second, so a GPU's first window is traced too, in case the run ends sooner.
    """

    def __init__(self, utilization: bool, trace_folder: Path | None, sweep: bool = False) -> None:
        self._window_s = SWEEP_WINDOW_S if sweep and not trace_folder else WINDOW_S
        self.columns: list[str] = []
        self._wanted, self._trace_folder = utilization, trace_folder
        self._nvml: Nvml | None = None
        self._window: _Window | None = None
        self._first_trace: Tracer | None = None  # beside NVML
        self._source = "trace"
        self._next_window = self._nvml_since = math.inf
        self._values: list[float] = []
        self._why_none = "no chunk was measured"
        self._latest: tuple[int, dict[str, float]] = (-1, {})
        self._summary: dict[str, Any] | None = None

    @contextmanager
    def running(self) -> Iterator[None]:
        with ExitStack() as stack:
            if self._wanted:
                with suppress(Unavailable):
                    self._nvml = stack.enter_context(closing(Nvml()))
                self.columns = [NVML_COLUMN if self._nvml else TRACE_COLUMN]
                self._source = "nvml" if self._nvml else "trace"
            stack.enter_context(when_a_run_begins(self._begin))
            try:
                yield
            finally:
                if self._window:
                    self._window.close()

    def read(self, chunk: Chunk) -> dict[str, float]:
        """The figure for this chunk's row, if there is one. A sweep's members get the same."""
        if chunk.step != self._latest[0]:
            self._latest = chunk.step, self._measure(chunk)
        return self._latest[1]

    def summary(self) -> dict[str, Any]:
        """The `utilization` entry of result.json."""
        if self._summary is None:
            self._summary = self._summarize()
        return self._summary

    def _measure(self, chunk: Chunk) -> dict[str, float]:
        try:
            traced = self._read_window(chunk)
            value = self._read_nvml(self._nvml, chunk) if self._nvml else traced
        except Unavailable as reason:
            self._why_none, value = str(reason), None
        if value is None:
            return {}
        self._values.append(value)
        return {NVML_COLUMN if self._source == "nvml" else TRACE_COLUMN: round(value, 3)}

    def _summarize(self) -> dict[str, Any]:
        if self._trace_folder and self._trace_folder.is_dir():
            log.info("The trace is in %s", self._trace_folder)
        if not self._wanted:
            return {}
        if not self._values:
            log.warning("No utilization figure: %s", self._why_none)
        mean = statistics.fmean(self._values) if self._values else None
        return {"utilization": {"source": self._source, "mean": mean}}

    def _begin(self) -> None:
        self._nvml_since = time.perf_counter() + LAG_S  # before that, it describes compilation
        if self._trace_folder or self._wanted:
            self._window = _Window(self._trace_folder, self._window_s)

    def _read_nvml(self, nvml: Nvml, chunk: Chunk) -> float:
        try:
            value, self._nvml_since = nvml.mean(self._nvml_since), time.perf_counter()
        except Unavailable:
            if self._values or chunk.status is Status.RUNNING or not self._first_trace:
                raise
            value, self._source = self._first_trace.timeline().busy, "trace"
        return value

    def _read_window(self, chunk: Chunk) -> float | None:
        window = self._window
        if window is None:
            if time.perf_counter() >= self._next_window and chunk.status is Status.RUNNING:
                self._window = _Window(None, self._window_s)
            return None
        if not window.ends_with(chunk):
            return None

        self._window, closing_at = None, time.perf_counter()
        window.close()
        if self.columns != [TRACE_COLUMN]:
            self._first_trace = window.tracer
            return None
        try:
            return window.tracer.timeline().busy
        finally:
            now = time.perf_counter()
            traced_s = min(closing_at - window.opened_at, self._window_s)
            self._next_window = now + REST * (traced_s + now - closing_at)


class _Window:
    def __init__(self, keep: Path | None, seconds: float) -> None:
        self.tracer, self.opened_at, self._chunks = Tracer(keep), time.perf_counter(), 0
        self._timer = threading.Timer(seconds, self.tracer.stop)
        self.tracer.start()
        self._timer.start()

    def ends_with(self, chunk: Chunk) -> bool:
        self._chunks += 1
        return (
            self._chunks == WINDOW_CHUNKS
            or time.perf_counter() > self.opened_at + self._timer.interval
            or chunk.status is not Status.RUNNING
            or chunk.per_step is None  # a whole run, which is over when its first chunk arrives
        )

    def close(self) -> None:
        self._timer.cancel()
        self.tracer.stop()

"""When the device was working, read from a profiler trace."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

BEGIN, END = "hotloop: window begins", "hotloop: window ends"  # marks that `Tracer` leaves
MOST_GPU_EVENTS = 2_000_000  # about here, the profiler starts to drop them

_CALLBACK = re.compile(r"callback|debug_print")
_LOOP_KERNEL = "set_while_condition"

Spans = list[tuple[float, float]]


class Unavailable(Exception):
    """A figure cannot be had. The message says why, and is shown in the figure's place."""


@dataclass(frozen=True)
class Timeline:
    """A window of time, and the spans of it in which something was running."""

    seconds: float
    spans: NDArray[np.float64]  # rows of (start, end): in order, apart, and inside the window

    @classmethod
    def of(cls, spans: ArrayLike, seconds: float) -> Self:
        """From spans in any order, which may overlap and stick out."""
        rows = np.clip(np.reshape(spans, (-1, 2)), 0.0, seconds)
        # A span's start need not be kept with its own end: only how many are open matters.
        starts, ends = np.sort(rows[rows[:, 0] < rows[:, 1]], axis=0).T
        gaps = np.flatnonzero(starts[1:] > ends[:-1])
        return cls(
            seconds, np.c_[np.r_[starts[:1], starts[gaps + 1]], np.r_[ends[gaps], ends[-1:]]]
        )

    @property
    def busy_s(self) -> float:
        return float(np.diff(self.spans).sum())

    @property
    def busy(self) -> float:
        return self.busy_s / self.seconds

    def without(self, other: Self) -> Self:
        """The time that is busy here and idle in `other`."""
        return self.of(np.r_[self._gaps().spans, other.spans], self.seconds)._gaps()

    def holds(self, times: NDArray[np.float64]) -> NDArray[np.bool_]:
        """Whether each of these moments is in a span."""
        return np.searchsorted(self.spans.ravel(), times, side="right") % 2 == 1

    def _gaps(self) -> Self:
        return self.of(np.r_[0, self.spans.ravel(), self.seconds], self.seconds)

    def shares(self, edges: NDArray[np.floating]) -> NDArray[np.float64]:
        """The busy share of each interval between `edges`."""
        worked = np.cumsum(np.diff(self.spans))
        totals = np.r_[0, np.c_[worked - np.diff(self.spans)[:, 0], worked].ravel()]
        return np.diff(np.interp(edges, np.r_[0, self.spans.ravel()], totals)) / np.diff(edges)


class HostEvents:
    """What the host's threads wrote in a trace, in seconds from when its window began."""

    def __init__(self, profile: Any) -> None:
        self._threads = [_spans_by_name([line]) for line in _host_lines(profile)]
        self._starter = next(thread for thread in self._threads if BEGIN in thread)

    def marks(self, name: str) -> NDArray[np.float64]:
        """When any thread left one."""
        spans = [span for thread in self._threads for span in thread.get(name, [])]
        return np.sort(self._seconds(spans)[:, 0])

    def during(self, pattern: str, times: NDArray[np.float64]) -> list[str | None]:
        """At each of these sorted times, the group in the name of the starting thread's event."""
        names = np.full(len(times), None)
        for name, spans in self._starter.items():
            if found := re.fullmatch(pattern, name):
                rows = np.searchsorted(times, self._seconds(spans))
                for first, last in rows[rows[:, 0] < rows[:, 1]]:
                    names[first:last] = found[1]
        return names.tolist()

    def _seconds(self, spans: Spans) -> NDArray[np.float64]:
        return (np.reshape(spans, (-1, 2)) - self._starter[BEGIN][0][0]) / 1e9


def read_timeline(profile: Any, platform: str) -> Timeline:
    """From a `jax.profiler.ProfileData`. Of several GPUs, the one that worked longest counts."""
    host = _spans_by_name(_host_lines(profile))
    if BEGIN not in host or END not in host:
        raise Unavailable("the profiler recorded nothing")
    began, ended = host[BEGIN][0][0], host[END][0][0]

    def timeline(spans_ns: ArrayLike) -> Timeline:
        return Timeline.of(np.subtract(spans_ns, began) / 1e9, (ended - began) / 1e9)

    if platform == "cpu":
        running, in_python = _cpu_spans(host)
        return timeline(running).without(timeline(in_python))
    if platform != "gpu":
        raise Unavailable(f"hotloop cannot read the trace of a {platform.upper()}")
    gpus = [_gpu_spans(plane) for plane in profile.planes if plane.name.startswith("/device:GPU:")]
    if not any(gpus):
        raise Unavailable("the trace shows no GPU kernel; if some ran, CUPTI is missing or barred")
    return max(map(timeline, gpus), key=lambda found: found.busy_s)


def _cpu_spans(host: Mapping[str, Spans]) -> tuple[Spans, Spans]:
    """When compiled programs were running, and when they had called back into Python.

    The gaps between a program's operations count as running. No host is waited for there: most of
    each gap is the profiler writing down the operation before it.
    """
    running = list(host.get("ThunkExecutor::Execute", []))
    in_python: Spans = []
    for name, spans in host.items():
        # An operation's own event may only hand work to a thread pool. It lasts until this one.
        if endings := host.get(f"end: {name}"):
            starts, ends = sorted(start for start, _ in spans), sorted(end for _, end in endings)
            (in_python if _CALLBACK.search(name) else running).extend(
                zip(starts, ends, strict=False)
            )
    if not running:
        raise Unavailable("the trace shows no operation")
    return running, in_python


def _gpu_spans(plane: Any) -> Spans:
    """Kernels and copies. Lines other than streams repeat them, or are the profiler's own work."""
    streams = (line for line in plane.lines if line.name.startswith("Stream #"))
    events = [event for line in streams for event in line.events]
    if len(events) >= MOST_GPU_EVENTS:
        raise Unavailable("the trace is too long, and may have lost events")
    if any(_LOOP_KERNEL in event.name for event in events):
        raise Unavailable("the trace shows only one turn of a captured loop")
    return [(event.start_ns, event.end_ns) for event in events]


def _host_lines(profile: Any) -> list[Any]:
    return [line for plane in profile.planes if plane.name == "/host:CPU" for line in plane.lines]


def _spans_by_name(lines: Iterable[Any]) -> dict[str, Spans]:
    spans = defaultdict(list)
    for line in lines:
        for event in line.events:
            spans[event.name].append((event.start_ns, event.end_ns))
    return spans

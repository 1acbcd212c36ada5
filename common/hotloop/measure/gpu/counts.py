"""Count what the host and the device do when a sequence of thunks runs."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from hotloop.loop import STEPS_SCOPE
from hotloop.measure.gpu.thunks import Thunk

_NO_WORK = "AsyncDone", "WaitForStreams"
_NAMES = {"TriangularSolve": "a triangular solve", "Fft": "a Fourier transform"}


class Counts(NamedTuple):
    launches: float = 0  # by the host: a kernel, a copy, a library call or a whole CUDA graph
    kernels: float = 0  # on the device, in a graph or not; a copy or a library call is one
    syncs: float = 0  # times that the host waits for the device
    exact: bool = True  # False if a loop's length is only known at run time. It then counts once

    def times(self, factor: float) -> "Counts":
        return Counts(
            self.launches * factor, self.kernels * factor, self.syncs * factor, self.exact
        )


def total(parts: Iterable[Counts]) -> Counts:
    launches, kernels, syncs, exact = zip(Counts(), *parts, strict=True)
    return Counts(sum(launches), sum(kernels), sum(syncs), all(exact))


def count(thunks: list[Thunk]) -> Counts:
    return total(map(_count_one, thunks))


def _count_one(thunk: Thunk) -> Counts:
    parts = list(map(count, thunk.parts))
    if thunk.kind == "CommandBuffer":
        return total(parts)._replace(launches=1, syncs=0)
    if thunk.kind == "While" and thunk.trips is not None:
        return parts[-1].times(thunk.trips)  # the host needs no condition
    if thunk.kind == "While":
        return total([*parts, Counts(syncs=1, exact=False)])
    if thunk.kind == "Conditional":
        return total([max(parts, default=Counts()), Counts(syncs=1)])
    if parts or thunk.kind in _NO_WORK:
        return total(parts)
    return Counts(1, 1, syncs=_is_callback(thunk))


def kernels_in_a_turn(thunks: list[Thunk]) -> float:
    """Of the engine's loop over the steps. It is 0 if the chunk is too short to need one."""

    def of(thunk: Thunk) -> float:
        if thunk.kind == "While" and re.search(rf"{STEPS_SCOPE}\)*/while$", thunk.operation):
            return count(thunk.parts[-1]).kernels
        return (thunk.trips or 1) * sum(map(kernels_in_a_turn, thunk.parts))

    return sum(map(of, thunks))


def outside_graphs(thunks: list[Thunk]) -> Iterator[str]:
    """What XLA did not capture, in a program that it was asked to capture whole."""
    for thunk in thunks:
        if thunk.kind == "While":
            yield from outside_graphs(thunk.parts[-1])
        elif thunk.parts and thunk.kind != "CommandBuffer":
            for part in thunk.parts:
                yield from outside_graphs(part)
        elif thunk.kind not in ("CommandBuffer", "Copy", *_NO_WORK):  # a copy is its neighbour's
            yield f"{_name(thunk)} {thunk.source}"


def waits(thunks: list[Thunk]) -> Iterator[str]:
    """What makes the host wait for the device."""
    for thunk in thunks:
        if _is_callback(thunk):
            yield f"{_name(thunk)} {thunk.source}"
        elif thunk.kind == "Conditional":
            yield f"a branch {thunk.source}"
        elif thunk.kind == "While" and thunk.trips is None:
            yield f"each turn of a loop of unknown length {thunk.source}"
        if thunk.kind != "CommandBuffer":
            for part in thunk.parts:
                yield from waits(part)


def _is_callback(thunk: Thunk) -> bool:
    return "callback" in thunk.target


def _name(thunk: Thunk) -> str:
    if _is_callback(thunk):
        return "a callback to Python"
    operation = thunk.operation.rpartition("/")[2] or thunk.kind
    return _NAMES.get(thunk.kind) or operation + (f" ({thunk.target})" if thunk.target else "")

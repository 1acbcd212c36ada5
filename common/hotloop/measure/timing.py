"""Time rivals side by side."""

import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax


class Times(NamedTuple):
    first_s: float  # the first call, which compiles
    rounds_s: list[float]  # each later call


def race(rivals: Mapping[str, Callable[[], Any]], rounds: int) -> dict[str, Times]:
    """Call the rivals in turn, so that a machine's changing speed falls on all of them alike.

    A call counts until every array that it returns is ready. Nothing is copied to the host.
    """
    times = {name: Times(_seconds(rival), []) for name, rival in rivals.items()}
    for round_ in range(rounds):
        for name in reversed(times) if round_ % 2 else times:
            times[name].rounds_s.append(_seconds(rivals[name]))
    return times


def _seconds(function: Callable[[], Any]) -> float:
    began = time.perf_counter()
    jax.block_until_ready(function())
    return time.perf_counter() - began

"""What a loop begins with, and what it hands back."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

import jax

PyTree = Any


class Start(NamedTuple):
    """What `Loop.run` begins with."""

    state: Any
    data: Any
    key: jax.Array


class Status(IntEnum):
    """Why a loop stopped. An integer, so that compiled code can return and compare it."""

    RUNNING = 0
    STEPS = 1
    CONVERGED = 2
    NON_FINITE = 3
    INTERRUPTED = 4
    DROPPED = 5  # by a sweep, for being among its worst members


@dataclass(frozen=True)
class Timing:
    """What a run has cost so far."""

    compile_s: float  # checking, tracing and compiling, or loading from the persistent cache
    compilations: int
    run_s: float  # wall time since, until the device had finished the chunk
    steps: int
    loader_wait_s: float = 0.0  # of run_s, with the device idle for want of a stream's next block

    @property
    def steps_per_s(self) -> float:
        return self.steps / self.run_s


@dataclass(frozen=True)
class Chunk:
    """A stretch of steps. `state` stays on the device and stays valid; the rest is NumPy."""

    step: int  # steps taken when the chunk ended
    state: PyTree  # a whole run has it for its last chunk only, and None before
    metrics: PyTree  # means over the chunk
    per_step: PyTree  # the same metrics with a row per step; None in a whole run
    report: PyTree
    status: Status  # RUNNING in every chunk but the last
    timing: Timing


class Solution(NamedTuple):
    """The end of a whole run. Under `vmap`, every field gains a leading axis of members."""

    state: PyTree
    step: jax.Array  # steps taken
    status: jax.Array  # a `Status`
    bad_step: jax.Array  # number of the first non-finite step, or -1
    chunks: jax.Array  # chunks run; later rows of `metrics` and `report` hold NaN, or integer 0
    metrics: PyTree  # a row of means per chunk
    report: PyTree  # a row per chunk

"""One mode's side of a comparison: all that is measured inside its process."""

import math
import re
import resource
import sys
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import jax
from numpy.typing import NDArray

from hotloop.inputs import InputError
from hotloop.keys import to_numpy
from hotloop.launch.workload import Workload
from hotloop.loop import (
    Chunk,
    Loop,
    NonFiniteError,
    Timing,
    is_streamed,
    step_jaxpr,
    strongly_typed,
    wrap_static,
)
from hotloop.measure.flops import matmul_rate, matrix_flops
from hotloop.measure.watching import nvml
from hotloop.measure.watching.timeline import Timeline, Unavailable
from hotloop.measure.watching.tracer import Tracer, when_a_run_begins
from hotloop.tools.compare.host_fed import HostFedLoop

MODES = ("manual", "jit_host", "jit", "scan", "graph", "whole")


class Survey(NamedTuple):
    """What a comparison is planned from."""

    device: str
    steps: int
    every: int
    step_s: float  # fed from the host
    flops: float  # of a step's matrix products and convolutions; infinite if unknown
    dtype: str  # that most of them have
    matmul_flops_per_s: float
    streamed: bool = False


class Runner:
    def __init__(self, mode: str, work: Workload) -> None:
        if work.group:
            raise InputError("a comparison times one run: leave the sweep.* keys out")
        # In manual's short run, one report would weigh far more than it does in the others'.
        self._mode, self._work = mode, work.steps_only() if mode == "manual" else work
        self._loop = _loop_for(mode, self._work)

    def survey(self) -> Survey:
        work, checked = self._work.loaded(1), _loop_for("jit", self._work)
        assert isinstance(checked, Loop)
        # A run of no steps explains a bad step.
        list(checked.run(work.fresh_state(), work.data, work.key, steps=0, every=1))
        jaxpr = step_jaxpr(checked.program, strongly_typed(work.state), work.data, work.key)
        flops = matrix_flops(jaxpr)
        dtype = max(flops, key=flops.__getitem__, default="float32")

        work = self._work
        loop, steps = _loop_for("jit_host", work.steps_only()), 1
        _last(loop, work, steps, steps)
        while (timing := _last(loop, work, steps, steps).timing).run_s < 0.1 and steps < work.steps:
            steps = min(4 * steps, work.steps)
        device = jax.local_devices()[0].device_kind
        step_s, rate = timing.run_s / steps, matmul_rate(dtype)
        return Survey(
            device,
            work.steps,
            work.every,
            step_s,
            flops.total(),
            dtype,
            rate,
            is_streamed(work.data),
        )

    def lap(self, steps: int, every: int) -> Timing:
        return _last(self._loop, self._work, steps, every).timing

    def traced_lap(self, steps: int, every: int) -> Timeline:
        tracer = Tracer()
        with when_a_run_begins(tracer.start):
            try:
                run_s = self.lap(steps, every).run_s
            finally:
                tracer.stop()
        traced = tracer.timeline()  # which goes on while the last results are handed out
        return Timeline.of(traced.spans, min(traced.seconds, run_s))

    def nvml_utilization(self, steps: int, every: int) -> float:
        """In one long run with no stopping rule, as the device idles between short ones."""
        with closing(nvml.Nvml()) as monitor:
            work, began = replace(self._work, until=None), []
            loop = _loop_for(self._mode, work) if self._work.until else self._loop
            wanted_s = 2 * nvml.LAG_S
            try:
                with when_a_run_begins(lambda: began.append(time.perf_counter())):
                    while (run_s := _last(loop, work, steps, every).timing.run_s) < wanted_s:
                        steps = every * math.ceil(steps / every * 1.25 * wanted_s / run_s)
            except NonFiniteError as error:
                raise Unavailable("a run that is long enough for NVML diverges") from error
            return monitor.mean(since=began[-1] + nvml.LAG_S)

    def peak_bytes(self) -> int:
        return peak_bytes()

    def state_after(self, steps: int) -> list[NDArray[Any]]:
        work = self._work.steps_only()
        with jax.default_matmul_precision("highest"):  # a GPU's default, TF32, has three digits
            state = _last(_loop_for(self._mode, work), work, steps, steps).state
        return [to_numpy(leaf) for leaf in jax.tree.leaves(wrap_static(state))]


def peak_bytes() -> int:
    """Of the device's allocator, or of the whole process if the device is the CPU."""
    if statistics := jax.local_devices()[0].memory_stats():
        return statistics["peak_bytes_in_use"]
    if sys.platform == "linux":  # where ru_maxrss starts from the parent's peak
        return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) << 10
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def _loop_for(mode: str, work: Workload) -> Loop | HostFedLoop:
    if mode == "jit_host":
        return HostFedLoop(work)
    if mode == "whole":
        return work.loop(work.settings_for("scan", whole=True))
    return work.loop(work.settings_for(mode))


def _last(loop: Loop | HostFedLoop, work: Workload, steps: int, every: int) -> Chunk:
    for chunk in loop.run(work.fresh_state(), work.data, work.key, steps=steps, every=every):
        last = chunk
    return last

"""Plan a comparison, put each mode through it, and gather the record that compare.json holds."""

import math
import statistics
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from hotloop.launch.worker import Worker
from hotloop.loop import Timing
from hotloop.measure.watching.timeline import Timeline, Unavailable
from hotloop.tools.compare.host_fed import LEAST_POOL
from hotloop.tools.compare.runner import Runner, Survey
from hotloop.tools.recipe_options import loader

FORMAT = 1
MOST_STEPS = 10_000  # in a lap, whose trace must stay small enough to read
LONG_LAP = 10  # times the lap asked for: a longer chunk is shortened
LEAST_BLOCKS = 8
STRIP_STEPS, STRIP_BINS = 5, 600

Record = dict[str, Any]


def compare(
    recipe: Path,
    overrides: list[str],
    modes: Sequence[str],
    *,
    repeats: int,
    lap_s: float,
    say: Callable[[str], None],
) -> Record:
    """Whenever something is timed, only one process works."""
    with tempfile.TemporaryDirectory(prefix="hotloop-") as folder, ExitStack() as stack:

        def start(name: str, mode: str) -> Worker:
            load = loader(recipe, [*overrides, "compilation_cache=false"])
            make = partial(Runner, mode)
            worker = Worker(make, load, Path(folder, name), quiet=name != "survey")
            return stack.enter_context(closing(worker))

        say("loading the recipe, and sizing the run")
        scout = start("survey", "jit")
        scout.reply()
        survey: Survey = scout.call("survey")
        scout.close()
        modes = [mode for mode in modes if not (survey.streamed and mode == "whole")]
        workers = {mode: start(mode, mode) for mode in modes}
        for worker in workers.values():
            worker.reply()

        laps, first = _compile(workers, survey, lap_s, say)
        say(f"timing {repeats} interleaved repeats")
        rates: dict[str, list[float]] = {mode: [] for mode in modes}
        waits: dict[str, list[float]] = {mode: [] for mode in modes}
        taken = {}
        for repeat in range(repeats):
            for mode in reversed(modes) if repeat % 2 else modes:
                timing = workers[mode].call("lap", *laps[mode])
                rates[mode].append(timing.steps_per_s)
                waits[mode].append(timing.loader_wait_s / timing.run_s)
                taken[mode] = timing.steps
        peaks = {mode: workers[mode].call("peak_bytes") for mode in modes}

        say("measuring utilization, and comparing results")
        nvml = {mode: workers[mode].call("nvml_utilization", *laps[mode]) for mode in modes}
        traces = {mode: workers[mode].call("traced_lap", *laps[mode]) for mode in modes}
        agreement_steps = min(LEAST_POOL, max(taken.values()))
        for worker in workers.values():
            worker.ask("state_after", agreement_steps)
        states = {mode: worker.reply() for mode, worker in workers.items()}

    def row(mode: str) -> Record:
        rate, trace = statistics.median(rates[mode]), traces[mode]
        traced = isinstance(trace, Timeline)
        return {
            "loop": mode,
            "steps": taken[mode],
            "steps_per_s": rate,
            "repeats": rates[mode],
            "speedup": {
                base: statistics.median(np.divide(rates[mode], rates[base])) for base in modes
            },
            "loader_wait": statistics.median(waits[mode]),
            "busy": trace.busy if traced else None,
            "traced_steps_per_s": taken[mode] / trace.seconds if traced else None,
            "nvml": None if isinstance(nvml[mode], Unavailable) else nvml[mode],
            "compile_s": first[mode].compile_s,
            "compilations": first[mode].compilations,
            "break_even_steps": break_even(first[mode], rate, statistics.median(rates[modes[0]])),
            "peak_bytes": peaks[mode],
            "flops_per_s": survey.flops * rate if survey.flops < math.inf else None,
            "difference": max(difference(states[mode], other) for other in states.values()),
        }

    timelines = {mode: trace for mode, trace in traces.items() if isinstance(trace, Timeline)}
    strip_s = min([STRIP_STEPS * survey.step_s, *(each.seconds for each in timelines.values())])
    return {
        "format": FORMAT,
        "recipe": recipe.stem,
        "overrides": overrides,
        "device": survey.device,
        "jax": jax.__version__,
        "streamed": survey.streamed,
        "every": plan(survey, lap_s)[1],
        "recipe_every": survey.every,
        "agreement_steps": agreement_steps,
        "matmul": {"dtype": survey.dtype, "flops_per_s": survey.matmul_flops_per_s},
        "unavailable": _reasons(busy=traces, nvml=nvml),
        "rows": [row(mode) for mode in modes],
        "strip_s": strip_s,
        "strips": {mode: strip(timeline, strip_s) for mode, timeline in timelines.items()},
    }


def plan(survey: Survey, lap_s: float) -> tuple[int, int]:
    """A lap's (steps, every): whole chunks, of the recipe's own length where time allows."""
    fit = max(round(lap_s / survey.step_s), 1)
    every = min(survey.every, survey.steps, LONG_LAP * fit, MOST_STEPS)
    least = 1
    if survey.streamed:  # a lap's first block is read beforehand, so it needs many more
        every, least = max(min(every, LONG_LAP * fit // LEAST_BLOCKS), 1), LEAST_BLOCKS
    return max(min(fit, survey.steps, MOST_STEPS) // every, least) * every, every


def break_even(first: Timing, rate: float, base_rate: float) -> int | None:
    """The steps in which the time saved against the base adds up to the time spent compiling."""
    saved_s = 1 / base_rate - 1 / rate
    return math.ceil(first.compile_s / saved_s) if saved_s > 0 else None


def difference(left: Sequence[NDArray[Any]], right: Sequence[NDArray[Any]]) -> float:
    """The largest between two numbers of two states: absolute up to 1, and relative above."""
    largest = 0.0
    for pair in zip(left, right, strict=True):
        a, b = (x.astype(complex if np.iscomplexobj(x) else float) for x in pair)
        differ = (a != b) & ~(np.isnan(a) & np.isnan(b))
        with np.errstate(invalid="ignore"):
            gaps = abs(a - b)[differ] / np.maximum(np.maximum(abs(a), abs(b))[differ], 1)
        largest = max(largest, float(np.nan_to_num(gaps, nan=1).max(initial=0)))
    return largest


def strip(timeline: Timeline, seconds: float) -> list[float]:
    """Busy shares across a typical stretch: the one that is as busy as the whole trace."""
    edges = np.arange(max(timeline.seconds // seconds, 1) + 1) * seconds
    start = edges[abs(timeline.shares(edges) - timeline.busy).argmin()]
    return timeline.shares(np.linspace(start, start + seconds, STRIP_BINS + 1)).round(2).tolist()


def _compile(
    workers: Mapping[str, Worker], survey: Survey, lap_s: float, say: Callable[[str], None]
) -> tuple[dict[str, tuple[int, int]], dict[str, Timing]]:
    """Each mode's (steps, every) for a lap, and the timing of its first, which compiles."""
    laps = dict.fromkeys(workers, plan(survey, lap_s))
    first: dict[str, Timing] = {}
    for mode in sorted(workers, key="manual".__eq__):  # last, to stop where the others converged
        say(f"compiling {mode}")
        if mode == "manual":
            most = min(laps[mode][0], *(timing.steps for timing in first.values()))
            first[mode] = workers[mode].call("lap", 1, 1)
            steps = min(max(round(lap_s * first[mode].steps_per_s), 2), most)
            laps[mode] = steps, steps
        else:
            first[mode] = workers[mode].call("lap", *laps[mode])
    return laps, first


def _reasons(**figures: Mapping[str, Any]) -> dict[str, str]:
    return {
        name: str(found)
        for name, by_mode in figures.items()
        for found in by_mode.values()
        if isinstance(found, Unavailable)
    }

"""`diagnose`: what holds a step back, in plain words."""

import resource
import statistics
import textwrap
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from hotloop.loop import Loop, LoopError
from hotloop.loop.jaxprs import equations
from hotloop.loop.program import strongly_typed
from hotloop.loop.results import PyTree
from hotloop.measure.faults import Finding, find_faults
from hotloop.measure.gpu.cards import card_named
from hotloop.measure.gpu.compiler import Compiler, gpu_branches
from hotloop.measure.gpu.plan import MODES, Plan, plan_loop
from hotloop.measure.subject import Subject, step_inputs, types_of
from hotloop.measure.timing import race

WORTHWHILE_GAIN = 1.25
FRESH_PAGES = 1000  # a call that touches so many has had its scratch memory mapped anew
MOST_OPERATIONS_TIMED = 20_000
ROUND_S, ROUNDS = 0.05, 7
PLANNED_STEPS, LARGEST_METRIC = 100, 2**10


class Speed(NamedTuple):
    """Seconds a step, with compilation left out."""

    jit_s: float  # in a Python loop
    scan_s: float
    remaps_memory: bool = False

    @property
    def gain(self) -> float:
        return self.jit_s / self.scan_s

    @property
    def bound(self) -> Literal["dispatch", "allocation", "compute"]:
        if self.gain < WORTHWHILE_GAIN:
            return "compute"
        return "allocation" if self.remaps_memory else "dispatch"

    def __str__(self) -> str:
        hope = "Expect little or nothing from scan" if self.gain > 0.8 else "Scan would lose"
        verdict = {
            "dispatch": "Dispatch-bound: the device waits for Python between steps. Scan the "
            f"step, and expect about {self.gain:.1f} times the speed.",
            "allocation": "Allocation-bound: each call takes its scratch memory from the system "
            f"anew. A scan keeps it, so expect about {self.gain:.1f} times the speed. With glibc, "
            "MALLOC_ARENA_MAX=1 MALLOC_MMAP_MAX_=0 MALLOC_TRIM_THRESHOLD_=4000000000 does too.",
            "compute": f"Compute-bound: the time goes on the step's own work. {hope} "
            f"({self.gain:.2f} times the speed). Only a cheaper step will help.",
        }[self.bound]
        return (
            f"{verdict} A step takes {_duration(self.jit_s)} jitted in a Python loop, and "
            f"{_duration(self.scan_s)} scanned."
        )


@dataclass(frozen=True)
class Diagnosis:
    findings: list[Finding]  # empty for a healthy step
    speed: Speed | None  # None if a finding rules out running the step, or for a named GPU
    plan: Plan | None = None  # for a named GPU

    def __str__(self) -> str:
        paragraphs = (
            [] if self.plan else [str(self.speed or "Not timed: mend the following first.")]
        )
        paragraphs += [f"Warning: {f.problem}\nCure: {f.cure}" for f in self.findings]
        lines = "\n\n".join(paragraphs if self.findings else [*paragraphs, "No fault found."])
        style: dict[str, Any] = {"break_long_words": False, "break_on_hyphens": False}
        text = "\n".join(textwrap.fill(line, 100, **style) for line in lines.split("\n"))
        return f"{self.plan}\n\n{text}" if self.plan else text


def diagnose(
    step: Callable[..., Any],
    state: PyTree,
    batch: PyTree,
    key: jax.Array | None = None,
    *,
    later_batches: Iterable[PyTree] = (),
    gpu: str | None = None,
) -> Diagnosis:
    """Trace a step for faults, then time it in a Python loop and in a scan. Print the result.

    Args:
        step: `step(state, batch)` or `step(state, batch, key)`, jitted or not. It returns the new
            state, alone or in a tuple. It runs on copies, so your arrays are never donated.
        later_batches: more batches, such as an epoch's, to check for shapes that would recompile.
        gpu: a card, such as "h100". The step is then compiled for it and counted, and not run.
    """
    inputs = step_inputs(step, state, batch, key)
    compiler = None if gpu is None else Compiler(card_named(gpu))
    with gpu_branches() if compiler else nullcontext():
        try:
            subject = Subject.traced(step, state, inputs)
        except LoopError as error:
            problem = "The step cannot be compiled, so the device waits for Python inside it."
            return Diagnosis([Finding("not_jittable", problem, str(error))], None)
        findings = find_faults(subject, later_batches)
        repeatable = types_of(state) == types_of(subject.new_state)
        if compiler:
            return Diagnosis(findings, None, _plan(subject, compiler) if repeatable else None)

    # A callback would repeat its side effects, and a huge program would compile for minutes.
    timeable = (
        all(finding.kind != "callback" for finding in findings)
        and sum(1 for _ in equations(subject.jaxpr)) <= MOST_OPERATIONS_TIMED
        and repeatable
    )
    return Diagnosis(findings, _speed(subject) if timeable else None)


def _plan(subject: Subject, compiler: Compiler) -> Plan:
    def step(state: PyTree, batch: PyTree, key: jax.Array) -> tuple[PyTree, PyTree]:
        state, rest = subject.split(subject.step(state, *(batch, key)[: len(subject.inputs)]))
        return state, [x for x in jax.tree.leaves(rest) if jnp.size(x) <= LARGEST_METRIC]

    def sample(batches: PyTree, key: jax.Array, number: jax.Array) -> PyTree:
        """Two take turns, or XLA would move the work on an unchanging batch out of the loop."""
        return jax.tree.map(lambda pair: pair[number % 2], batches)

    batch, key = (*subject.inputs, jax.random.key(0))[:2]
    batches = jax.tree.map(lambda x: jnp.stack([x, x]), batch)
    loops = (Loop(step, sample, mode=mode) for mode in MODES)
    rows = [plan_loop(compiler, loop, subject.state, batches, key, PLANNED_STEPS) for loop in loops]
    return Plan(compiler.card, PLANNED_STEPS, rows)


def _speed(subject: Subject) -> Speed:
    def step(state: PyTree, *inputs: PyTree) -> tuple[PyTree, PyTree]:
        state, rest = subject.split(subject.step(state, *inputs))
        return strongly_typed(state), rest

    def scanned(state: PyTree, inputs: PyTree, steps: int) -> PyTree:
        def body(_: Any, carry: tuple[PyTree, PyTree]) -> tuple[PyTree, PyTree]:
            # Without the barrier, XLA would do the work on this unchanging batch only once.
            state, batch = lax.optimization_barrier((carry[0], inputs))
            return step(state, *batch)

        rest = jax.tree.map(jnp.zeros_like, subject.split(subject.returned)[1])
        return lax.fori_loop(0, steps, body, (state, rest))

    jitted = jax.jit(step, donate_argnames="state")
    scan = jax.jit(scanned, static_argnames="steps")
    start, on_device = strongly_typed(subject.state), jax.device_put(subject.inputs)
    state = jax.tree.map(jnp.copy, start)

    def python_loop(steps: int) -> PyTree:
        nonlocal state
        for _ in range(steps):
            state, _ = jitted(state, *subject.inputs)  # a NumPy batch is copied in each time
        return state

    step_s = min(race({"jit": lambda: python_loop(2)}, rounds=2)["jit"].rounds_s) / 2
    steps = max(round(ROUND_S / step_s), 4)
    rivals = {"jit": lambda: python_loop(steps), "scan": lambda: scan(start, on_device, steps)}
    times = race(rivals, ROUNDS if steps * step_s < 1 else 1)
    jit_s, scan_s = (statistics.median(times[name].rounds_s) / steps for name in rivals)

    before = _page_faults()
    jax.block_until_ready(python_loop(2))
    return Speed(jit_s, scan_s, remaps_memory=_page_faults() - before >= 2 * FRESH_PAGES)


def _duration(seconds: float) -> str:
    return f"{seconds * 1e6:.1f} µs" if seconds < 1e-3 else f"{seconds * 1e3:,.1f} ms"


def _page_faults() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt

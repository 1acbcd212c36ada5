"""`diagnose`: what holds a step back, in plain words."""

import textwrap
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp

from hotloop.loop import Impure, Loop, LoopError, OutOfMemory, PyTree, captured_arrays, equations
from hotloop.measure.diagnosis.broadcasts import stray_broadcasts
from hotloop.measure.diagnosis.copies import copied_arrays
from hotloop.measure.diagnosis.faults import Finding, find_faults
from hotloop.measure.diagnosis.graph import Graph
from hotloop.measure.diagnosis.inner_loops import InnerLoop, inner_loops
from hotloop.measure.diagnosis.randomness import reused_keys
from hotloop.measure.diagnosis.speed import Speed, measure_speed
from hotloop.measure.diagnosis.subject import Subject, step_inputs
from hotloop.measure.diagnosis.trial import faults_in_a_trial
from hotloop.measure.diagnosis.under_loop import refusal_by_loop
from hotloop.measure.diagnosis.updates import dropped_updates, missing_gradients
from hotloop.measure.gpu.cards import card_named
from hotloop.measure.gpu.compiler import Compiler, gpu_branches
from hotloop.measure.gpu.plan import MODES, Plan, plan_loop

MOST_OPERATIONS = 20_000  # more would compile for minutes
PLANNED_STEPS, LARGEST_METRIC = 100, 2**10
MOST_LOOPS_SHOWN = 5
MEND_FIRST = "mend that first"


@dataclass(frozen=True)
class Diagnosis:
    findings: list[Finding]  # empty for a healthy step; faults of the result come first
    speed: Speed | None  # None if the step cannot be run, or for a named GPU
    plan: Plan | None = None  # for a named GPU
    loops: list[InnerLoop] = field(default_factory=list)  # inside the step, as a GPU would get it
    on_gpu: list[Finding] = field(default_factory=list)  # no faults here, but they would be there
    why_no_speed: str = MEND_FIRST

    def __str__(self) -> str:
        lines = "\n\n".join(self._paragraphs()).split("\n")
        style: dict[str, Any] = {"break_long_words": False, "break_on_hyphens": False}
        text = "\n".join(
            textwrap.fill(line, 100, subsequent_indent="  " if line[:1] == "-" else "", **style)
            for line in lines
        )
        return f"{self.plan}\n\n{text}" if self.plan else text

    def _paragraphs(self) -> Iterator[str]:
        yield from (f"Warning: {f.problem}\nCure: {f.cure}" for f in self.findings)
        if not self.plan:
            yield str(self.speed or f"Not timed: {self.why_no_speed}.")
        if self.loops:
            title = "On a GPU, the host drives each inner loop. These are counts, not times:"
            yield "\n- ".join([title, *map(str, self.loops[:MOST_LOOPS_SHOWN])])
        yield from (f"For a GPU: {f.problem}\nCure: {f.cure}" for f in self.on_gpu)
        if not (self.findings or self.on_gpu):
            yield "No fault found."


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
            state, alone or in a tuple, or updates it in place. It runs on copies, so your arrays
            and objects stay as they are.
        state: a pytree, which may hold NNX objects or Equinox modules.
        later_batches: more batches, such as an epoch's, to check for shapes that would recompile.
        gpu: a card, such as "h100". The step is then compiled for it and counted, and not run.
    """
    inputs = step_inputs(step, batch, key)
    compiler = None if gpu is None else Compiler(card_named(gpu))
    with gpu_branches() if compiler else nullcontext():
        try:
            subject = Subject.of(step, state, inputs)
        except Impure as error:
            return Diagnosis([Finding("impure", error.problem, error.cure)], None)
        except LoopError as error:
            problem = "The step cannot be compiled, so the device waits for Python inside it."
            return Diagnosis([Finding("not_jittable", problem, str(error))], None)
        if refusals := list(refusal_by_loop(subject)):
            return Diagnosis(refusals, None)
        findings = find_faults(subject, later_batches)
        is_huge = sum(1 for _ in equations(subject.jaxpr)) > MOST_OPERATIONS
        why_not = _why_it_cannot_run(subject, findings, is_huge)
        findings = _faults_of_result(subject, can_run=not (compiler or why_not)) + findings
        if subject.repeatable and not is_huge:
            findings += copied_arrays(subject, compiler)
        loops, on_gpu = _loops_on_a_gpu(subject)
        if jax.default_backend() == "gpu":
            findings, on_gpu = findings + on_gpu, []
        if compiler:
            plan = _plan(subject, compiler) if subject.repeatable else None
            return Diagnosis(findings, None, plan, loops)

    kinds, speed = {finding.kind for finding in findings}, None
    if not why_not:
        try:
            speed = measure_speed(subject, recompiles="recompilation" in kinds)
        except OutOfMemory as error:
            why_not = str(error)
        except (RuntimeError, ValueError) as error:  # a check of its own, or a full device
            why_not = f"the step failed when repeated on this batch ({_last_words(error)})"
    return Diagnosis(findings, speed, None, loops, on_gpu, why_not)


def _why_it_cannot_run(subject: Subject, findings: list[Finding], is_huge: bool) -> str:
    # A callback would repeat its side effects.
    harmful = {"callback", "stacked_outputs", "long_loop"} & {each.kind for each in findings}
    if harmful or not subject.repeatable:
        return MEND_FIRST
    if is_huge:
        return f"a step of over {MOST_OPERATIONS:,} operations would take minutes to compile"
    if any(isinstance(x, jax.Ref) for x in captured_arrays(subject.jaxpr)):
        return "the step would change your jax.Ref"
    return ""


def _faults_of_result(subject: Subject, can_run: bool) -> list[Finding]:
    """Those that make a loop fast and wrong."""
    graph = Graph(subject)
    checks = stray_broadcasts, dropped_updates, missing_gradients, reused_keys
    findings = [finding for check in checks for finding in check(graph)]
    return findings + list(faults_in_a_trial(subject, graph) if can_run else ())


def _last_words(error: Exception) -> str:
    """An error in a callback comes with a traceback before it, and may have advice after it."""
    return str(error).strip().partition("\n\n")[0].rpartition("\n")[2][:300]


def _loops_on_a_gpu(subject: Subject) -> tuple[list[InnerLoop], list[Finding]]:
    """A step may ask for its backend, and loop only on a CPU."""
    loops, findings = inner_loops(subject.jaxpr)
    if loops and jax.default_backend() != "gpu":
        with gpu_branches(), suppress(Exception):  # its GPU code may need a real one
            return inner_loops(subject.again().jaxpr)
    return loops, findings


def _plan(subject: Subject, compiler: Compiler) -> Plan:
    def step(state: PyTree, batch: PyTree, key: jax.Array) -> tuple[PyTree, PyTree]:
        state, rest = subject.pure(state, *(batch, key)[: len(subject.inputs)])
        return state, [x for x in jax.tree.leaves(rest) if jnp.size(x) <= LARGEST_METRIC]

    def sample(batches: PyTree, key: jax.Array, number: jax.Array) -> PyTree:
        """Two take turns, or XLA would move the work on an unchanging batch out of the loop."""
        return jax.tree.map(lambda pair: pair[number % 2], batches)

    batch, key = (*subject.inputs, jax.random.key(0))[:2]
    batches = jax.tree.map(lambda x: jnp.stack([x, x]), batch)
    loops = (Loop(step, sample, mode=mode) for mode in MODES)
    rows = [plan_loop(compiler, loop, subject.state, batches, key, PLANNED_STEPS) for loop in loops]
    return Plan(compiler.card, PLANNED_STEPS, rows)

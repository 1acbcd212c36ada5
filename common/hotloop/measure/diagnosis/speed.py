"""Time a step in a Python loop and in a scan, and say what the times mean."""

import resource
from collections.abc import Callable
from functools import partial
from time import perf_counter
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp

from hotloop.loop import PyTree, require_memory, strongly_typed, total_bytes
from hotloop.measure.diagnosis import states
from hotloop.measure.diagnosis.faults import LARGE_STATE_BYTES
from hotloop.measure.diagnosis.subject import Subject

WORTHWHILE_GAIN = 1.25
COSTLY_WRAPPER = 1.5
FRESH_PAGES = 1000  # a call that touches so many has had its scratch memory mapped anew
ROUND_S, ROUNDS, PATIENCE_S = 0.05, 7, 5.0

Rival = Callable[[PyTree], PyTree]  # takes a round's steps from a state


class Speed(NamedTuple):
    """Seconds a step, with compilation left out."""

    jit_s: float  # in a Python loop, with the state donated
    scan_s: float
    remaps_memory: bool = False
    written_s: float | None = None  # through the user's own nnx.jit or filter_jit

    @property
    def gain(self) -> float:
        return self.jit_s / self.scan_s

    @property
    def bound(self) -> Literal["dispatch", "allocation", "compute"]:
        if self.gain < WORTHWHILE_GAIN:
            return "dispatch" if self._has_costly_wrapper else "compute"
        return "allocation" if self.remaps_memory else "dispatch"

    @property
    def _has_costly_wrapper(self) -> bool:
        return (self.written_s or 0) >= COSTLY_WRAPPER * max(self.jit_s, self.scan_s)

    def __str__(self) -> str:
        now_s = self.written_s if self.written_s and self._has_costly_wrapper else self.jit_s
        gain = now_s / self.scan_s
        hope = "Expect little or nothing from scan" if gain > 0.8 else "Scan would lose"
        verdict = {
            "dispatch": "Dispatch-bound: the device waits for Python between steps. Scan the "
            f"step, and expect about {gain:.1f} times the speed.",
            "allocation": "Allocation-bound: each call takes its scratch memory from the system "
            f"anew. A scan keeps it, so expect about {gain:.1f} times the speed. With glibc, "
            "MALLOC_ARENA_MAX=1 MALLOC_MMAP_MAX_=0 MALLOC_TRIM_THRESHOLD_=4000000000 does too.",
            "compute": f"Compute-bound: the time goes on the step's own work. {hope} "
            f"({gain:.2f} times the speed). Only a cheaper step will help.",
        }[self.bound]
        jit, scan = _duration(self.jit_s), _duration(self.scan_s)
        if self._has_costly_wrapper:
            return (
                f"{verdict} A step takes {_duration(now_s)} as written, with its objects taken "
                f"apart and rebuilt in every call; {jit} with their arrays donated to a plain "
                f"jax.jit; and {scan} scanned."
            )
        return (
            f"{verdict} With the state donated, a step takes {jit} jitted in a Python loop, and "
            f"{scan} scanned."
        )


def measure_speed(subject: Subject, recompiles: bool) -> Speed:
    """The rivals take the same steps from the same state, and update a copy of it in place."""
    require_memory(total_bytes(subject.state), "a copy of the state")

    def fresh() -> PyTree:
        return jax.block_until_ready(strongly_typed(jax.tree.map(jnp.array, subject.state)))

    on_device = jax.device_put(subject.inputs)
    jitted = jax.jit(subject.pure, donate_argnums=0)
    # A queue of calls can deadlock a CPU's virtual devices, which share one pool of threads.
    spread = any(len(x.devices()) > 1 for x in jax.tree.leaves((fresh(), on_device)))
    must_wait = spread and jax.default_backend() == "cpu"

    def settle(result: PyTree) -> PyTree:
        return jax.block_until_ready(result) if must_wait else result

    def python_loop(steps: int, state: PyTree) -> PyTree:
        for _ in range(steps):
            state, rest = settle(jitted(state, *subject.inputs))  # copies a NumPy batch in
        return state, rest

    def as_written(steps: int, state: PyTree) -> PyTree:
        objects = states.join(state, subject.static)
        for _ in range(steps):
            objects, rest = settle(subject.as_written(objects))
        return states.split(objects)[0], rest

    def step_s(rival: Rival, steps: int) -> float:
        return _seconds(rival, fresh()) / steps

    def steps_in_a_round(loop: Callable[[int, PyTree], PyTree]) -> int:
        def trial_s(steps: int) -> float:
            """The first of all compiles, and any may be held up."""
            return min(step_s(partial(loop, steps), steps) for _ in range(2))

        steps = 2
        while (seconds := trial_s(steps)) * steps < ROUND_S / 4:  # too short to go by
            steps *= 8
        return max(round(ROUND_S / seconds), 4)

    steps = steps_in_a_round(python_loop)
    scan = subject.scanned(steps).lower(fresh(), on_device).compile()
    rivals: list[tuple[Rival, int]] = [
        (partial(python_loop, steps), steps),
        (lambda state: scan(state, on_device), steps),
    ]
    if not recompiles and _can_run_as_written(subject):
        fewer = steps_in_a_round(as_written)
        rivals.append((partial(as_written, fewer), fewer))

    rounds: list[list[float]] = []
    began = perf_counter()
    while len(rounds) < 2 or (len(rounds) < ROUNDS and perf_counter() - began < PATIENCE_S):
        rounds.append([step_s(*rival) for rival in rivals])  # in turn, as a machine's speed drifts
    jit_s, scan_s, *written_s = map(min, zip(*rounds, strict=True))  # noise only ever adds

    state = fresh()
    before = _page_faults()
    jax.block_until_ready(python_loop(2, state))
    return Speed(jit_s, scan_s, _page_faults() - before >= 2 * FRESH_PAGES, *written_s)


def _can_run_as_written(subject: Subject) -> bool:
    """Not if it would use up the user's batch, or fill memory with states that it keeps."""
    state = subject.jaxpr.jaxpr.invars[: len(jax.tree.leaves(subject.state))]
    return (
        subject.has_objects
        and subject.jitted_call is not None
        and subject.donated <= set(map(id, state))
        and total_bytes(subject.state) < LARGE_STATE_BYTES
    )


def _seconds(rival: Rival, state: PyTree) -> float:
    began = perf_counter()
    result = jax.block_until_ready(rival(state))
    seconds = perf_counter() - began
    del result  # only now, as a large state takes long to free
    return seconds


def _duration(seconds: float) -> str:
    return f"{seconds * 1e6:.1f} µs" if seconds < 1e-3 else f"{seconds * 1e3:,.1f} ms"


def _page_faults() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt

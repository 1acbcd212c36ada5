"""The loops inside a step, and what a GPU's host must do for them. None of it is a time."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from hotloop.loop import nested_jaxprs, source_of
from hotloop.measure.diagnosis.faults import Finding
from hotloop.measure.diagnosis.work import is_jaxs_own, live, operations, work_of

MANY_TURNS = 10
LAUNCH_BYTES = 2**20  # a GPU moves this much in far less time than its host takes for a launch

CURE = (
    "Take several turns at once with unroll=, or all with unroll=True, which compiles for longer. "
    "Use jax.vmap if the turns are independent, and lax.associative_scan for a linear recurrence. "
    "Or have the loop captured in one CUDA graph, with Loop(mode='graph')."
)


class InnerLoop(NamedTuple):
    """The loops that one line makes, such as a scan and its gradient."""

    source: str  # "at FILE:LINE (`CODE`)"
    turns: int | None  # in a step; None if only the run can tell
    in_branch: bool = False  # so a step may skip it
    in_jax: bool = False  # in a function of JAX's own, such as jnp.searchsorted

    def __str__(self) -> str:
        what = f"A loop {'in a function of JAX, called ' if self.in_jax else ''}{self.source}"
        if self.turns is None:
            return (
                f"{what} has no fixed length. For each turn, the host launches kernels and then "
                "waits for the device to say whether to go on."
            )
        when = "in a step that takes its branch" if self.in_branch else "a step"
        return f"{what} has {self.turns:,} turns, so at least {self.turns:,} launches {when}."


def inner_loops(closed_jaxpr: Any) -> tuple[list[InnerLoop], list[Finding]]:
    """The loops, and a finding if a GPU would spend the step waiting for their launches."""
    jaxpr = live(closed_jaxpr)
    turns: Counter[InnerLoop] = Counter()
    for loop in _loops(jaxpr):
        turns[loop._replace(turns=loop.turns and 1)] += loop.turns or 0
    loops = [loop._replace(turns=count or None) for loop, count in turns.most_common()]

    curable = [loop for loop in loops if loop.turns and not (loop.in_branch or loop.in_jax)]
    count = sum(loop.turns or 0 for loop in curable)
    work = sum(work_of(eqn) * times for eqn, times in operations(jaxpr))
    if count < MANY_TURNS or work > count * LAUNCH_BYTES:
        return loops, []
    problem = (
        f"The step's inner loops take {count:,} turns, the longest {curable[0].source}. Each turn "
        "has so little work that a GPU would mostly wait for the host to launch the next."
    )
    return loops, [Finding("inner_loop", problem, CURE)]


def _loops(
    jaxpr: Any, times: int = 1, in_branch: bool = False, caller: Any = None
) -> Iterator[InnerLoop]:
    """`caller` is the call into JAX's own code, whose trace may be from another line's call."""
    for eqn in jaxpr.eqns:
        name, length = eqn.primitive.name, eqn.params.get("length", 1)
        turns = length // (eqn.params["unroll"] or length or 1) if name == "scan" else 0
        if name == "while" or turns > 1:
            yield InnerLoop(
                source_of(caller or eqn), times * turns or None, in_branch, bool(caller)
            )
        for inner in nested_jaxprs(eqn) if length else []:
            call = caller or (eqn if is_jaxs_own(eqn) else None)
            yield from _loops(inner, times * length, in_branch or name == "cond", call)

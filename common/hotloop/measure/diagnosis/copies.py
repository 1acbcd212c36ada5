"""Large arrays that a step changes in a few places, but that XLA copies whole to do so."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax

from hotloop.loop import equations, named_leaves, nested_jaxprs, source_of, strongly_typed
from hotloop.measure.diagnosis.faults import Finding, mib
from hotloop.measure.diagnosis.hlo import count_copies
from hotloop.measure.diagnosis.subject import Subject
from hotloop.measure.diagnosis.work import (
    bytes_of,
    bytes_touched,
    is_jaxs_own,
    is_write,
    live,
    operations,
    work_of,
)
from hotloop.measure.differences import type_name
from hotloop.measure.gpu.compiler import Compiler

SMALLEST_BYTES = 2**18  # a smaller copy takes no longer than a call
STEPS = 100
# These only rearrange, so they are part of the copying and not of the step's own work.
_MOVES = {"slice", "dynamic_slice", "concatenate", "select_n", "copy"}
_MOVES |= {"reshape", "squeeze", "broadcast_in_dim"}

_READ = (
    "XLA updates an array in place only if nothing else needs the old one. Read from the updated "
    "array; to have an entry's old value, read it at the end of the step before and carry it in "
    "the state. Make several writes one, with an array of indices."
)
_SHIFT = "Leave the rows where they are, and write at an index that wraps around: .at[i % n].set."
_BRANCH = (
    "Keep the array out of lax.cond and lax.switch: let the branches choose the index and the "
    "row, and write once after them."
)


class _Copied(NamedTuple):
    bytes_per_step: int
    name: str
    writes: list[Any]


def copied_arrays(subject: Subject, compiler: Compiler | None) -> Iterator[Finding]:
    """Only where the copies outweigh all else. Most programs have some, which cost little."""
    jaxpr = live(subject.jaxpr)
    own = [(eqn, n) for eqn, n in operations(jaxpr) if eqn.primitive.name not in _MOVES]
    least = max([SMALLEST_BYTES, *(2 * bytes_touched(eqn) for eqn, _ in own)])
    if not any(bytes_of(eqn.outvars[0]) >= least for eqn in _writes(jaxpr)):
        return

    copied = sorted(_copied(subject, compiler, least), key=lambda each: -each.bytes_per_step)
    total = sum(each.bytes_per_step for each in copied)
    if total > sum(work_of(eqn) * times for eqn, times in own):
        names = ", ".join(each.name for each in copied[:3])
        more = f" and {len(copied) - 3} more" if len(copied) > 3 else ""
        places = list(dict.fromkeys(source_of(eqn) for each in copied for eqn in each.writes))
        yield Finding(
            "copied_array",
            f"The compiled step copies the whole of {names}{more}, even in a scan that donates "
            f"it: {mib(total)} of copies a step, which outweighs all its other work. It is "
            f"written {' and '.join(places[:3])}.",
            _cure(jaxpr, copied[0].writes),
        )


def _copied(subject: Subject, compiler: Compiler | None, least_bytes: int) -> Iterator[_Copied]:
    names = dict(enumerate(named_leaves("state", subject.state)))
    for (argument, size), count in count_copies(_compiled(subject, compiler)).items():
        if argument in names and count >= STEPS:
            name = names[argument]
        elif argument is None and count > 2 * STEPS:  # a copy or two may only start it off
            name = "an inner loop's array"
        else:
            continue
        writes = [
            eqn
            for eqn in _writes(live(subject.jaxpr, only=argument))
            if eqn.outvars[0].aval.size == size and bytes_of(eqn.outvars[0]) >= least_bytes
        ]
        if writes:
            array = writes[-1].outvars[0]
            title = f"{name} ({type_name(array.aval)})"
            yield _Copied(count // STEPS * bytes_of(array), title, writes)


def _writes(jaxpr: Any) -> Iterator[Any]:
    for eqn in jaxpr.eqns:
        if is_write(eqn) or eqn.primitive.name == "concatenate":
            yield eqn
        for write in (each for inner in nested_jaxprs(eqn) for each in _writes(inner)):
            # JAX keeps one trace of a function such as jnp.roll, whichever line calls it.
            yield write.replace(source_info=eqn.source_info) if is_jaxs_own(eqn) else write


def _compiled(subject: Subject, compiler: Compiler | None) -> str:
    arguments = jax.eval_shape(strongly_typed, subject.state), subject.inputs
    if compiler:
        return compiler.compile(subject.scanned(STEPS).trace(*compiler.place(arguments))).hlo
    return subject.scanned(STEPS).lower(*arguments).compile().as_text()


def _cure(jaxpr: Any, writes: list[Any]) -> str:
    branches = (eqn for eqn in equations(jaxpr) if eqn.primitive.name == "cond")
    in_branch = any(v.aval == writes[0].outvars[0].aval for eqn in branches for v in eqn.outvars)
    cure = _READ if all(map(is_write, writes)) else _SHIFT
    return f"{_BRANCH} {cure}" if in_branch else cure

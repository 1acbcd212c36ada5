"""Make a state ready for a loop: what it may hold, what becomes an array, and its donation."""

import enum
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .checking.traces import trace_step
from .errors import LoopError
from .program import Program
from .results import PyTree
from .static import (
    is_array,
    is_hijax,
    is_module,
    is_number,
    static_leaves,
    strongly_typed,
    unwrap_static,
    with_numbers_as_arrays,
    wrap_static,
)
from .ties import Path, folded, lost_tie, ties_in


def check_state(state: PyTree) -> None:
    """Of a state as the user gave it."""
    for path, node in jax.tree.leaves_with_path(state, is_leaf=is_module):
        if not any(test(node) for test in (is_array, is_number, is_module, is_hijax, _is_constant)):
            raise LoopError(
                f"state{jax.tree_util.keystr(path)} is a {type(node).__name__}, which JAX cannot "
                "look into. Keep the state in tuples, dicts, modules or other pytrees, such as a "
                "class under jax.tree_util.register_dataclass, and close over anything else."
            )


def as_carried(program: Program, state: PyTree, data: PyTree, key: jax.Array) -> PyTree:
    """The state in the form that this program's step will return it in."""
    state = _with_lasting_ties(program, strongly_typed(state), data, key)
    return _with_counters_as_arrays(program, state, data, key)


def _with_lasting_ties(program: Program, state: PyTree, data: PyTree, key: jax.Array) -> PyTree:
    """After `average = params`, two places begin alike, and a step gives each its own values."""
    while shared := ties_in(state):
        stepped = trace_step(program, state, data, key)
        kept = ties_in(stepped.out_info[0])
        if program.review and kept == shared:
            report = jax.eval_shape(program.report, state, data)
            kept = ties_in(jax.eval_shape(program.review, state, report))
            for place in shared.keys() - kept.keys():
                if not _hands_on(stepped.jaxpr.jaxpr, state, shared[place]):
                    raise lost_tie("review", place, shared[place])
        if kept == shared:
            break
        state = wrap_static(folded(unwrap_static(state), kept))
    return state


def _hands_on(step: Any, state: PyTree, place: Path) -> bool:
    """Whether this jaxpr returns that part of the state as it got it."""
    leaves = zip(jax.tree.leaves_with_path(state), step.invars, step.outvars, strict=False)
    return all(old is new for (path, _), old, new in leaves if path[: len(place)] == place)


def _with_counters_as_arrays(
    program: Program, state: PyTree, data: PyTree, key: jax.Array
) -> PyTree:
    """A Python number in an Equinox module is a constant, unless the step or review changes it."""
    while numbers := {path: x for path, x in static_leaves(state).items() if is_number(x.value)}:
        try:
            successors = [trace_step(program, state, data, key).out_info[0]]
            if program.review:
                report = jax.eval_shape(program.report, state, data)
                successors.append(jax.eval_shape(program.review, state, report))
        except AttributeError as error:
            if type(error.obj) not in (bool, int, float, complex):
                raise
            changed = {path for path, x in numbers.items() if x.value is error.obj}  # x.astype
            if not changed:
                raise
        else:
            changed = {
                path
                for after in map(static_leaves, successors)
                for path in numbers
                if after.get(path) != numbers[path]
            }
        if not changed:
            break
        state = strongly_typed(with_numbers_as_arrays(state, changed))
    return state


def _is_constant(leaf: Any) -> bool:
    """An object with arrays in it would be left behind: its updates would never be seen."""
    if callable(leaf):
        return not any(map(is_array, jax.tree.leaves(list(getattr(leaf, "__dict__", {}).values()))))
    return isinstance(leaf, str | bytes | enum.Enum | np.dtype)


def with_own_buffers(state: PyTree, others: PyTree) -> PyTree:
    """Copy each array that shares its memory with an earlier one, or with one of `others`."""
    taken = {_address(x) for x in jax.tree.leaves(others) if isinstance(x, jax.Array)}

    def own(x: jax.Array) -> jax.Array:
        if (address := _address(x)) in taken:
            return jnp.copy(x)
        taken.add(address)
        return x

    return jax.tree.map(own, state)


def is_donated(state: PyTree) -> bool:
    values = (x for x in jax.tree.leaves(state) if not isinstance(x, jax.core.Tracer))
    return any(isinstance(x, jax.Array) and x.is_deleted() for x in values)


def _address(x: jax.Array) -> int:
    return x.addressable_data(0).unsafe_buffer_pointer()

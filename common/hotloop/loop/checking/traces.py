"""Trace the user's functions before running them, and explain what would go wrong.

The same checks run in every mode, so a step that works op by op also works scanned.
"""

import warnings
from typing import Any

import jax
import numpy as np

from ..data.batches import streamed_batches
from ..errors import LoopError, blamed_line
from ..jaxprs import captured_arrays, total_bytes
from ..program import Program
from ..results import PyTree
from ..static import Static, is_array, is_number, wrap_static
from .purity import Call, leaked, require_no_written_ref

MAX_STACKED_BYTES = 2**30
CAPTURED_WARNING_BYTES = 2**20

_FAULTS: dict[type[Exception], tuple[str, str]] = {
    jax.errors.TracerBoolConversionError: (
        "branches on a traced value",
        "Use jnp.where or lax.cond for an `if`, lax.while_loop for a `while`, and & | ~ for "
        "`and`, `or` and `not`. To end the run on a condition, pass until= to the Loop.",
    ),
    jax.errors.NonConcreteBooleanIndexError: (
        "selects rows with a traced mask",
        "Shapes cannot depend on values: keep every row, and use jnp.where(mask, x, 0).",
    ),
    jax.errors.TracerArrayConversionError: (
        "hands a traced value to NumPy",
        "Use jax.numpy there, and pass the arrays that it indexes as data.",
    ),
    jax.errors.TracerIntegerConversionError: (
        "uses a traced value as a Python integer",
        "Index a JAX array rather than a list, and use lax.fori_loop rather than range.",
    ),
    jax.errors.ConcretizationTypeError: (
        "needs a Python number from a traced value",
        "Return it among the metrics and read it between chunks; keep shapes constant.",
    ),
}


def require_arrays(name: str, tree: PyTree) -> None:
    for place, leaf in named_leaves(name, tree).items():
        if not (is_array(leaf) or is_number(leaf)):
            raise LoopError(
                f"{place} is a {type(leaf).__name__}, but {name} may hold only numbers and their "
                "arrays, in tuples, lists, dicts or other pytrees. Close over anything else."
            )


def check_program(
    program: Program, state: PyTree, data: PyTree, key: jax.Array, *, rows: int, chunks: int
) -> dict[str, Call]:
    """Check a program that will stack `rows` steps' metrics, and keep `chunks` chunks' summaries.

    Its functions are jitted, so JAX keeps these traces and compilation does not repeat them.
    """
    calls = {}

    def traced(name: str, *args: PyTree) -> Any:
        result = trace(name, getattr(program, name), *args)
        _warn_of_constants(name, result.jaxpr)
        require_no_written_ref(name, result.jaxpr)
        calls[name] = Call(args, result.jaxpr)
        return result

    if program.sample:
        _warn_of_constant_batch(traced("sample", data, key, np.int32(0)).jaxpr.jaxpr)

    new_state, metrics = traced("step", state, _batch_type(program, data, key), key).out_info
    _require_same_types("step", state, new_state)

    report = traced("report", state, data).out_info
    if program.review:
        _require_same_types("review", state, traced("review", state, report).out_info)
    verdict = traced("until", state, report).out_info
    if getattr(verdict, "shape", None) != () or verdict.dtype != bool:
        raise LoopError("until must return one boolean. Reduce an array with .all() or .any().")

    _require_room("metrics", metrics, rows, "steps of a chunk", "Lower `every`")
    _require_room("history", (metrics, report), chunks, "chunks of the run", "Raise `every`")
    return calls


def has_control_flow(program: Program, state: PyTree, data: PyTree, key: jax.Array) -> bool:
    """Whether the step calls lax.cond, lax.scan or lax.while_loop outside a jit of its own."""
    jaxpr = step_jaxpr(program, state, data, key)
    return any(eqn.primitive.name in ("cond", "scan", "while") for eqn in jaxpr.eqns)


def step_jaxpr(program: Program, state: PyTree, data: PyTree, key: jax.Array) -> Any:
    return trace_step(program, wrap_static(state), data, key).jaxpr


def trace_step(program: Program, state: PyTree, data: PyTree, key: jax.Array) -> Any:
    return trace("step", program.step, state, _batch_type(program, data, key), key)


def trace(name: str, jitted: Any, *args: PyTree) -> Any:
    """`jitted.trace(*args)`, with errors that name the line and the cure."""
    try:
        return jitted.trace(*args)
    except tuple(_FAULTS) as error:
        fault, cure = next(text for kind, text in _FAULTS.items() if isinstance(error, kind))
        raise LoopError(f"{name} {fault} {blamed_line(error)}. {cure}") from error
    except jax.errors.UnexpectedTracerError as error:
        raise leaked(name, error) from None
    except TypeError as error:
        if "not a valid JAX type" not in str(error) or "returned a value" not in str(error):
            raise
        raise LoopError(f"{name} returns something other than arrays: {error}") from error


def _batch_type(program: Program, data: PyTree, key: jax.Array) -> PyTree:
    if program.sample:
        return trace("sample", program.sample, data, key, np.int32(0)).out_info
    return jax.eval_shape(streamed_batches, data, np.int32(0))


def _warn_of_constants(name: str, jaxpr: Any) -> None:
    if (size := total_bytes(captured_arrays(jaxpr))) > CAPTURED_WARNING_BYTES:
        warnings.warn(
            f"{name} closes over {size / 2**20:,.1f} MiB of arrays, which become constants of the "
            "compiled program and slow its compilation. Pass them as data.",
            stacklevel=1,
        )


def _warn_of_constant_batch(jaxpr: Any) -> None:
    used = {id(var) for eqn in jaxpr.eqns for var in eqn.invars} | set(map(id, jaxpr.outvars))
    key, number = jaxpr.invars[-2:]
    if id(key) in used and id(number) not in used:
        warnings.warn(
            "sample uses its key but not the step number, so every batch will be the same. "
            "Its key is fixed for the run: draw with jax.random.fold_in(key, step_number).",
            stacklevel=1,
        )


def _require_same_types(name: str, state: PyTree, returned: PyTree) -> None:
    before, after = named_leaves("state", state), named_leaves("state", returned)
    old_tree: object = jax.tree.structure(state)
    if old_tree != (new_tree := jax.tree.structure(returned)):
        _require_same_constants(name, state, returned)
        changes = [f"{place} appears" for place in after if place not in before]
        changes += [f"{place} disappears" for place in before if place not in after]
        change = ", ".join(changes[:4]) or f"{old_tree} becomes {new_tree}"
        raise LoopError(
            f"{name} changes the structure of the state: {change}. Give every slot an array from "
            "the start (zeros, not None), and return whatever is only reported as metrics."
        )
    for place, old in before.items():
        new = after[place]
        if old.shape != new.shape:
            raise LoopError(
                f"{name} changes the shape of {place} from {old.shape} to {new.shape}. Start it at "
                "its final shape and update it with .at[].set(), or remove a stray broadcast."
            )
        if old.dtype != new.dtype:
            raise LoopError(
                f"{name} changes the dtype of {place} from {old.dtype} to {new.dtype}. Start it as "
                f"{new.dtype}, or cast the new value back with .astype('{old.dtype}')."
            )


def _require_same_constants(name: str, state: PyTree, returned: PyTree) -> None:
    after = _fixed_values(returned)
    for place, old in _fixed_values(state).items():
        if (new := after.get(place, old)) != old:
            raise LoopError(
                f"{name} changes state{place} from {old.value!r} to {new.value!r}, but only arrays "
                "can change in a loop. Set it before the run, or keep it in an array."
            )


def _fixed_values(state: PyTree) -> dict[str, Static]:
    """By place: static leaves, and settings of the nodes, such as NNX's `deterministic`."""
    found = {}

    def visit(path: Any, node: Any) -> bool:
        place = jax.tree_util.keystr(path)
        if isinstance(node, Static):
            found[place] = node
        elif not is_array(node):
            for name, value in getattr(node, "__dict__", {}).items():
                if value is None or isinstance(value, int | float | str):
                    found[f"{place}.{name}"] = Static(value)
        return False

    jax.tree.leaves_with_path(state, visit, is_leaf_takes_path=True)
    return found


def _require_room(name: str, row: PyTree, rows: int, unit: str, cure: str) -> None:
    if (size := rows * total_bytes(row)) > MAX_STACKED_BYTES:
        raise LoopError(
            f"The {name} of the {rows:,} {unit} would take {size / 2**30:,.1f} GiB; the limit is "
            f"{MAX_STACKED_BYTES / 2**30:g}. {cure}, or keep large arrays in the state."
        )


def named_leaves(name: str, tree: PyTree) -> dict[str, Any]:
    return {name + jax.tree_util.keystr(path): x for path, x in jax.tree.leaves_with_path(tree)}

"""Find out where a step made a NaN or an infinity, by taking it again op by op."""

import re
from collections.abc import Callable
from itertools import compress
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..drivers import Inputs
from ..errors import NonFiniteError, blamed_line
from ..finite import metric_name, watched_arrays
from ..program import Program
from ..results import Chunk, PyTree
from ..static import unwrap_static

_UNNAMED = "The metric"
_ADVICE = "Try a lower learning rate, and check the data and any log, root or division."


def first_bad_step(
    program: Program, state: PyTree, inputs: Inputs, start: int, last: int, chunk: Chunk
) -> tuple[PyTree, int]:
    """The state before it, and its number. A chunk checks its state only at its end."""
    watched = program.are_finite(state)
    if _failed_metrics(program, {}, chunk):
        watched = jnp.zeros_like(watched)

    @jax.jit
    def until_spoiled(state: PyTree, data: PyTree, keys: jax.Array) -> PyTree:
        def attempt(carry: tuple[PyTree, jax.Array, jax.Array]) -> PyTree:
            state, number, _ = carry
            new, _ = program.take_step(state, data, keys, number)
            bad = jnp.any(watched & ~program.are_finite(new))
            return jax.lax.cond(bad, lambda: (state, number, bad), lambda: (new, number + 1, bad))

        first = state, jnp.int32(start), jnp.bool(False)
        return jax.lax.while_loop(lambda carry: ~carry[2] & (carry[1] < last), attempt, first)

    if start == last:
        return state, last
    state, number, _ = until_spoiled(state, inputs.data, jax.random.split(inputs.key))
    return state, int(number)


def explain_non_finite(
    program: Program, state: PyTree, inputs: Inputs, step: int, chunk: Chunk
) -> NonFiniteError:
    """The error for step number `step` of `chunk`. `state` is what that step started from."""
    keys = jax.random.split(inputs.key)

    def replay() -> PyTree:
        return program.take_step(state, inputs.data, keys, np.int32(step))

    after, metrics = replay()
    sound = set(watched_arrays(state, ())) - set(_failed_arrays(program, state))
    arrays = [name for name in _failed_arrays(program, after) if name in sound]
    failed = _failed_metrics(program, metrics, chunk)
    if not (failed or arrays):  # the review did it
        arrays = [name for name in _failed_arrays(program, chunk.state) if name in sound]
    message = f"{_some(failed or arrays)} is not finite at step {step}."
    if where := first_non_finite(replay):
        message += f" Replayed op by op, its first {where}."
        if where.startswith("NaN") and program.may_be_nan:
            message += " That may be one which may_be_nan allows."
    # A NaN that has reached the state is no harmless gap in a metric.
    harmless = not any(_is_nan(x).any() for x in jax.tree.leaves(after))
    advice = _ADVICE + (_how_to_allow(program, chunk) if harmless else "")
    if not failed:
        advice += f" If that is meant, give the Loop may_be_nan={arrays[:3]}."
    return NonFiniteError(f"{message} {advice}", step, unwrap_static(state))


def first_non_finite(run: Callable[[], object]) -> str:
    """Such as "NaN appears in log at FILE:LINE", or nothing."""
    # NaN first: infinities are often harmless, as in a mask or a running minimum.
    for what, trap in (("NaN", jax.debug_nans), ("infinity", jax.debug_infs)):
        try:
            with trap(True):
                run()
        except FloatingPointError as error:
            operation = re.search(r"encountered in ([\w()]+)", str(error))
            source = f"in {operation[1]} " if operation else ""
            return f"{what} appears {source}{blamed_line(error)}"
    return ""


def name_non_finite(program: Program, step: int, chunk: Chunk) -> NonFiniteError:
    """The error where the state to replay from was donated."""
    what = _some(_failed_metrics(program, {}, chunk) or ["The state"])
    replay = "Without donation, the step would be replayed to find the line."
    advice = _ADVICE + _how_to_allow(program, chunk)
    return NonFiniteError(f"{what} is not finite at step {step}. {replay} {advice}", step, None)


def _failed_metrics(program: Program, metrics: PyTree, chunk: Chunk) -> list[str]:
    metrics, means, report = map(
        program.without_declared_nan, (metrics, chunk.metrics, chunk.report)
    )
    return _names(metrics, _not_finite) or _names(means, _not_finite) or _names(report, np.isnan)


def _failed_arrays(program: Program, state: PyTree) -> list[str]:
    names = watched_arrays(state, program.may_be_nan)
    return list(compress(names, ~np.asarray(program.are_finite(state))))


def _some(names: list[str]) -> str:
    more = f" (with {len(names) - 3:,} more)" if len(names) > 3 else ""
    return (", ".join(names[:3]) or "A value") + more


def _how_to_allow(program: Program, chunk: Chunk) -> str:
    means, report = map(program.without_declared_nan, (chunk.metrics, chunk.report))
    names = _names(means, np.isnan) + _names(report, np.isnan)
    if not names or _UNNAMED in names:
        return ""
    return f" If NaN only means that there is no value, give the Loop may_be_nan={names}."


def _is_nan(values: jax.Array) -> Any:
    return jnp.isnan(values) if jnp.issubdtype(values.dtype, jnp.inexact) else np.False_


def _not_finite(values: Any) -> Any:
    return ~np.isfinite(values)


def _names(metrics: PyTree, is_bad: Callable[[Any], Any]) -> list[str]:
    return [
        metric_name(path) or _UNNAMED
        for path, value in jax.tree.leaves_with_path(metrics)
        if is_bad(value).any()
    ]

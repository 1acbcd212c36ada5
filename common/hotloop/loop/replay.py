"""Find out where a step made a NaN or an infinity, by taking it again op by op."""

import re
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .drivers import Inputs
from .errors import NonFiniteError, blamed_line
from .program import Program, metric_name
from .results import Chunk, PyTree
from .static import unwrap_static

_UNNAMED = "The metric"
_ADVICE = "Try a lower learning rate, and check the data and any log, root or division."


def explain_non_finite(
    program: Program, state: PyTree, inputs: Inputs, step: int, chunk: Chunk
) -> NonFiniteError:
    """The error for step number `step` of `chunk`. `state` is what that step started from."""
    keys = jax.random.split(inputs.key)

    def replay() -> PyTree:
        return program.take_step(state, inputs.data, keys, np.int32(step))

    after, metrics = replay()
    message = _what_failed(program, metrics, step, chunk)
    # NaN first: infinities are often harmless, as in a mask or a running minimum.
    for what, trap in (("NaN", jax.debug_nans), ("infinity", jax.debug_infs)):
        try:
            with trap(True):
                replay()
        except FloatingPointError as error:
            operation = re.search(r"encountered in ([\w()]+)", str(error))
            source = f"in {operation[1]} " if operation else ""
            message += f" Replayed op by op, its first {what} appears {source}{blamed_line(error)}."
            if what == "NaN" and program.may_be_nan:
                message += " That may be one which may_be_nan allows."
            break
    # A NaN that has reached the state is no harmless gap in a metric.
    harmless = not any(_is_nan(x).any() for x in jax.tree.leaves(after))
    advice = _ADVICE + (_how_to_allow(program, chunk) if harmless else "")
    return NonFiniteError(f"{message} {advice}", step, unwrap_static(state))


def name_non_finite(program: Program, step: int, chunk: Chunk) -> NonFiniteError:
    """The error where the state to replay from was donated."""
    replay = "Without donation, the step would be replayed to find the line."
    advice = _ADVICE + _how_to_allow(program, chunk)
    return NonFiniteError(f"{_what_failed(program, {}, step, chunk)} {replay} {advice}", step, None)


def _what_failed(program: Program, metrics: PyTree, step: int, chunk: Chunk) -> str:
    metrics, means, report = map(
        program.without_declared_nan, (metrics, chunk.metrics, chunk.report)
    )
    names = _names(metrics, _not_finite) or _names(means, _not_finite) or _names(report, np.isnan)
    return f"{', '.join(names) or 'A metric'} is not finite at step {step}."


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

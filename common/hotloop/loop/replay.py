"""Find out where a step made a NaN or an infinity, by taking it again op by op."""

import re
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from .drivers import Inputs
from .errors import NonFiniteError, blamed_line
from .program import Program
from .results import Chunk, PyTree

_ADVICE = "Try a lower learning rate, and check the data and any log, root or division."


def explain_non_finite(
    program: Program, state: PyTree, inputs: Inputs, step: int, chunk: Chunk
) -> NonFiniteError:
    """The error for step number `step` of `chunk`. `state` is what that step started from."""
    keys = jax.random.split(inputs.key)

    def replay() -> PyTree:
        return program.take_step(state, inputs.data, keys, np.int32(step))[1]

    message = _what_failed(replay(), step, chunk)
    # NaN first: infinities are often harmless, as in a mask or a running minimum.
    for what, trap in (("NaN", jax.debug_nans), ("infinity", jax.debug_infs)):
        try:
            with trap(True):
                replay()
        except FloatingPointError as error:
            operation = re.search(r"encountered in ([\w()]+)", str(error))
            source = f"in {operation[1]} " if operation else ""
            message += f" Replayed op by op, its first {what} appears {source}{blamed_line(error)}."
            break
    return NonFiniteError(f"{message} {_ADVICE}", step, state)


def name_non_finite(step: int, chunk: Chunk) -> NonFiniteError:
    """The error where the state to replay from was donated."""
    replay = "Without donation, the step would be replayed to find the line."
    return NonFiniteError(f"{_what_failed({}, step, chunk)} {replay} {_ADVICE}", step, None)


def _what_failed(metrics: PyTree, step: int, chunk: Chunk) -> str:
    names = (
        _names(metrics, _not_finite)
        or _names(chunk.metrics, _not_finite)
        or _names(chunk.report, np.isnan)
    )
    return f"{', '.join(names) or 'A metric'} is not finite at step {step}."


def _not_finite(values: Any) -> Any:
    return ~np.isfinite(values)


def _names(metrics: PyTree, is_bad: Callable[[Any], Any]) -> list[str]:
    return [
        jax.tree_util.keystr(path, simple=True, separator=".") or "The metric"
        for path, value in jax.tree.leaves_with_path(metrics)
        if is_bad(value).any()
    ]

"""One piece of mathematics, for NumPy and for JAX.

A saved flow answers NumPy arrays in NumPy: in float64, and with nothing to compile.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
from jax import lax
from numpy.typing import NDArray

Array = Any  # of NumPy or of JAX
Floats = NDArray[np.floating[Any]]
Integers = NDArray[np.intp]
Mask = NDArray[np.bool]
T = TypeVar("T")


def namespace(x: Array) -> Any:
    return jnp if isinstance(x, jax.Array) else np


def special(x: Array) -> Any:
    return jax.scipy.special if isinstance(x, jax.Array) else scipy.special


def log_sum_exp(x: Array) -> Array:
    """Over the first axis. SciPy's own would take most of the time of a call for one point."""
    if isinstance(x, jax.Array):
        return jax.nn.logsumexp(x, 0)
    with np.errstate(invalid="ignore", divide="ignore"):  # NaN in, NaN out
        peak = np.maximum(x.max(0), np.finfo(x.dtype).min)
        return peak + np.log(np.exp(x - peak).sum(0))


def fold(
    function: Callable[[T, Any], T],
    carry: T,
    stacked: Any,
    *,
    reverse: bool = False,
    unroll: bool = False,
) -> T:
    """`carry = function(carry, row)` for each row of `stacked`.

    JAX compiles `function` once, or with `unroll` once for each row.
    """
    if isinstance(jax.tree.leaves(carry)[0], jax.Array) and not unroll:
        # A gradient then repeats `function`, where it would keep each value inside it. For small
        # layers that costs next to nothing, and leaves less to compile.
        function = jax.checkpoint(function, prevent_cse=False)
        return lax.scan(lambda c, row: (function(c, row), None), carry, stacked, reverse=reverse)[0]
    for row in stacked[::-1] if reverse else stacked:
        carry = function(carry, row)
    return carry

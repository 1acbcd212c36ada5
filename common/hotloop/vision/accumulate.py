"""Gradient accumulation: a large batch's gradient, in the memory of a small one."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

# (BatchNorm statistics, batch) -> (gradients, (new statistics, metrics))
Gradient = Callable[[Any, Any], tuple[Any, tuple[Any, Any]]]


def accumulated(gradient: Gradient, parts: int) -> Gradient:
    """Average over equal parts of the batch, taken in turn. BatchNorm sees each part alone."""

    def in_parts(stats: Any, batch: Any) -> tuple[Any, tuple[Any, Any]]:
        def add(carry: Any, part: Any) -> tuple[Any, Any]:
            total, stats = carry
            grads, (stats, metrics) = gradient(stats, part)
            return (jax.tree.map(lambda x, g: x + g / parts, total, grads), stats), metrics

        zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(gradient, stats, batch)[0])
        split = jax.tree.map(lambda x: x.reshape(parts, -1, *x.shape[1:]), batch)
        (grads, stats), metrics = lax.scan(add, (zeros, stats), split)
        return grads, (stats, jax.tree.map(lambda x: x.mean(0), metrics))

    return gradient if parts == 1 else in_parts

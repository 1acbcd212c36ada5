"""Gradient accumulation: a large batch's gradient, in the memory of a small one."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.sharding import Mesh

from hotloop import sharding
from hotloop.inputs import InputError

# (BatchNorm statistics, batch, perhaps a key) -> (gradients or loss, (new statistics, metrics))
Gradient = Callable[..., tuple[Any, tuple[Any, Any]]]


def accumulator(batch_size: int, parts: int, mesh: Mesh | None) -> Callable[..., Any]:
    """It calls `function(params, frozen, stats, batch, key)` on each part of a batch in turn."""
    require_equal_parts(batch_size, parts, mesh)

    def in_parts(function: Callable[..., Any], params: Any, frozen: Any, *others: Any) -> Any:
        return accumulated(partial(function, params, frozen), parts)(*others)

    return in_parts


def require_equal_parts(batch_size: int, parts: int, mesh: Mesh | None) -> None:
    if batch_size % parts:
        raise InputError(f"accumulate={parts} does not divide batch_size={batch_size}")
    if mesh and parts > 1 and batch_size // parts % mesh.size:
        raise InputError(
            f"batch_size={batch_size} with accumulate={parts} gives parts of "
            f"{batch_size // parts}, which do not divide among {mesh.size} devices"
        )


def accumulated(gradient: Gradient, parts: int) -> Gradient:
    """Average over equal parts of the batch, taken in turn. BatchNorm sees each part alone."""

    def in_parts(stats: Any, batch: Any, *key: jax.Array) -> tuple[Any, tuple[Any, Any]]:
        def add(carry: Any, part: Any) -> tuple[Any, Any]:
            total, stats = carry
            grads, (stats, metrics) = gradient(stats, *part)
            return (jax.tree.map(lambda x, g: x + g / parts, total, grads), stats), metrics

        zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(gradient, stats, batch, *key)[0])
        stacked = jax.tree.map(lambda x: x.reshape(parts, -1, *x.shape[1:]), batch)
        each = sharding.shard(stacked, axis=1), *(jax.random.split(k, parts) for k in key)
        (grads, stats), metrics = lax.scan(add, (zeros, stats), each)
        return grads, (stats, jax.tree.map(lambda x: x.mean(0), metrics))

    return gradient if parts == 1 else in_parts

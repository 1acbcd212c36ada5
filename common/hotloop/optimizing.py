"""Any of Optax's optimizers under one call, and a gradient taken in parts."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax
from jax.sharding import Mesh

from hotloop import sharding
from hotloop.inputs import InputError, first_line

# (BatchNorm statistics, batch, perhaps a key) -> (gradients or loss, (new statistics, metrics))
Gradient = Callable[..., tuple[Any, tuple[Any, Any]]]


def checked(optimizer: optax.GradientTransformation) -> optax.GradientTransformationExtraArgs:
    """It takes `update(grads, state, params, value=, value_fn=)`, or says why it cannot."""
    if not isinstance(optimizer, optax.GradientTransformation):
        raise InputError(f"the optimizer is a {type(optimizer).__name__}, not one of Optax's")
    optimizer = optax.with_extra_args_support(optimizer)

    def update(grads: Any, state: Any, params: Any, **extras: Any) -> Any:
        if states_of(optax.contrib.HutchinsonState, state):  # Sophia's, which others would refuse
            extras["obj_fn"] = extras["value_fn"]
        updates, state = optimizer.update(grads, state, params, grad=grads, **extras)
        if jax.tree.map(np.shape, updates) != jax.tree.map(np.shape, params):
            raise ValueError("it needs a gradient for each example, and gets their mean")
        return updates, state

    return optax.GradientTransformationExtraArgs(_blamed()(optimizer.init), _blamed()(update))


def states_of(kind: type, state: Any) -> list[Any]:
    nodes = jax.tree.leaves(state, is_leaf=lambda node: isinstance(node, kind))
    return [node for node in nodes if isinstance(node, kind)]


@contextmanager
def _blamed() -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError, AttributeError, AssertionError) as error:
        raise InputError(f"this optimizer cannot train the model: {first_line(error)}") from error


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

"""Tiny data sets and losses for the sound steps."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

ROWS, FEATURES, HIDDEN, CLASSES = 16, 6, 8, 3
VOCABULARY, LENGTH = 11, 5

Pair = tuple[jax.Array, jax.Array]


def normal(seed: int, *shape: int) -> jax.Array:
    return jnp.asarray(np.random.default_rng(seed).normal(size=shape), jnp.float32)


def inputs(seed: int = 0) -> jax.Array:
    return normal(seed, ROWS, FEATURES)


def regression() -> Pair:
    """Inputs, and targets of shape (ROWS,)."""
    x = inputs()
    return x, jnp.sin(x[:, 0]) + 0.5 * x[:, 1] + 0.1 * normal(1, ROWS)


def classification() -> Pair:
    x = inputs()
    return x, jnp.argmax(x[:, :CLASSES], axis=1)


def tokens() -> jax.Array:
    """Four sequences of LENGTH + 1 tokens. Two end in zeros, as padding."""
    ids = np.random.default_rng(2).integers(1, VOCABULARY, (4, LENGTH + 1))
    ids[0, -2:] = ids[1, -1:] = 0
    return jnp.asarray(ids, jnp.int32)


def mse(predicted: Any, target: Any) -> jax.Array:
    assert predicted.shape == target.shape
    return jnp.mean((predicted - target) ** 2)


def cross_entropy(logits: Any, labels: jax.Array) -> jax.Array:
    return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()


def copy(tree: Any) -> Any:
    return jax.tree.map(jnp.copy, tree)


def strong(tree: Any) -> Any:
    """Removes the weak types with which some libraries start their state."""
    return jax.tree.map(lambda a: jnp.array(a, jnp.result_type(a)), tree)

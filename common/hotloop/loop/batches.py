"""Batches for training and evaluation, cut on the device from data that lives there."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike

from .errors import LoopError, require_count
from .results import PyTree

_SHUFFLE_ROUNDS = 32


def minibatch(examples: PyTree, key: jax.Array, step: ArrayLike, size: int) -> PyTree:
    """The batch for step number `step`, from arrays with a row per example.

    Each epoch is a new shuffle, and leaves out the rows that do not fill a last batch.
    """
    count = _count(examples)
    require_count("the batch size", size, least=1)
    if size > count:
        raise LoopError(f"a batch of {size:,} is larger than the {count:,} examples")
    epoch, slot = jnp.divmod(jnp.asarray(step, jnp.uint32), count // size)
    positions = slot * size + jnp.arange(size, dtype=jnp.uint32)
    return _take(examples, _shuffled(positions, count, key, epoch))


def per_example(function: Callable[[PyTree], PyTree], examples: PyTree, size: int) -> PyTree:
    """Apply `function` to batches of at most `size`; return exactly one row per example.

    The last batch is padded to the same shape and its padding is dropped, so a mean over the
    rows counts each example once. `function` must treat a batch's rows independently.
    """
    count = _count(examples)
    require_count("the batch size", size, least=1)
    batches = -(-count // size)
    size = -(-count // batches)  # the same number of batches, with the least padding
    rows = jnp.minimum(jnp.arange(batches * size), count - 1).reshape(batches, size)
    outputs = lax.map(lambda rows: function(_take(examples, rows)), rows)
    if any(x.shape[:2] != rows.shape for x in jax.tree.leaves(outputs)):
        raise LoopError("per_example needs a row for each example; take the mean of its result")
    return jax.tree.map(lambda x: x.reshape(rows.size, *x.shape[2:])[:count], outputs)


def _count(examples: PyTree) -> int:
    counts = {len(x) if jnp.ndim(x) else 0 for x in jax.tree.leaves(examples)}
    if len(counts) != 1 or 0 in counts:
        raise LoopError(f"examples need the same number of rows in each array, not {counts or 0}")
    return counts.pop()


def _take(examples: PyTree, rows: jax.Array) -> PyTree:
    return jax.tree.map(lambda x: jnp.asarray(x).at[rows].get(mode="promise_in_bounds"), examples)


def _shuffled(positions: jax.Array, count: int, key: jax.Array, epoch: jax.Array) -> jax.Array:
    """Entries `positions` of a permutation of range(count), without making the other entries.

    This is the swap-or-not shuffle: each round pairs up the rows around a pivot, and a coin that
    both partners share says whether they swap. Its cost depends on the batch, not on the data.
    """
    seed = epoch
    for word in jax.random.key_data(key):
        seed = _hash(seed) ^ word
    salts = _hash(_hash(seed) + jnp.arange(_SHUFFLE_ROUNDS, dtype=jnp.uint32))
    pivots = _hash(salts) % count

    def swap_or_not(rows: jax.Array, round_: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, None]:
        pivot, salt = round_
        partners = jnp.where(rows <= pivot, pivot - rows, pivot + count - rows)
        heads = _hash(jnp.maximum(rows, partners) ^ salt) >> 31
        return jnp.where(heads, partners, rows), None

    # A CPU compiles this small loop to one kernel; a GPU would launch one for each round.
    unroll = jax.default_backend() != "cpu"
    return lax.scan(swap_or_not, positions, (pivots, salts), unroll=unroll)[0]


def _hash(x: jax.Array) -> jax.Array:
    """Scramble 32 bits with MurmurHash3's multipliers, far more cheaply than `jax.random`."""
    x = x + jnp.uint32(0x9E3779B9)
    x = (x ^ (x >> 16)) * jnp.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * jnp.uint32(0xC2B2AE35)
    return x ^ (x >> 16)

"""Batches for training and evaluation, cut on the device from data that lives there."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike
from numpy.typing import NDArray

from ..errors import LoopError, require_count
from ..results import PyTree

_SHUFFLE_ROUNDS = 32


class Block(NamedTuple):
    """A stream's batches for one chunk."""

    first: ArrayLike  # the number of its first step
    batches: PyTree  # with leading axes (steps, batch size)


def minibatch(examples: PyTree, key: jax.Array, step: ArrayLike, size: int) -> PyTree:
    """The batch for step number `step`, from arrays with a row per example or from a `Stream`.

    Each epoch is a new shuffle, and leaves out the rows that do not fill a last batch.
    """
    if _is_block(examples):
        batch = streamed_batches(examples, step)
        if _count(batch) != size:
            raise LoopError(f"the stream has batches of {_count(batch):,}, not of {size:,}")
        return batch
    count = _count(examples)
    require_batch(size, count)
    epoch, slot = jnp.divmod(jnp.asarray(step, jnp.uint32), count // size)
    rows = slot * size + jnp.arange(size, dtype=jnp.uint32)
    rows, _ = lax.scan(
        lambda rows, round_: (_swap_or_not(rows, count, *round_), None),
        rows,
        _rounds(count, jax.random.key_data(key), epoch),
        # A CPU compiles this small loop to one kernel; a GPU would launch one for each round.
        unroll=jax.default_backend() != "cpu",
    )
    return _take(examples, rows)


def streamed_batches(data: PyTree, step: ArrayLike) -> PyTree:
    """`data`, with the batch for step number `step` in place of each stream."""

    def batch(part: Any) -> Any:
        return _take(part.batches, jnp.asarray(step) - part.first) if _is_block(part) else part

    return jax.tree.map(batch, data, is_leaf=_is_block)


def batch_rows(count: int, size: int, key_words: NDArray[Any], steps: NDArray[Any]) -> NDArray[Any]:
    """The rows that `minibatch` takes at each step. In NumPy, which need not wait for a device."""
    epoch, slot = np.divmod(steps.astype(np.uint32)[:, None], count // size)
    rows = slot * size + np.arange(size, dtype=np.uint32)
    pivots, salts = _rounds(count, key_words, epoch)
    for pivot, salt in zip(pivots.T, salts.T, strict=True):
        rows = _swap_or_not(rows, count, pivot[:, None], salt[:, None])
    return rows


def require_batch(size: int, count: int) -> None:
    require_count("the batch size", size, least=1)
    if size > count:
        raise LoopError(f"a batch of {size:,} is larger than the {count:,} examples")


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


def _is_block(part: Any) -> bool:
    return isinstance(part, Block)


def _count(examples: PyTree) -> int:
    counts = {len(x) if jnp.ndim(x) else 0 for x in jax.tree.leaves(examples)}
    if len(counts) != 1 or 0 in counts:
        raise LoopError(f"examples need the same number of rows in each array, not {counts or 0}")
    return counts.pop()


def _take(examples: PyTree, rows: jax.Array) -> PyTree:
    return jax.tree.map(lambda x: jnp.asarray(x).at[rows].get(mode="promise_in_bounds"), examples)


def _rounds(count: int, key_words: Any, epoch: Any) -> tuple[Any, Any]:
    """A pivot and a salt for each round of an epoch's shuffle."""
    seed = epoch
    for word in key_words:
        seed = _hash(seed) ^ word
    salts = _hash(_hash(seed) + np.arange(_SHUFFLE_ROUNDS, dtype=np.uint32))
    return _hash(salts) % count, salts


def _swap_or_not(rows: Any, count: int, pivot: Any, salt: Any) -> Any:
    """A round of a shuffle that needs only the batch's rows, so that its cost ignores the rest.

    It pairs up the rows around a pivot, and a coin that both partners share says whether they swap.
    """
    xp = rows.__array_namespace__()  # JAX or NumPy
    partners = xp.where(rows <= pivot, pivot - rows, pivot + count - rows)
    heads = _hash(xp.maximum(rows, partners) ^ salt) >> 31
    return xp.where(heads, partners, rows)


def _hash(x: Any) -> Any:
    """Scramble 32 bits with MurmurHash3's multipliers, far more cheaply than `jax.random`."""
    x = x + np.uint32(0x9E3779B9)
    x = (x ^ (x >> 16)) * np.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * np.uint32(0xC2B2AE35)
    return x ^ (x >> 16)

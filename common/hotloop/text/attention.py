"""Causal attention on arrays of [batch, place, head, channel]. Heads may share keys and values."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

QUERY_BLOCK = 64  # places; each block skips the keys after its last
MOST_BLOCKS = 4


def causal_attention(q: jax.Array, k: jax.Array, v: jax.Array) -> jax.Array:
    """On a GPU and in bfloat16 it is cuDNN's, which never stores the scores."""
    if _can_fuse(q):
        return jax.nn.dot_product_attention(q, k, v, is_causal=True, implementation="cudnn")
    length = q.shape[1]
    size = max(QUERY_BLOCK, -(-length // MOST_BLOCKS))
    blocks = [
        _attend(q[:, first : first + size], k[:, : first + size], v[:, : first + size], first)
        for first in range(0, length, size)
    ]
    return jnp.concatenate(blocks, axis=1)


class Cache:
    """Each layer's keys and values so far, for one call of a model on the tokens from `start`.

    Without `layers` it is empty, and gets room for `size` tokens.
    """

    def __init__(self, size: int, start: Any = 0, layers: Any = None) -> None:
        self.size, self.start, self._earlier = size, start, layers
        self.layers: list[tuple[jax.Array, jax.Array]] = []

    def attend(self, q: jax.Array, k: jax.Array, v: jax.Array) -> jax.Array:
        """For each layer in turn."""
        if self._earlier is None:
            room = (0, 0), (0, self.size - k.shape[1]), (0, 0), (0, 0)
            self.layers.append((jnp.pad(k, room), jnp.pad(v, room)))
            return _attend(q, k, v, 0)
        keys, values = self._earlier[len(self.layers)]
        keys = lax.dynamic_update_slice_in_dim(keys, k, self.start, axis=1)
        values = lax.dynamic_update_slice_in_dim(values, v, self.start, axis=1)
        self.layers.append((keys, values))
        return _attend(q, keys, values, self.start)


def _attend(q: jax.Array, k: jax.Array, v: jax.Array, first: Any) -> jax.Array:
    """The keys begin at place 0, and the queries at `first`."""
    batch, length, heads, channels = q.shape
    groups = k.shape[2]
    q = q.swapaxes(1, 2).reshape(batch, groups, -1, channels)  # a group's queries as rows
    k, v = k.swapaxes(1, 2), v.swapaxes(1, 2)
    places = first + jnp.tile(jnp.arange(length), heads // groups)
    is_past = jnp.arange(k.shape[2]) <= places[:, None]
    scores = jnp.matmul(q, k.mT, preferred_element_type=jnp.float32) / channels**0.5
    weights = jax.nn.softmax(jnp.where(is_past, scores, -jnp.inf))
    mixed = weights.astype(v.dtype) @ v
    return mixed.reshape(batch, heads, length, channels).swapaxes(1, 2)


def _can_fuse(q: jax.Array) -> bool:
    """cuDNN's kernel needs an Ampere card or a later one."""
    length, channels = q.shape[1], q.shape[3]
    if jax.default_backend() != "gpu" or q.dtype != jnp.bfloat16:
        return False
    capability = getattr(jax.local_devices()[0], "compute_capability", "")
    is_recent = capability.replace(".", "").isdecimal() and float(capability) >= 8
    return is_recent and length % 64 == 0 and channels % 8 == 0 and channels <= 128

"""Causal attention on arrays of [batch, place, head, channel]. Heads may share keys and values."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

QUERY_BLOCK = 32  # places; each block skips the keys after its last
MOST_BLOCKS = 4


def causal_attention(q: jax.Array, k: jax.Array, v: jax.Array) -> jax.Array:
    """On a GPU and in bfloat16 it is cuDNN's, which never stores the scores."""
    if _can_fuse(q):
        return jax.nn.dot_product_attention(q, k, v, is_causal=True, implementation="cudnn")
    length = q.shape[1]
    size = max(QUERY_BLOCK, -(-length // MOST_BLOCKS))
    k, v = _for_products(k, v)
    blocks = []
    for first in range(0, length, size):
        end = first + size
        blocks.append(_attend(q[:, first:end], k[..., :end], v[:, :end], first))
    return jnp.concatenate(blocks, axis=1)


class Cache:
    """What a model keeps of the tokens so far, for one call on those from place `start`.

    Without `earlier`, the `arrays` of the call before, it is empty and gets room for `size` tokens.
    """

    def __init__(self, size: int, start: Any = 0, earlier: list[jax.Array] | None = None) -> None:
        self.size, self.start, self._earlier = size, start, earlier
        self.arrays: list[jax.Array] = []

    def with_earlier(self, x: jax.Array, axis: int = 1) -> jax.Array:
        """`x`, after what the same line gave in earlier calls. `axis` is that of the places."""
        if self._earlier is None:
            whole = jnp.zeros((*x.shape[:axis], self.size, *x.shape[axis + 1 :]), x.dtype)
        else:
            whole = self._earlier[len(self.arrays)]
        self.arrays.append(lax.dynamic_update_slice_in_dim(whole, x, self.start, axis))
        return x if self._earlier is None else self.arrays[-1]

    def attend(self, q: jax.Array, k: jax.Array, v: jax.Array) -> jax.Array:
        k, v = _for_products(k, v)
        return _attend(q, self.with_earlier(k, axis=2), self.with_earlier(v), self.start)


def _for_products(k: jax.Array, v: jax.Array) -> tuple[jax.Array, jax.Array]:
    """A matrix for each head of each window. In any other shape, XLA would copy a whole cache."""
    k, v = (x.swapaxes(1, 2).reshape(-1, x.shape[1], x.shape[3]) for x in (k, v))
    return k.mT, v


def _attend(q: jax.Array, k: jax.Array, v: jax.Array, first: Any) -> jax.Array:
    """The keys begin at place 0, and the queries at `first`."""
    batch, length, heads, channels = q.shape
    q = q.swapaxes(1, 2).reshape(len(k), -1, channels)  # as rows, the heads that share keys
    places = first + jnp.tile(jnp.arange(length), q.shape[1] // length)
    is_past = jnp.arange(k.shape[2]) <= places[:, None]
    scores = jnp.matmul(q / channels**0.5, k, preferred_element_type=jnp.float32)
    scores += jnp.where(is_past, 0, -jnp.inf)
    weights = jnp.exp(scores - lax.stop_gradient(scores.max(-1, keepdims=True)))
    # The softmax's division comes last, where there are fewer numbers to divide.
    mixed = (weights.astype(v.dtype) @ v / weights.sum(-1, keepdims=True)).astype(v.dtype)
    return mixed.reshape(batch, heads, length, channels).swapaxes(1, 2)


def _can_fuse(q: jax.Array) -> bool:
    """cuDNN's kernel needs an Ampere card or a later one."""
    length, channels = q.shape[1], q.shape[3]
    if jax.default_backend() != "gpu" or q.dtype != jnp.bfloat16:
        return False
    capability = getattr(jax.local_devices()[0], "compute_capability", "8.0")  # none in a plan
    is_recent = capability.replace(".", "").isdecimal() and float(capability) >= 8
    return is_recent and length % 64 == 0 and channels % 8 == 0 and channels <= 128

"""A row of an embedding for the last two tokens, the last three, and so on."""

import jax
import jax.numpy as jnp

from hotloop.text.attention import Cache

NGRAM_ROWS = 4093  # for each length, which the n-grams share by their hash


def ngram_rows(tokens: jax.Array, longest: int, cache: Cache | None = None) -> jax.Array:
    """From [batch, place] to [batch, place, longest - 1]. Before a window's start come zeros."""
    window = (cache.with_earlier(tokens) if cache else tokens).astype(jnp.uint32)
    hashes, rows = window, []
    for length in range(2, longest + 1):
        before = jnp.pad(hashes[:, :-1], ((0, 0), (1, 0)))
        hashes = before * 1_000_003 + window
        rows.append(hashes % NGRAM_ROWS + (length - 2) * NGRAM_ROWS)
    start = cache.start if cache else 0
    return jax.lax.dynamic_slice_in_dim(jnp.stack(rows, -1), start, tokens.shape[1], axis=1)

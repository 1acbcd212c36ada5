"""Find the passages that two texts share, by a hash of every run of tokens of one length."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from hotloop.text.tokenizing import Ids
from hotloop.text.tokens import BLOCK, Spans, Tokens

Hashes = NDArray[np.uint64]

_BASE = 0x9E3779B97F4A7C15  # odd, so it has an inverse modulo 2^64
_SIEVE_BITS = 22


def passage_length(vocabulary: int) -> int:
    """Tokens for about twenty words. Shorter runs recur in any text, as idioms do."""
    return 100 if vocabulary <= 256 else 32


def hashes_of(ids: Ids, length: int) -> Hashes:
    """Of each run: a polynomial of its tokens, which running sums give for all at once."""
    if len(ids) < length:
        return np.zeros(0, np.uint64)
    powers, inverses = _powers(1 << len(ids).bit_length())
    sums = np.append(np.uint64(0), np.cumsum((ids.astype(np.uint64) + 1) * powers[: len(ids)]))
    return (sums[length:] - sums[:-length]) * inverses[: len(ids) - length + 1]


def shared_spans(tokens: Tokens, hashes: Hashes, length: int) -> Spans:
    """Where `tokens` has a run with one of these hashes."""
    hashes, shift = np.unique(hashes), np.uint64(64 - _SIEVE_BITS)
    sieve = np.zeros(1 << _SIEVE_BITS, bool)  # spares most runs the search
    sieve[hashes >> shift] = True
    spans = [np.zeros((0, 2), np.int64)]
    for start, block in tokens.blocks(overlap=length - 1):
        own = hashes_of(block, length)[:BLOCK]
        places = np.flatnonzero(sieve[own >> shift])
        places = places[hashes[hashes.searchsorted(own[places]) % len(hashes)] == own[places]]
        if len(places):
            apart = np.flatnonzero(np.diff(places) > length)
            firsts, lasts = places[np.append(0, apart + 1)], places[np.append(apart, -1)]
            spans.append(start + np.column_stack([firsts, lasts + length]))
    return np.concatenate(spans)


def some_hashes(tokens: Tokens, length: int, count: int) -> Hashes:
    """Of evenly spaced runs, by which another text can tell that it shares some."""
    starts = np.unique(np.linspace(0, max(len(tokens) - length, 0), count).astype(np.int64))
    runs = np.concatenate([tokens.read(start, length) for start in starts.tolist()])
    return hashes_of(runs, length)[::length]


@lru_cache(maxsize=1)
def _powers(count: int) -> tuple[Hashes, Hashes]:
    powers = np.full(count, _BASE, np.uint64).cumprod(dtype=np.uint64)
    inverses = np.full(count, pow(_BASE, -1, 2**64), np.uint64).cumprod(dtype=np.uint64)
    return powers * np.uint64(_BASE), inverses  # so that a run's first token is multiplied too

"""A long sequence of tokens that stays on disk."""

import hashlib
import os
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotloop.text.tokenizing import Ids

BLOCK = 2**18  # tokens that a pass over all of them holds at once

Spans = NDArray[np.int64]  # a row for each: its first token, and the one after its last


class Tokens:
    """These spans of a file, end to end. It is read and not mapped, so it takes no memory."""

    def __init__(self, path: Path, dtype: Any, spans: Spans | None = None) -> None:
        self.path, self.dtype = path, np.dtype(dtype)
        self._descriptor = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._descriptor)
        whole = np.array([[0, path.stat().st_size // self.dtype.itemsize]])
        self.spans = whole if spans is None else spans
        self._offsets = np.append(0, np.cumsum(self.spans[:, 1] - self.spans[:, 0]))

    def __len__(self) -> int:
        return int(self._offsets[-1])

    def read(self, start: int, count: int) -> Ids:
        """Fewer, at the end."""
        stop, size, parts = min(start + count, len(self)), self.dtype.itemsize, []
        span = self._offsets.searchsorted(start, "right") - 1
        while start < stop:
            end = min(stop, self._offsets[span + 1])
            place = self.spans[span, 0] + start - self._offsets[span]
            parts.append(os.pread(self._descriptor, (end - start) * size, place * size))
            start, span = end, span + 1
        return np.frombuffer(b"".join(parts), self.dtype)

    def blocks(self, overlap: int = 0) -> Iterator[tuple[int, Ids]]:
        """Each with its first token's place, and `overlap` tokens of the next."""
        for start in range(0, len(self), BLOCK):
            yield start, self.read(start, BLOCK + overlap)

    def whole(self) -> Ids:
        tokens = np.empty(len(self), self.dtype)
        for start, block in self.blocks():
            tokens[start : start + len(block)] = block
        return tokens

    def without(self, gaps: Spans) -> "Tokens":
        """The gaps count in this sequence, and may overlap."""
        edges = np.union1d(self._offsets, gaps)
        lows, highs = edges[:-1], edges[1:]
        begun, ended = (np.sort(side).searchsorted(lows, "right") for side in gaps.T)
        lows, highs = lows[begun == ended], highs[begun == ended]
        spans = self._offsets.searchsorted(lows, "right") - 1
        shifts = self.spans[spans, 0] - self._offsets[spans]
        return Tokens(self.path, self.dtype, np.column_stack([lows + shifts, highs + shifts]))

    def digest(self) -> str:
        """The one that a checkpoint has of an array of them."""
        digest = hashlib.sha256(str((len(self),)).encode())
        for _, block in self.blocks():
            digest.update(block.tobytes())
        return digest.hexdigest()[:32]

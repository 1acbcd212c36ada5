"""A text is tokenized once. The cache has its tokens, and an index of its documents."""

import atexit
import functools
import hashlib
import itertools
import logging
import shutil
import struct
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

import filelock
import numpy as np
from numpy.typing import NDArray

from hotloop.files import atomic_write, private_cache, stamp_of
from hotloop.inputs import InputError
from hotloop.text import documents, token_files
from hotloop.text.documents import Piece
from hotloop.text.tales import tales
from hotloop.text.tokenizing import Ids, Tokenizer
from hotloop.text.tokens import Tokens

# Part of every key. Raise it when a file's layout changes, or how text is read or split.
FORMAT = 1
_ROW = np.dtype([("start", "<i8"), ("stop", "<i8"), ("bytes", "<i8"), ("hash", "<u8")])
_BATCH = 2**20  # letters that the tokenizer's threads share

log = logging.getLogger(__name__)


class Tokenized(NamedTuple):
    tokens: Tokens
    index_file: Path

    def documents(self) -> Iterator[NDArray[Any]]:
        """In blocks of rows. A document's span begins with the separator before it."""
        with self.index_file.open("rb") as file:
            while len(rows := np.fromfile(file, _ROW, 2**16)):
                yield rows


def tokenized(files: Sequence[Path], field: str | None, tokenizer: Tokenizer) -> Tokenized:
    """With no files, of the built-in text."""
    dtype = np.min_scalar_type(tokenizer.size - 1)

    def is_whole(index: Path) -> bool:
        count = index.with_suffix(".tokens").stat().st_size // dtype.itemsize
        last = np.fromfile(index, _ROW, offset=max(index.stat().st_size - _ROW.itemsize, 0))
        return bool(len(last) and last["stop"][0] == count)

    def write(index: Path, rows: IO[bytes]) -> None:
        with atomic_write(index.with_suffix(".tokens"), 0o600) as tokens:
            _write(_encoded(files, field, tokenizer), dtype, tokens, rows)
            if not tokens.tell():
                raise InputError(
                    f"{files[0]} is empty" + (", as are the others" * (len(files) > 1))
                )

    index = cached([field, tokenizer.digest, *map(stamp_of, files)], ".index", write, is_whole)
    return Tokenized(Tokens(index.with_suffix(".tokens"), dtype), index)


def cached(
    key: object,
    suffix: str,
    write: Callable[[Path, IO[bytes]], None],
    is_whole: Callable[[Path], object],
) -> Path:
    """The file for this key, which the first of the runs that need it writes."""
    name = hashlib.sha256(ascii((FORMAT, key)).encode()).hexdigest()[:32] + suffix

    def ready(path: Path) -> Path:
        with suppress(Exception):  # absent, or damaged in any way
            if is_whole(path):
                return path
        with atomic_write(path, 0o600) as file:
            write(path, file)
        return path

    try:
        path = private_cache("text") / name
        with filelock.FileLock(path.with_suffix(".lock")):
            return ready(path)
    except (OSError, NotImplementedError) as error:
        log.warning("The tokens cannot be cached, so the next run makes them again: %s", error)
        return ready(_scratch() / name)


@functools.cache
def _scratch() -> Path:
    folder = tempfile.mkdtemp(prefix="hotloop-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


class _Encoded(NamedTuple):
    ids: Ids
    text: bytes
    is_first: bool


def _encoded(files: Sequence[Path], field: str | None, tokenizer: Tokenizer) -> Iterator[_Encoded]:
    if not files:
        return _encoded_text(documents.pieces_of_document([tales()]), tokenizer)
    if sum(file.stat().st_size for file in files) > 2**25:
        log.info("Reading and tokenizing the text, once")
    if not (made := list(filter(token_files.is_token_file, files))):
        return _encoded_text(documents.pieces_of(files, field), tokenizer)
    if len(made) < len(files):
        other = next(file for file in files if file not in made)
        raise InputError(f"{made[0]} holds tokens, and {other} does not: give only one kind")
    if tokenizer.digest == Tokenizer.digest:
        raise InputError(
            f"{made[0]} holds tokens. Name the tokenizer that made them, as in "
            "tokenizer=openai-community/gpt2, or set tokenizer=none vocabulary=N."
        )
    blocks = (block for file in made for block in token_files.tokens_in(file, tokenizer.size))
    return (_Encoded(block, b"", is_first=number == 0) for number, block in enumerate(blocks))


def _encoded_text(pieces: Iterator[Piece], tokenizer: Tokenizer) -> Iterator[_Encoded]:
    before = list(tokenizer.opening)
    for batch in _batches(pieces):
        for piece, ids in zip(batch, tokenizer.encode([x.text for x in batch]), strict=True):
            if piece.is_first:
                ids = np.concatenate([np.array(before, ids.dtype), ids])
                before = [*tokenizer.separator, *tokenizer.opening]
            yield _Encoded(ids, piece.text.encode(), piece.is_first)


def _batches(pieces: Iterator[Piece]) -> Iterator[list[Piece]]:
    batch, letters = [], 0
    for piece in pieces:
        batch.append(piece)
        if (letters := letters + len(piece.text) + 100) >= _BATCH:
            yield batch
            batch, letters = [], 0
    yield batch


def _write(parts: Iterable[_Encoded], dtype: Any, tokens: IO[bytes], rows: IO[bytes]) -> None:
    start = stop = size = 0
    digest = hashlib.blake2b(digest_size=8)
    for part in itertools.chain(parts, [None]):
        if stop > start and (part is None or part.is_first):
            rows.write(struct.pack("<3q", start, stop, size) + digest.digest())
            start, size, digest = stop, 0, hashlib.blake2b(digest_size=8)
        if part:
            tokens.write(part.ids.astype(dtype).tobytes())
            digest.update(part.text or part.ids.tobytes())
            stop += len(part.ids)
            size += len(part.text)

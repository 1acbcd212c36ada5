"""Tokens that another program has made: nanoGPT's or llm.c's .bin, or an array in a .npy."""

from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from hotloop.inputs import InputError

_BLOCK = 2**20  # tokens
_LLM_C_DTYPES = {20240520: "<u2", 20240801: "<u4"}  # by the first of its header's 256 integers


def is_token_file(path: Path) -> bool:
    """nanoGPT's have no header, so only their suffix tells."""
    with path.open("rb") as file:
        return file.read(6) == npy.MAGIC_PREFIX or path.suffix.lower() == ".bin"


def tokens_in(path: Path, vocabulary: int) -> Iterator[NDArray[Any]]:
    with path.open("rb") as file:
        dtype, count = _header(path, file, vocabulary)
        if path.stat().st_size - file.tell() != count * dtype.itemsize:
            raise InputError(f"{path} is cut short, or does not hold {dtype.name} tokens")
        while len(block := np.fromfile(file, dtype, _BLOCK)):
            if not 0 <= block.min() <= block.max() < vocabulary:
                raise InputError(
                    f"{path} has tokens from {block.min():,} to {block.max():,}, but there are "
                    f"only {vocabulary:,}. Name the tokenizer that made it."
                )
            yield block


def _header(path: Path, file: IO[bytes], vocabulary: int) -> tuple[np.dtype[Any], int]:
    """The tokens' dtype and count. It leaves the file at the first."""
    head = file.read(1024)
    file.seek(0)
    if head.startswith(npy.MAGIC_PREFIX):
        try:
            is_first = npy.read_magic(file) == (1, 0)
            read = npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0
            shape, is_fortran, dtype = read(file)
        except ValueError as error:
            raise InputError(f"{path} is damaged: {error}") from error
        if dtype.kind not in "iu" or (is_fortran and len(shape) > 1):
            raise InputError(f"{path} must hold integers, in C's order, and has {dtype}")
        return dtype, int(np.prod(shape))
    if len(head) == 1024 and (declared := _LLM_C_DTYPES.get(int.from_bytes(head[:4], "little"))):
        file.seek(1024)
        return np.dtype(declared), int.from_bytes(head[8:12], "little")

    dtype = np.dtype("<u2" if vocabulary <= 2**16 else "<u4")
    halves = np.frombuffer(head[: len(head) // 4 * 4], "<u2")
    if dtype.itemsize == 2 and halves[::2].any() and not halves[1::2].any():
        raise InputError(f"{path} has tokens of over 16 bits each: save it as .npy, which says so")
    return dtype, path.stat().st_size // dtype.itemsize

"""about.json: all that a checkpoint holds besides the values of its arrays."""

import json
import re
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

from pydantic import BaseModel

from hotloop.inputs import InputError, first_line
from hotloop.loop import Status, Timing
from hotloop.run.checkpointing.identity import Identity

FORMAT = 3
_NO_FAULT_OF_THE_FILES = re.compile(
    "Too many open files|No space left|start new thread|RESOURCE_EXHAUSTED|PERMISSION_DENIED"
)


class Piece(NamedTuple):
    """A block of an array, between two corners."""

    start: list[int]
    stop: list[int]
    checksum: int


class ArrayRecord(BaseModel):
    dtype: str
    shape: tuple[int, ...]
    pieces: list[Piece]


class Metadata(BaseModel):
    format: int = FORMAT
    step: int
    status: Status
    best_step: int | None
    report: dict[str, int | float]
    timing: Timing
    rows: list[dict[str, int | float]]  # of metrics.csv, up to this step
    config: dict[str, Any]
    data: int | None  # this and the next two are its `Identity`
    parts: dict[str, Any] = {}
    trained: list[int] = []
    leaked: bool = False  # whether the weights that it began with may have seen its held-out data
    warnings: list[str] = []
    weights: list[str] = []  # the names of the arrays that have something to give to `init`
    arrays: dict[str, ArrayRecord] = {}

    @property
    def identity(self) -> Identity:
        return Identity(self.data, self.parts, self.trained)


class Damaged(Exception):
    """A checkpoint cannot be read, or is not what was written."""


def checksum_of(record: Mapping[str, Any]) -> int:
    return zlib.crc32(json.dumps(record, sort_keys=True).encode())


@contextmanager
def reading() -> Iterator[None]:
    """Tell a damaged checkpoint from one that this process cannot read just now."""
    try:
        yield
    except (InputError, Damaged, PermissionError, MemoryError):
        raise
    except Exception as error:  # Orbax and TensorStore raise errors of many kinds
        if _NO_FAULT_OF_THE_FILES.search(str(error)):
            raise InputError(f"a checkpoint cannot be read now: {first_line(error)}") from error
        raise Damaged(first_line(error)) from error

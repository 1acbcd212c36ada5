"""The serialized examples of a prepared TFDS split, read and written without TensorFlow."""

import io
import struct
import threading
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from hotloop.inputs import InputError

_RECORDS_PER_READ = 1024
_OPEN_FILES = 256


def read_records(shard: Any) -> Iterator[bytes]:
    """The records that one of a split's `file_instructions` stands for."""
    path = Path(shard.filename)
    if ".tfrecord" in path.name:
        return _read_tfrecord(path, shard.skip, shard.skip + shard.take)
    if ".array_record" in path.name:
        return _read_array_record(path, shard.skip, shard.skip + shard.take)
    raise InputError(f"{path} is neither TFRecord nor ArrayRecord; prepare it as one of those")


class TFRecordWriter(io.BufferedWriter):
    """What TFDS needs of `tf.io.TFRecordWriter`, for platforms that have no ArrayRecord."""

    def __init__(self, path: str) -> None:
        super().__init__(io.FileIO(path, "w"))

    def write(self, record: Any) -> int:
        length = struct.pack("<Q", len(record))
        return super().write(length + _checksum(length) + record + _checksum(record))


def record_positions(shard: Any) -> NDArray[np.int64]:
    """What `RandomAccess.read` needs for each of `read_records`."""
    path, stop = Path(shard.filename), shard.skip + shard.take
    if ".array_record" in path.name:
        return np.arange(shard.skip, stop)
    with path.open("rb") as file:
        return np.array([_skip_record(file, path) for _ in range(stop)][shard.skip :])


class RandomAccess:
    """Any thread may read any record."""

    def __init__(self) -> None:
        self._reader = lru_cache(_OPEN_FILES)(self._open)

    def read(self, filename: str, position: int) -> bytes:
        path = Path(filename)
        if ".tfrecord" in path.name:
            with path.open("rb") as file:
                file.seek(position)
                return _checked(file, _record_length(file, path), path)
        reader, lock = self._reader(filename)
        try:
            with lock:
                return reader.read([position])[0]
        except (RuntimeError, IndexError) as error:
            raise InputError(f"{path} is damaged: {error}") from error

    @staticmethod
    def _open(filename: str) -> tuple[Any, threading.Lock]:
        from array_record.python.array_record_module import ArrayRecordReader

        return ArrayRecordReader(filename, "readahead_buffer_size:0"), threading.Lock()


def _read_tfrecord(path: Path, start: int, stop: int) -> Iterator[bytes]:
    """A record is its length in eight bytes and then its content, each followed by a checksum."""
    with path.open("rb") as file:
        for _ in range(start):
            _skip_record(file, path)
        for _ in range(start, stop):
            yield _checked(file, _record_length(file, path), path)


def _skip_record(file: BinaryIO, path: Path) -> int:
    """Returns where it began."""
    position = file.tell()
    file.seek(_record_length(file, path) + 4, io.SEEK_CUR)
    return position


def _record_length(file: BinaryIO, path: Path) -> int:
    return struct.unpack("<Q", _checked(file, 8, path))[0]


def _checked(file: BinaryIO, size: int, path: Path) -> bytes:
    content = file.read(size)
    if file.read(4) != _checksum(content):
        raise InputError(f"{path} is truncated or damaged")
    return content


def _checksum(content: bytes) -> bytes:
    """CRC-32C, rotated and offset as the TFRecord format has it."""
    import google_crc32c  # only TFRecords need it, and a GPU host may lack it

    crc = google_crc32c.value(content)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def _read_array_record(path: Path, start: int, stop: int) -> Iterator[bytes]:
    from array_record.python.array_record_module import ArrayRecordReader

    reader = ArrayRecordReader(str(path))
    try:
        if not reader.ok() or reader.num_records() < stop:
            raise InputError(f"{path} is truncated or damaged")
        for first in range(start, stop, _RECORDS_PER_READ):
            yield from reader.read(first, min(first + _RECORDS_PER_READ, stop))
    except RuntimeError as error:
        raise InputError(f"{path} is damaged: {error}") from error
    finally:
        if reader.ok():
            reader.close()

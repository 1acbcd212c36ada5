"""The serialized examples of a prepared TFDS split, read and written without TensorFlow."""

import io
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import google_crc32c

from hotloop.inputs import InputError

_RECORDS_PER_READ = 1024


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


def _read_tfrecord(path: Path, start: int, stop: int) -> Iterator[bytes]:
    """A record is its length in eight bytes and then its content, each followed by a checksum."""
    with path.open("rb") as file:

        def checked(size: int) -> bytes:
            content = file.read(size)
            if file.read(4) != _checksum(content):
                raise InputError(f"{path} is truncated or damaged")
            return content

        for index in range(stop):
            (length,) = struct.unpack("<Q", checked(8))
            if index < start:
                file.seek(length + 4, io.SEEK_CUR)
            else:
                yield checked(length)


def _checksum(content: bytes) -> bytes:
    """CRC-32C, rotated and offset as the TFRecord format has it."""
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

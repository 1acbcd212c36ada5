"""The serialized examples of a prepared TFDS split, read without TensorFlow."""

import io
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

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


def _read_tfrecord(path: Path, start: int, stop: int) -> Iterator[bytes]:
    """Each record is its length in 8 bytes, a 4-byte checksum, its content and another checksum."""
    size = path.stat().st_size
    with path.open("rb") as file:
        for index in range(stop):
            header = file.read(12)
            length = struct.unpack("<Q4x", header)[0] if len(header) == 12 else size
            if file.tell() + length + 4 > size:
                raise InputError(f"{path} is truncated or damaged at record {index}")
            if index < start:
                file.seek(length + 4, io.SEEK_CUR)
            else:
                yield file.read(length + 4)[:length]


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

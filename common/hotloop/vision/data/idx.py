"""MNIST-format (IDX) files, gzipped or not."""

import gzip
import math
import os
import re
import struct
import zlib
from io import BufferedIOBase
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotloop.inputs import Fraction, InputError
from hotloop.vision.data import emnist
from hotloop.vision.data.cache import Arrays, cached
from hotloop.vision.data.dataset import (
    Dataset,
    Examples,
    catalog_of,
    existing_folder,
    from_catalog,
    require_room,
)
from hotloop.vision.data.holdout.fingerprints import Fingerprints, of_images
from hotloop.vision.data.holdout.splits import Keys, Method, pixel_keys
from hotloop.vision.data.lazy import should_stream
from hotloop.vision.data.on_disk import LazyImages

_SPLIT_NAMES = {"train": "train", "test": "t10k|test"}
_UNSIGNED_BYTES = b"\0\0\x08"
_GZIP = b"\x1f\x8b"


def load_idx(
    path: str,
    valid: Fraction = 0.1,
    stream: bool | None = None,
    *,
    split: Method = "picture",
    upright: bool = True,
) -> Dataset:
    """Read train-images-idx3-ubyte, train-labels-idx1-ubyte and, if there, the t10k pair."""
    folder = existing_folder(path)
    splits, keys, prints, subset = {}, {}, {}, None
    for part in _SPLIT_NAMES:
        images, labels = _find(folder, part, "images"), _find(folder, part, "labels")
        if images and labels:
            subset = _emnist_subset(images) if upright else None
            splits[part], keys[part], prints[part] = _read_split(images, labels, stream, subset)
        elif images or labels or part == "train":
            missing = "labels-idx1" if images else "images-idx3"
            prefix = _SPLIT_NAMES[part].split("|")[0]
            raise InputError(f"{folder} has no file like {prefix}-{missing}-ubyte[.gz]")

    shapes = [examples.images.shape[1:] for examples in splits.values()]
    if len(set(shapes)) > 1:
        raise InputError(f"{folder}: training images are {shapes[0]}, test images {shapes[1]}")
    count = 1 + max(int(examples.labels.max()) for examples in splits.values())
    classes = list(emnist.CLASSES[subset]) if subset else [str(label) for label in range(count)]
    catalog = catalog_of(classes, splits, keys, prints)
    return from_catalog(catalog, splits, valid, split, official=True)


def holds_a_set(folder: Path) -> bool:
    return _find(folder, "train", "images") is not None


def _emnist_subset(file: Path) -> str | None:
    """The format has no header but the shape, so only NIST's own name for a file tells."""
    match = re.match(r"emnist-(\w+)-(train|test)-images-idx3-ubyte", file.name.lower())
    return match[1] if match and match[1] in emnist.CLASSES else None


def _read_split(
    images_file: Path, labels_file: Path, stream: bool | None, subset: str | None
) -> tuple[Examples, Keys, Fingerprints]:
    stored = examples = _read_pair(images_file, labels_file, stream)
    if subset:
        examples = Examples(_transposed(stored.images), emnist.from_zero(stored.labels, subset))

    def compute() -> Arrays:
        return {"keys": pixel_keys(stored.images), "prints": of_images(examples.images)}

    arrays = cached(["idx", subset], lambda: [images_file], compute)
    return examples, arrays["keys"], arrays["prints"]


def _transposed(images: Any) -> Any:
    if isinstance(images, np.ndarray):
        return np.ascontiguousarray(images.swapaxes(1, 2))
    height, width, channels = images.image_shape

    def read(rows: NDArray[Any]) -> NDArray[np.uint8]:
        return _transposed(np.asarray(images[rows]))

    return LazyImages(read, np.arange(len(images)), (width, height, channels))


def _find(folder: Path, split: str, kind: str) -> Path | None:
    name = re.compile(rf"(?!\.).*({_SPLIT_NAMES[split]})[-_.]{kind}([-_.]idx\d?)?([-_.]ubyte)?")

    def stem(file: Path) -> str:
        return file.name.lower().removesuffix(".gz")

    # Unpacking tools and torchvision put the files a folder or two down.
    for depth in ("*", "*/*", "*/*/*"):
        files = sorted(f for f in folder.glob(depth) if name.fullmatch(stem(f)) and f.is_file())
        if len({(file.parent, re.sub("[-_.]", "", stem(file))) for file in files}) > 1:
            found = ", ".join(str(file.relative_to(folder)) for file in files)
            raise InputError(f"{folder} has several sets of {split} {kind} ({found}); keep one")
        if files:
            return files[0]
    return None


def _read_pair(images_file: Path, labels_file: Path, stream: bool | None) -> Examples:
    with images_file.open("rb") as file:
        gzipped = file.read(2) == _GZIP
    if gzipped and stream:
        raise InputError(f"{images_file} is gzipped, so it cannot be streamed: unpack it")
    images = (
        _on_disk(images_file) if should_stream(stream) and not gzipped else _in_memory(images_file)
    )
    labels = _read(labels_file, ranks=(1,))
    if len(images) != len(labels):
        raise InputError(
            f"{images_file} has {len(images):,} images, but {labels_file} {len(labels):,} labels"
        )
    return Examples(images, labels.astype(np.int32))


def _in_memory(path: Path) -> NDArray[np.uint8]:
    images = _read(path, ranks=(3, 4))
    return images.reshape(*images.shape[:3], -1)


def _on_disk(path: Path) -> LazyImages:
    with path.open("rb") as file:
        try:
            count, height, width, *channels = shape = _read_shape(file, path, ranks=(3, 4))
        except EOFError as error:
            raise _truncated(path) from error
        header, each = file.tell(), math.prod(shape[1:])
    if (excess := path.stat().st_size - header - count * each) < 0:
        raise _truncated(path)
    if excess:
        raise InputError(f"{path} is longer than its header says")

    # Not a memory map: its pages would count as ours, and a file that shrinks would crash us.
    def read(rows: NDArray[Any]) -> NDArray[np.uint8]:
        images = np.empty((len(rows), each), np.uint8)
        with path.open("rb", buffering=0) as file:
            for image, row in zip(images, rows.tolist(), strict=True):
                if os.preadv(file.fileno(), [image.data], header + row * each) < each:
                    raise _truncated(path)
        return images

    return LazyImages(read, np.arange(count, dtype=np.uint32), (height, width, *(channels or [1])))


def _read(path: Path, ranks: tuple[int, ...]) -> NDArray[np.uint8]:
    with path.open("rb") as raw:
        # Browsers unpack downloads and keep the name, so the content decides.
        file = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(_GZIP) else raw
        try:
            shape = _read_shape(file, path, ranks)
            cure = "Is its header damaged? If not, use data.stream=true."
            require_room(math.prod(shape), str(path), cure)
            content = _read_exactly(file, math.prod(shape))
            if file.read(1):
                raise InputError(f"{path} is longer than its header says")
        except EOFError as error:
            raise _truncated(path) from error
        except (gzip.BadGzipFile, zlib.error) as error:
            raise InputError(f"{path} is damaged: {error}") from error
    return np.frombuffer(content, np.uint8).reshape(shape)


def _read_shape(file: BufferedIOBase, path: Path, ranks: tuple[int, ...]) -> tuple[int, ...]:
    magic = _read_exactly(file, 4)
    if not magic.startswith(_UNSIGNED_BYTES) or magic[3] not in ranks:
        raise InputError(f"{path} is not a {ranks[0]}-dimensional IDX file of bytes")
    shape = struct.unpack(f">{magic[3]}I", _read_exactly(file, 4 * magic[3]))
    if 0 in shape:
        raise InputError(f"{path} holds no examples")
    return shape


def _truncated(path: Path) -> InputError:
    return InputError(f"{path} is truncated; copy or download it again")


def _read_exactly(file: BufferedIOBase, size: int) -> bytes:
    content = file.read(size)
    if len(content) < size:
        raise EOFError
    return content

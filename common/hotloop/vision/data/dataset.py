"""What every reader returns, and how examples are held out."""

import hashlib
import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh
from numpy.typing import NDArray

from hotloop import sharding
from hotloop.files import expanded
from hotloop.inputs import InputError
from hotloop.loop import OutOfMemory, Stream, minibatch, require_memory
from hotloop.vision.data.census import WORDS, Listing, report
from hotloop.vision.data.depth import Levels
from hotloop.vision.data.splits import Keys, Method, by_content, by_count, pixel_keys

MAX_BYTES = 8 * 2**30
MAX_CLASSES = 100_000
TEST_FRACTION = 0.2
STREAMED_VALID_EXAMPLES, STREAMED_VALID_BYTES = 10_000, 2**30
PADDING = -1  # the label of a row that only fills a shape

log = logging.getLogger(__name__)


class Examples(NamedTuple):
    images: Any  # uint8, (count, height, width, channels); an array, or LazyImages
    labels: Any  # int32, (count,)

    def take(self, rows: Any) -> "Examples":
        return Examples(self.images[rows], self.labels[rows])

    @property
    def bytes_each(self) -> int:
        return math.prod(self.images.shape[1:])

    def spread(self, most: int) -> "Examples":
        """At most this many, from all over."""
        return self.take(slice(None, None, -(-len(self.labels) // most)))

    def sharded(self, mesh: Mesh | None, least: int = 0) -> "Examples":
        """On the devices, an equal share on each, padded to at least `least` rows."""
        count, devices = len(self.labels), mesh.size if mesh else 1
        places = np.arange(-(-max(count, least) // devices) * devices)
        labels = np.pad(self.labels, (0, len(places) - count), constant_values=PADDING)
        images = sharding.shard_rows(self.images, np.minimum(places, count - 1), mesh)
        return Examples(images, sharding.shard_rows(labels, places, mesh))


class Data(NamedTuple):
    """What a training loop may see."""

    train: Any  # Examples, or a Stream of them
    valid: Examples | None


@dataclass(frozen=True)
class Dataset:
    classes: list[str]
    train: Examples
    valid: Examples | None
    test: Examples
    keys: Mapping[str, Keys] = field(default_factory=dict)  # each split's hashes of its images
    levels: Levels = field(default_factory=dict)  # of images with more than 8 bits

    def parts(self) -> dict[str, Any]:
        """What a resume must find unchanged."""
        found: dict[str, Any] = {
            "classes": self.classes,
            "image shape": str(self.train.images.shape[1:]),
            "pixel range": str(dict(self.levels)),
        }
        for split, word in WORDS.items():
            digest, count = hashlib.sha256(), 0
            if examples := getattr(self, split):
                keys = self.keys[split] if self.keys else pixel_keys(examples.images)
                digest.update(keys.tobytes() + np.asarray(examples.labels, np.int32).tobytes())
                count = len(keys)
            found[f"{word} set"] = {"count": count, "digest": digest.hexdigest()[:32]}
        return found

    @property
    def example(self) -> NDArray[np.uint8]:
        """A batch of one image, from which a model takes its shapes."""
        return np.asarray(self.train.images[:1])

    def for_training(
        self, batch_size: int, target_accuracy: float | None = None, mesh: Mesh | None = None
    ) -> Data:
        """Images that are still on disk are streamed. Others are copied to every device."""
        if batch_size > (count := len(self.train.labels)):
            raise InputError(
                f"batch_size={batch_size} is larger than the {count:,} training examples "
                "(those held out for validation or testing do not count)"
            )
        if mesh and batch_size % mesh.size:
            raise InputError(
                f"batch_size={batch_size} does not divide among {mesh.size} devices: "
                f"make it a multiple of {mesh.size}, or set devices"
            )
        if target_accuracy and self.valid is None:
            raise InputError("target_accuracy needs a validation set: raise data.valid")

        if isinstance(self.train.images, np.ndarray):
            require_memory(self.train.images.nbytes, "without data.stream=true, the training set")
            train, valid = sharding.replicated(self.train, mesh), self.valid
        else:
            train = Stream(count, batch_size, partial(self._block, mesh=mesh))
            valid = self.valid and _resident_part(self.valid)
        return Data(train, valid and valid.sharded(mesh))

    def _block(self, rows: NDArray[Any], mesh: Mesh | None) -> Examples:
        size = rows.size * self.train.bytes_each // (mesh.size if mesh else 1)
        require_room(size, f"the batches of a chunk of {len(rows):,} steps", "Lower every.")
        return Examples(*(sharding.shard_rows(array, rows, mesh) for array in self.train))


def sample_batch(train: Any, key: jax.Array, step_number: jax.Array, size: int) -> Examples:
    """The batch for a step, of which each device takes a share."""
    return sharding.shard(minibatch(train, key, step_number, size))


def _resident_part(valid: Examples) -> Examples:
    """Validation runs inside the compiled chunk, so its examples must stay on the device."""
    part = valid.spread(min(STREAMED_VALID_EXAMPLES, STREAMED_VALID_BYTES // valid.bytes_each))
    if (count := len(part.labels)) < len(valid.labels):
        log.info(
            "Validating on %s of the %s held-out images", f"{count:,}", f"{len(valid.labels):,}"
        )
    return part


def make_dataset(
    classes: Sequence[str],
    splits: Mapping[str, Examples],
    valid: float,
    method: Method = "content",
    *,
    keys: Mapping[str, Keys] | None = None,
    names: Mapping[str, Sequence[Any]] | None = None,
    levels: Levels | None = None,
) -> Dataset:
    """Complete `splits`, which has at least "train", by holding out examples.

    A lone validation split serves as the test set, as it does for ImageNet. `keys` are hashes of
    the images' files, if they have any, and `names` are for messages.
    """
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise InputError(f"the data must have 2 to {MAX_CLASSES:,} classes, not {len(classes):,}")
    parts = {}
    for split, examples in splits.items():
        own = keys[split] if keys else pixel_keys(examples.images)
        named = np.array(names[split], object) if names else np.arange(len(own))
        parts[split] = _Part(examples, own, named)
    if "test" not in parts and "valid" in parts:
        parts["test"] = parts.pop("valid")

    for split, fraction in (("test", TEST_FRACTION), ("valid", valid)):
        if split in parts:
            continue
        train, labels = parts["train"], parts["train"].examples.labels
        if method == "count":
            held = by_count(labels, fraction)
        else:
            held = by_content(train.keys, labels, fraction, split, classes)
        if held.any():
            parts["train"], parts[split] = train.take(~held), train.take(held)
        elif split == "test":
            raise InputError("there are too few images to hold out a test set: each class has one")

    parts = {split: parts[split] for split in WORDS if split in parts}
    report(classes, {split: part.listing(bool(names)) for split, part in parts.items()})
    validation = parts["valid"].examples if "valid" in parts else None
    final = parts["train"].examples, validation, parts["test"].examples
    known = {split: part.keys for split, part in parts.items()}
    return Dataset(list(classes), *final, known, levels or {})


class _Part(NamedTuple):
    examples: Examples
    keys: Keys
    names: NDArray[Any]

    def take(self, rows: NDArray[np.bool_]) -> "_Part":
        return _Part(self.examples.take(rows), self.keys[rows], self.names[rows])

    def listing(self, keyed_by_file: bool) -> Listing:
        """Files that differ may hold the same pixels, which shows once they are decoded."""
        images, labels = self.examples
        decoded = keyed_by_file and isinstance(images, np.ndarray)
        return Listing(labels, pixel_keys(images) if decoded else self.keys, self.names)


def require_room(size: int, what: str, cure: str) -> None:
    if size > MAX_BYTES:
        raise InputError(
            f"{what} would take {size / 2**30:,.1f} GiB; the limit is {MAX_BYTES / 2**30:g}. {cure}"
        )
    try:
        require_memory(
            2 * size, f"holding {what}", on_host=True
        )  # as read, and as split or stacked
    except OutOfMemory as error:
        raise InputError(f"{error}. {cure}") from error


def existing_folder(path: str) -> Path:
    folder = expanded(path)
    if not path or not folder.is_dir():
        problem = "is a file, not a folder" if folder.is_file() else "does not exist"
        raise InputError(f"data.path: {path!r} {problem}")
    return folder

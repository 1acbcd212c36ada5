"""What every reader returns, and how examples are held out."""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh
from numpy.typing import NDArray

from hotloop import sharding
from hotloop.inputs import InputError
from hotloop.loop import Stream, minibatch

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


def make_dataset(classes: Sequence[str], splits: Mapping[str, Examples], valid: float) -> Dataset:
    """Complete `splits`, which has at least "train", by holding out examples.

    A lone validation split serves as the test set, as it does for ImageNet.
    """
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise InputError(f"the data must have 2 to {MAX_CLASSES:,} classes, not {len(classes):,}")
    train, validation, test = splits["train"], splits.get("valid"), splits.get("test")
    if test is None:
        validation, test = None, validation
    if test is None:
        train, test = hold_out(train, TEST_FRACTION)
    if test is None:
        raise InputError("there are too few images to hold out a test set: each class has one")
    if validation is None:
        train, validation = hold_out(train, valid)
    return Dataset(list(classes), train, validation, test)


def hold_out(examples: Examples, fraction: float) -> tuple[Examples, Examples | None]:
    """Split off `fraction` of each class, the same rows on every run. Each class keeps one."""
    # NumPy promises that RandomState's stream never changes; Generator's may.
    order = np.random.RandomState(0).permutation(len(examples.labels))
    order = order[np.argsort(examples.labels[order], kind="stable")]
    counts = np.bincount(examples.labels)
    held = np.zeros(len(order), bool)
    for first, count in zip(counts.cumsum() - counts, counts, strict=True):
        if fraction and count > 1:
            held[order[first : first + np.clip(round(fraction * count), 1, count - 1)]] = True
    return (examples.take(~held), examples.take(held)) if held.any() else (examples, None)


def require_room(size: int, what: str, cure: str) -> None:
    if size > MAX_BYTES:
        raise InputError(
            f"{what} would take {size / 2**30:,.1f} GiB; the limit is {MAX_BYTES / 2**30:g}. {cure}"
        )


def existing_folder(path: str) -> Path:
    folder = Path(path).expanduser()
    if not path or not folder.is_dir():
        problem = "is a file, not a folder" if folder.is_file() else "does not exist"
        raise InputError(f"data.path: {path!r} {problem}")
    return folder

"""What every reader returns, and how examples are held out."""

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
from hotloop.vision.data.depth import Levels
from hotloop.vision.data.holdout import fingerprints
from hotloop.vision.data.holdout.catalog import (
    Catalog,
    Rows,
    in_turn,
    pictures_among,
    with_a_test_split,
)
from hotloop.vision.data.holdout.census import report
from hotloop.vision.data.holdout.copies import Numbers
from hotloop.vision.data.holdout.splits import WORDS, Keys, Mask, Method, pixel_keys, summary_of
from hotloop.vision.data.holdout.trained_on import Record, TrainedOn
from hotloop.vision.data.on_disk import LazyImages

MAX_BYTES = 8 * 2**30
MAX_CLASSES = 100_000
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


class Holdout(NamedTuple):
    """Where a data set's images are, and which of them count in a score."""

    catalog: Catalog
    rows: Rows
    left_out: Mask  # of the catalog: the held-out images that a model will have seen
    official: bool = False  # whether the test set is a benchmark's, whose score others publish
    earlier: TrainedOn | None = None  # by the weights that the run begins with

    @property
    def trained_keys(self) -> Keys:
        return np.union1d((self.earlier or TrainedOn()).keys, self.catalog.keys[self.rows["train"]])

    @property
    def record(self) -> Record:
        return Record(self.earlier or TrainedOn(), TrainedOn.of(self.catalog, self.rows["train"]))


@dataclass(frozen=True)
class Dataset:
    classes: list[str]
    train: Examples
    valid: Examples | None
    test: Examples
    keys: Mapping[str, Keys] = field(default_factory=dict)  # each split's hashes of its images
    levels: Levels = field(default_factory=dict)  # of images with more than 8 bits
    holdout: Holdout | None = None

    def holdout_or_default(self) -> Holdout:
        """A data set that was put together by hand has none."""
        if self.holdout:
            return self.holdout
        splits = {split: part for split in WORDS if (part := getattr(self, split))}
        catalog = catalog_of(self.classes, splits, self.keys)
        return Holdout(catalog, catalog.given, catalog.across(catalog.given))

    def images_at(self, rows: Numbers) -> LazyImages:
        """By their rows in the catalog."""
        splits = self.holdout_or_default().rows

        def read(wanted: Numbers) -> NDArray[np.uint8]:
            images = np.empty((len(wanted), *self.train.images.shape[1:]), np.uint8)
            for split, own in splits.items():
                if (here := np.isin(wanted, own)).any():
                    images[here] = getattr(self, split).images[own.searchsorted(wanted[here])]
            return images

        return LazyImages(read, rows, self.train.images.shape[1:])

    def parts(self) -> dict[str, Any]:
        """What a resume must find unchanged."""
        found: dict[str, Any] = {
            "classes": self.classes,
            "image shape": str(self.train.images.shape[1:]),
            "pixel range": str(dict(self.levels)),
        }
        for split, word in WORDS.items():
            keys, labels = np.empty(0, np.uint64), np.empty(0)
            if examples := getattr(self, split):
                keys = self.keys[split] if self.keys else pixel_keys(examples.images)
                labels = examples.labels
            found[f"{word} set"] = summary_of(keys, labels)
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
        valid = self._scored_in_validation()
        if target_accuracy and valid is None:
            raise InputError("target_accuracy needs a validation set: raise data.valid")

        if isinstance(self.train.images, np.ndarray):
            require_memory(self.train.images.nbytes, "without data.stream=true, the training set")
            train = sharding.replicated(self.train, mesh)
        else:
            train = Stream(count, batch_size, partial(self._block, mesh=mesh))
            valid = valid and _resident_part(valid)
        return Data(train, valid and valid.sharded(mesh))

    def _scored_in_validation(self) -> Examples | None:
        if self.valid is None:
            return None
        holdout = self.holdout_or_default()
        new = ~holdout.left_out[holdout.rows["valid"]]
        return self.valid.take(new) if new.any() else None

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


def catalog_of(
    classes: Sequence[str],
    splits: Mapping[str, Examples],
    keys: Mapping[str, Keys] | None = None,
    prints: Mapping[str, fingerprints.Fingerprints] | None = None,
) -> Catalog:
    """Of each split in turn. Hashes and fingerprints that are not given come from the pixels."""
    keys = keys or {name: pixel_keys(part.images) for name, part in splits.items()}
    prints = prints or {name: fingerprints.of_images(part.images) for name, part in splits.items()}
    every_print = np.concatenate([prints[name] for name in splits])
    return Catalog(
        list(classes),
        in_turn({name: len(part.labels) for name, part in splits.items()}),
        np.concatenate([part.labels for part in splits.values()]),
        np.concatenate([keys[name] for name in splits]),
        every_print,
        pictures_among(every_print),
    )


def from_catalog(
    catalog: Catalog,
    splits: Mapping[str, Examples],
    valid: float,
    method: Method,
    *,
    levels: Levels | None = None,
    official: bool = False,
) -> Dataset:
    """`splits` are the data's own. `official` says that its test set is a benchmark's."""
    if not 2 <= (count := len(catalog.classes)) <= MAX_CLASSES:
        raise InputError(f"the data must have 2 to {MAX_CLASSES:,} classes, not {count:,}")
    rows, parts = catalog.splits(method, valid), with_a_test_split(splits)
    holdout = Holdout(catalog, rows, catalog.across(rows), official and "test" in parts)
    report(catalog, rows, holdout.left_out, published=holdout.official)

    pool, first = parts.pop("train"), catalog.given["train"][0]
    for split in rows.keys() - parts.keys():
        is_whole = len(rows[split]) == len(pool.labels)  # and so needs no copy
        parts[split] = pool if is_whole else pool.take(rows[split] - first)
    keys = {split: catalog.keys[rows[split]] for split in rows}
    final = parts["train"], parts.get("valid"), parts["test"]
    return Dataset(list(catalog.classes), *final, keys, levels or {}, holdout)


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

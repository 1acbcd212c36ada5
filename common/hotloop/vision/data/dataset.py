"""What every reader returns, and how examples are held out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hotloop.inputs import InputError

MAX_BYTES = 8 * 2**30
MAX_CLASSES = 100_000
TEST_FRACTION = 0.2


class Examples(NamedTuple):
    images: Any  # uint8, (count, height, width, channels); a NumPy or JAX array
    labels: Any  # int32, (count,)

    def take(self, rows: Any) -> "Examples":
        return Examples(self.images[rows], self.labels[rows])


class Data(NamedTuple):
    """What a training loop may see."""

    train: Examples
    valid: Examples | None


@dataclass(frozen=True)
class Dataset:
    classes: list[str]
    train: Examples
    valid: Examples | None
    test: Examples

    def for_training(self, batch_size: int, target_accuracy: float | None = None) -> Data:
        if batch_size > (count := len(self.train.labels)):
            raise InputError(
                f"batch_size={batch_size} is larger than the {count:,} training examples "
                "(those held out for validation or testing do not count)"
            )
        if target_accuracy and self.valid is None:
            raise InputError("target_accuracy needs a validation set: raise data.valid")
        return Data(self.train, self.valid)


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

"""All that is known of a data set's images but their pixels, and the splits that follow from it."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hotloop.inputs import InputError
from hotloop.vision.data.cache import cached
from hotloop.vision.data.holdout import copies
from hotloop.vision.data.holdout.copies import Numbers
from hotloop.vision.data.holdout.fingerprints import Fingerprints
from hotloop.vision.data.holdout.splits import WORDS, Keys, Mask, Method, held_out

TEST_FRACTION = 0.2

Rows = dict[str, Numbers]  # of each split, in the catalog


class Catalog(NamedTuple):
    """A row for each image."""

    classes: Sequence[str]
    given: Rows  # the data's own splits
    labels: NDArray[Any]
    keys: Keys  # a hash of its file, or of its pixels
    prints: Fingerprints
    pictures: Numbers  # which copies share
    groups: Keys | None = None  # a hash of its patient's name, or its video's
    names: Sequence[Any] | None = None  # for messages

    @property
    def families(self) -> Numbers:
        """A number that images share if to train on one is to have seen the other."""
        return self.pictures if self.groups is None else copies.joined(self.pictures, self.groups)

    def splits(self, method: Method, valid: float) -> Rows:
        """Its own, completed by holding out. A lone validation split is the test set."""
        rows = with_a_test_split(self.given)
        keys = self.keys if self.groups is None else self.groups
        together = self.families if method == "picture" else self.groups
        for split, fraction in (("test", TEST_FRACTION), ("valid", valid)):
            if split in rows:
                continue
            train = rows["train"]
            units = np.arange(len(train)) if together is None else together[train]
            examples = keys[train], self.labels[train], units
            held = held_out(*examples, method, fraction, split, self.classes)
            if held.any():
                rows["train"], rows[split] = train[~held], train[held]
            elif split == "test":
                raise InputError(self._why_no_test_set(len(np.unique(units)) < len(units)))
        return {split: rows[split] for split in WORDS if split in rows}

    def across(self, rows: Rows) -> Mask:
        """The held-out images that have one of their family in an earlier split."""
        families, found = self.families, np.zeros(len(self.keys), bool)
        met = np.zeros(len(self.keys), bool)
        for part in rows.values():
            found[part] = met[families[part]]
            met[families[part]] = True
        return found

    def _why_no_test_set(self, some_are_together: bool) -> str:
        fault = "there are too few images to hold out a test set"
        if self.groups is not None:
            count = len(np.unique(self.families))
            return f"{fault}: data.group makes {count:,} groups, and each class needs one to train"
        if some_are_together:
            return f"{fault}: those of each class are copies of one picture"
        return f"{fault}: each class has one"


def with_a_test_split(splits: Mapping[str, Any]) -> dict[str, Any]:
    """Validation serves where there is none, as it does for ImageNet."""
    has_none = "test" not in splits
    return {"test" if has_none and name == "valid" else name: x for name, x in splits.items()}


def in_turn(counts: Mapping[str, int]) -> Rows:
    """The rows of splits that follow each other."""
    ends = np.cumsum(list(counts.values()))
    return {
        name: np.arange(end - counts[name], end) for name, end in zip(counts, ends, strict=True)
    }


def pictures_among(prints: Fingerprints) -> Numbers:
    digest = hashlib.sha256(np.ascontiguousarray(prints).data).hexdigest()
    return cached(["copies", digest], list, lambda: {"copies": copies.pictures(prints)})["copies"]

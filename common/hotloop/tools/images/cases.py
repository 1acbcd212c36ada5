"""The images that `evaluate` is asked for, and which of them the model has seen."""

import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from hotloop.inputs import InputError
from hotloop.tools.images.evaluation import Case
from hotloop.tools.images.inference import levels_of
from hotloop.vision import unseen
from hotloop.vision.data import Dataset
from hotloop.vision.data.dataset import existing_folder
from hotloop.vision.data.decode import Pixels, decode_as, pixels_as
from hotloop.vision.data.folder import catalog_of_files, fingerprints_of_files
from hotloop.vision.data.holdout.catalog import Catalog, Rows, in_turn, with_a_test_split
from hotloop.vision.data.holdout.copies import Numbers
from hotloop.vision.data.holdout.splits import WORDS, key_of
from hotloop.vision.data.listing import Layout, Listing, list_folder
from hotloop.vision.data.on_disk import LazyImages
from hotloop.vision.saved import Classifier

log = logging.getLogger(__name__)


class Chosen(NamedTuple):
    split: str
    cases: list[Case]
    official: bool  # whether they are a benchmark's test set, and the model is one for it


class _Images(NamedTuple):
    catalog: Catalog
    rows: Rows
    name: Callable[[int], str]
    read: Callable[[int], Pixels]  # as the model takes it


def in_folder(
    classifier: Classifier, model: Path | None, split: str | None, keys: dict[str, Any]
) -> Chosen:
    """By default its own test split, or all of one that has none. `model` is None for timm's."""
    layout = Layout(**{name: keys[name] for name in Layout._fields})
    listing = list_folder(existing_folder(keys["path"]), layout, to_train=False)
    rows = with_a_test_split(listing.given)
    split = split or ("test" if "test" in rows else "all")
    is_own = split != "train" and split in rows
    if is_own and not model:  # the others need not even be read
        listing = _only(listing, split, rows[split])
        rows = listing.given

    files, levels = listing.files, levels_of(classifier, listing.files)
    size = max(classifier.image_shape[:2])
    hashes = np.fromiter(map(_key_of, files), np.uint64)
    prints = fingerprints_of_files(files, hashes, size, levels, any_may_fail=True)
    catalog = catalog_of_files(listing, hashes, prints)
    if not is_own and split != "all":
        rows = catalog.splits(keys["split"], keys["valid"])

    def read(row: int) -> Pixels:
        return decode_as(files[row], classifier.image_shape, levels, classifier.fit)

    images = _Images(catalog, rows, lambda row: str(files[row]), read)
    return _chosen(images, split, classifier, model, official=keys["official"] and is_own)


def in_dataset(classifier: Classifier, model: Path | None, split: str, dataset: Dataset) -> Chosen:
    holdout = dataset.holdout_or_default()
    places = {
        int(row): (part, place)
        for part, rows in holdout.rows.items()
        for place, row in enumerate(rows)
    }

    def read(row: int) -> Pixels:
        part, place = places[row]
        pixels = np.asarray(getattr(dataset, part).images[place : place + 1])[0]
        if pixels.shape == classifier.image_shape:
            return pixels
        if pixels.shape[2] not in (1, 3):
            raise InputError(f"the model takes images of {classifier.image_shape}")
        image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
        return pixels_as(image, classifier.image_shape, classifier.fit)

    if (shape := dataset.test.images.shape[1:]) != classifier.image_shape:
        log.warning(
            "The images are %s, and are made %s for the model", shape, classifier.image_shape
        )
    images = _Images(holdout.catalog, holdout.rows, lambda row: "{}[{}]".format(*places[row]), read)
    return _chosen(images, split, classifier, model, official=holdout.official)


def _chosen(
    images: _Images, split: str, classifier: Classifier, model: Path | None, *, official: bool
) -> Chosen:
    catalog = images.catalog
    rows = {part: images.rows[part] for part in WORDS if part in images.rows}
    if split != "all" and split not in rows:
        raise InputError(f"the data has no {split} split")
    wanted = np.concatenate(list(rows.values())) if split == "all" else rows[split]

    def read_all(some: Numbers) -> Pixels:
        return np.array([images.read(int(row)) for row in some])

    seen = np.zeros(len(catalog.keys), bool)
    if model:
        lazily = partial(LazyImages, read_all, image_shape=classifier.image_shape)
        history = unseen.history_of(model, catalog, lazily)
        if not history.is_whole and split != "train":
            log.warning("%s", unseen.doubt_of(model))
        trained, across = history.among(catalog), catalog.across(rows)
        official = official and not (trained & ~across)[wanted].any()
        seen = trained if split == "all" else trained | across  # as a run scores a split

    labels, families = catalog.labels, catalog.families
    cases = [
        Case(
            images.name(row),
            catalog.classes[labels[row]],
            partial(images.read, row),
            int(families[row]),
            bool(seen[row]),
        )
        for row in wanted.tolist()
    ]
    return Chosen(split, cases, official and split == "test")


def _only(listing: Listing, split: str, rows: Numbers) -> Listing:
    classes, _, labels, files, groups = listing
    groups = None if groups is None else groups[rows]
    return Listing(
        classes, in_turn({split: len(rows)}), labels[rows], [files[n] for n in rows], groups
    )


def _key_of(file: Path) -> int:
    try:
        return key_of(file.read_bytes())
    except OSError:  # it is named when its turn comes
        return 0

"""What a run of format 1 or 2 was trained on. It kept a checksum, and at most 1,000 hashes."""

from collections.abc import Callable
from typing import Any

import numpy as np

from hotloop.inputs import InputError
from hotloop.run.checkpointing.identity import Identity
from hotloop.run.checkpointing.records import Metadata
from hotloop.vision.data.holdout.catalog import Catalog
from hotloop.vision.data.holdout.copies import Numbers
from hotloop.vision.data.holdout.splits import summary_of
from hotloop.vision.data.holdout.trained_on import TrainedOn

Images = Callable[[Numbers], Any]  # from rows of the catalog to their `LazyImages`


def trained_among(catalog: Catalog, images: Images, about: Metadata) -> TrainedOn:
    """Its split is made again. Where the data has changed, all that it may have had counts."""
    data = about.config.get("data")
    data = data if isinstance(data, dict) else {}
    by_content = data.get("split") == "content"
    try:
        fraction = float(data.get("valid", 0.1))
        train = catalog._replace(groups=None).splits("content" if by_content else "count", fraction)
    except (InputError, TypeError, ValueError):
        train = catalog.given
    if _is_the_same(catalog, images, rows := train["train"], about):
        return TrainedOn.of(catalog, rows, is_whole=not about.leaked)

    hashes = np.array(about.trained, np.uint64)
    found = np.flatnonzero(np.isin(catalog.keys, hashes))
    is_whole = bool(len(hashes) and np.isin(hashes, catalog.keys).all()) and not about.leaked
    if not len(found) or len(hashes) == about.parts.get("training set", {}).get("count"):
        return TrainedOn.of(catalog, found, is_whole=is_whole)
    # By content, an image stays where it was. By count, any may have moved.
    guesses = rows if by_content else found[:0], catalog.given["train"]
    fitting = (each for each in guesses if np.isin(catalog.keys[found], catalog.keys[each]).all())
    return TrainedOn.of(catalog, next(fitting, np.arange(len(catalog.keys))), is_whole=is_whole)


def _is_the_same(catalog: Catalog, images: Images, rows: Numbers, about: Metadata) -> bool:
    labels = catalog.labels[rows].astype(np.int32)
    if "training set" in about.parts:
        return about.parts["training set"] == summary_of(catalog.keys[rows], labels)
    try:
        return about.data == Identity.of((images(rows), labels)).sample
    except InputError:  # one of them cannot be read, so it was not trained on
        return False

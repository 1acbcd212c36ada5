"""A folder of images, labelled by a folder for each class or by CSV files."""

import hashlib
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, FiniteFloat

from hotloop.inputs import Fraction
from hotloop.vision.data.cache import Arrays, cached
from hotloop.vision.data.dataset import Dataset, Examples, existing_folder, from_catalog
from hotloop.vision.data.decode import Encoded, Side, decode_splits, fingerprints_of, survey
from hotloop.vision.data.depth import KINDS, Levels, levels_for
from hotloop.vision.data.holdout.catalog import Catalog, pictures_among
from hotloop.vision.data.holdout.fingerprints import Fingerprints
from hotloop.vision.data.holdout.splits import Keys, Method
from hotloop.vision.data.layout import Splits
from hotloop.vision.data.lazy import lazily_decoded, should_stream
from hotloop.vision.data.listing import Layout, Listing, list_folder


def _rising(pair: tuple[float, float]) -> tuple[float, float]:
    if pair[0] >= pair[1]:
        raise ValueError("should be [black,white], with black the lower")
    return pair


Range = Annotated[tuple[FiniteFloat, FiniteFloat], AfterValidator(_rising)]


def load_folder(
    path: str,
    size: Side | None = None,
    valid: Fraction = 0.1,
    stream: bool | None = None,
    *,
    split: Method = "picture",
    splits: Splits = "auto",
    labels: str = "auto",
    label_column: str | list[str] | None = None,
    split_column: str = "auto",
    group: str | None = None,
    official: bool = False,
    range: Range | None = None,
) -> Dataset:
    layout = Layout(splits, labels, label_column, split_column, group)
    listing = list_folder(existing_folder(path), layout)
    files = listing.files

    surveyed = cached(["survey"], lambda: files, lambda: survey(files))
    levels = levels_for(surveyed["spans"], files, range and dict.fromkeys(KINDS, range))
    images, prints = _images(files, surveyed["keys"], size, levels, should_stream(stream))

    catalog = catalog_of_files(listing, surveyed["keys"], prints)
    cuts = {part: slice(rows[0], rows[-1] + 1) for part, rows in listing.given.items()}
    examples = {part: Examples(images[cut], listing.labels[cut]) for part, cut in cuts.items()}
    return from_catalog(catalog, examples, valid, split, levels=levels, official=official)


def catalog_of_files(listing: Listing, keys: Keys, prints: Fingerprints) -> Catalog:
    classes, given, labels, files, groups = listing
    return Catalog(classes, given, labels, keys, prints, pictures_among(prints), groups, files)


def fingerprints_of_files(
    files: list[Path], keys: Keys, size: int | None, levels: Levels, *, any_may_fail: bool = False
) -> Fingerprints:
    def compute() -> Arrays:
        images = (Encoded(str(file), file, 0, levels) for file in files)
        return {"prints": fingerprints_of(images, len(files), size, any_may_fail=any_may_fail)}

    # The files' hashes stand for them, which spares another look at each.
    digest = hashlib.sha256(keys.tobytes()).hexdigest()
    return cached(["prints", digest, size, levels, any_may_fail], list, compute)["prints"]


def _images(
    files: list[Path], keys: Keys, size: int | None, levels: Levels, stream: bool
) -> tuple[Any, Fingerprints]:
    def encoded(row: int) -> Encoded:
        return Encoded(str(files[row]), files[row], 0, levels)

    def decode() -> Arrays:
        decoded = decode_splits({"all": map(encoded, range(len(files)))}, len(files), size)["all"]
        return {"images": decoded.images, "prints": decoded.prints}

    if stream:
        prints = fingerprints_of_files(files, keys, size, levels)
        return lazily_decoded(encoded, len(files), size), prints
    arrays = cached(["folder", size, levels], lambda: files, decode)
    return arrays["images"], arrays["prints"]

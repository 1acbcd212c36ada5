"""Any image/label data set of TensorFlow Datasets, by name. TFDS is imported only if needed."""

import os
import re
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from hotloop.files import expanded
from hotloop.inputs import Fraction, InputError, first_line
from hotloop.vision.data import emnist
from hotloop.vision.data.cache import Arrays, cached
from hotloop.vision.data.dataset import Dataset, Examples, catalog_of, from_catalog
from hotloop.vision.data.decode import Encoded, Side, decode_splits, fingerprints_of
from hotloop.vision.data.depth import FULL
from hotloop.vision.data.holdout.catalog import in_turn
from hotloop.vision.data.holdout.splits import Method, key_of
from hotloop.vision.data.lazy import lazily_decoded, should_stream
from hotloop.vision.data.tensorflow.builders import (
    feature_names,
    prepared_builder,
    prepared_versions,
)
from hotloop.vision.data.tensorflow.records import RandomAccess, read_records, record_positions

# name[/config][:version]. A `namespace:name` would fetch and run a builder from elsewhere.
_NAME = re.compile(r"(?P<base>[a-z]\w*)(/\w[\w.+-]*)?(:[\d*]+\.[\d*]+\.[\d*]+)?")


def load_tfds(
    name: str,
    path: str | None = None,
    train_split: str = "train",
    test_split: str | None = None,
    size: Side | None = None,
    valid: Fraction = 0.1,
    download: bool = True,
    stream: bool | None = None,
    *,
    split: Method = "picture",
    upright: bool = True,
) -> Dataset:
    """Load `name` from the TFDS folder `path`, downloading and preparing it if it is not there."""
    if not (parts := _NAME.fullmatch(name)):
        raise InputError(f"data.name={name}: should be like mnist, emnist/letters or mnist:3.0.1")
    root = expanded(path or os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets")

    def opened() -> _Records:
        info = prepared_builder(name, root, download).info
        subset = info.config_name if upright and info.name == "emnist" else None
        return _Records(info, _shards_by_split(info, train_split, test_split), subset)

    settings = ["tfds", name, train_split, test_split, size, upright]
    sources = partial(prepared_versions, root / parts["base"])
    if should_stream(stream):
        records = opened()
        arrays = cached([*settings, "index"], sources, lambda: records.index(size))
        examples = records.on_disk(_splits_in(arrays), size)
    else:
        examples = _splits_in(arrays := cached(settings, sources, lambda: opened().decoded(size)))
    keys, prints = ({x: arrays[f"{x}_{kind}"] for x in examples} for kind in ("keys", "prints"))
    catalog = catalog_of(arrays["classes"].tolist(), examples, keys, prints)
    official = test_split in (None, "test", "validation") and bool(arrays["is_whole"])
    return from_catalog(catalog, examples, valid, split, levels=FULL, official=official)


def _splits_in(arrays: Arrays) -> dict[str, Examples]:
    parts = [name.removesuffix("_keys") for name in arrays if name.endswith("_keys")]
    return {part: Examples(arrays[f"{part}_images"], arrays[f"{part}_labels"]) for part in parts}


class _Records:
    """The chosen splits of a prepared set. `subset` is EMNIST's, if it is to be put right."""

    def __init__(self, info: Any, shards: dict[str, list[Any]], subset: str | None) -> None:
        self._info, self._shards, self._subset = info, shards, subset
        self._features = feature_names(info)
        self._keys: dict[str, list[int]] = {split: [] for split in shards}
        self._labels: dict[str, list[int]] = {split: [] for split in shards}

    def decoded(self, size: int | None) -> Arrays:
        count = sum(shard.take for files in self._shards.values() for shard in files)
        splits = decode_splits({split: self._read(split) for split in self._shards}, count, size)
        return self._as_arrays(splits)

    def index(self, size: int | None) -> Arrays:
        """In place of each image is its position."""
        found = {}
        for split, files in self._shards.items():
            positions = np.concatenate([record_positions(file) for file in files])
            found[split] = positions, fingerprints_of(self._read(split), len(positions), size)
        return self._as_arrays(found)

    def on_disk(self, index: dict[str, Examples], size: int | None) -> dict[str, Examples]:
        files = [shard for split in index for shard in self._shards[split]]
        ends = np.cumsum([shard.take for shard in files])
        positions = np.concatenate([examples.images for examples in index.values()])
        records = RandomAccess()

        def fetch(row: int) -> Encoded:
            number = ends.searchsorted(row, "right")
            shard = files[number]
            name = f"record {row - ends[number] + shard.take + shard.skip} of {shard.filename}"
            record = records.read(shard.filename, int(positions[row]))
            return _parsed(record, name, *self._features)._replace(transposed=bool(self._subset))

        images = lazily_decoded(fetch, len(positions), size)
        rows = in_turn({split: len(examples.labels) for split, examples in index.items()})
        return {split: Examples(images[rows[split]], index[split].labels) for split in index}

    def _read(self, split: str) -> Iterator[Encoded]:
        """Their keys and labels are noted on the way."""
        for image in _examples(self._shards[split], *self._features):
            self._keys[split].append(key_of(image.content))
            self._labels[split].append(image.label)
            yield image._replace(transposed=bool(self._subset))

    def _as_arrays(self, splits: Mapping[str, tuple[Any, Any]]) -> Arrays:
        info, subset = self._info, self._subset
        classes = list(emnist.CLASSES[subset]) if subset else info.features[self._features[1]].names
        # TFDS stops after 14,800 of the 20,800 test letters.
        is_whole = (info.name, info.config_name) != ("emnist", "letters")
        arrays = {"classes": np.array(classes), "is_whole": np.array(is_whole)}
        for split, (images, prints) in splits.items():
            labels = np.array(self._labels[split], np.int32)
            arrays[f"{split}_images"], arrays[f"{split}_prints"] = images, prints
            arrays[f"{split}_labels"] = emnist.from_zero(labels, subset) if subset else labels
            arrays[f"{split}_keys"] = np.array(self._keys[split], np.uint64)
        return arrays


def _shards_by_split(info: Any, train_split: str, test_split: str | None) -> dict[str, list[Any]]:
    image_key, label_key = feature_names(info)
    wanted = {"train": train_split}
    if test_split:
        wanted["test"] = test_split
    else:
        named = {"valid": "validation", "test": "test"}
        unused = set(info.splits) - set(re.findall(r"\w+", train_split))
        wanted |= {split: name for split, name in named.items() if name in unused}

    shards = {split: _shards(info, spec) for split, spec in wanted.items()}
    if not test_split and "test" in shards:
        first = next(_examples(shards["test"], image_key, label_key, check=False))
        if first.label < 0:  # a competition's test set, with its labels withheld
            del shards["test"]
    if not _rows(shards["train"]).isdisjoint(_rows(shards.get("test", []))):
        raise InputError(f"the splits {train_split} and {wanted['test']} share examples")
    return shards


def _shards(info: Any, spec: str) -> list[Any]:
    try:
        shards = [shard for shard in info.splits[spec].file_instructions if shard.take]
    except (AssertionError, KeyError, ValueError) as error:
        raise InputError(
            f"cannot read the split {spec!r} of {info.name}, which has {', '.join(info.splits)}: "
            f"{first_line(error)}"
        ) from error
    if not shards:
        raise InputError(f"the split {spec!r} of {info.name} is empty")
    return shards


def _rows(shards: list[Any]) -> set[tuple[str, int]]:
    return {(s.filename, row) for s in shards for row in range(s.skip, s.skip + s.take)}


def _examples(
    shards: list[Any], image_key: str, label_key: str, check: bool = True
) -> Iterator[Encoded]:
    for shard in shards:
        for index, record in enumerate(read_records(shard), start=shard.skip):
            image = _parsed(record, f"record {index} of {shard.filename}", image_key, label_key)
            if check and image.label < 0:
                raise InputError(f"{image.name} has no label; choose a labelled split")
            yield image


def _parsed(record: bytes, name: str, image_key: str, label_key: str) -> Encoded:
    from google.protobuf.message import DecodeError
    from tensorflow_datasets.proto import tf_example_pb2

    try:
        features = tf_example_pb2.Example.FromString(record).features.feature
        image, label = features[image_key].bytes_list, features[label_key].int64_list
        return Encoded(name, image.value[0], label.value[0])
    except (DecodeError, IndexError) as error:
        raise InputError(f"{name} is damaged") from error

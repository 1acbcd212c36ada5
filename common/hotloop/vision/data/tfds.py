"""Any image/label data set of TensorFlow Datasets, by name. TFDS is imported only if needed."""

import importlib.util
import logging
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from hotloop.files import expanded
from hotloop.inputs import Fraction, InputError, first_line
from hotloop.vision.data.cache import Arrays, cached
from hotloop.vision.data.dataset import Dataset, Examples, make_dataset
from hotloop.vision.data.decode import Encoded, Side, decode_splits
from hotloop.vision.data.depth import FULL
from hotloop.vision.data.lazy import lazily_decoded, should_stream
from hotloop.vision.data.splits import Method, key_of
from hotloop.vision.data.tfds_patches import importing_nothing, preparing
from hotloop.vision.data.tfds_records import RandomAccess, read_records, record_positions

# name[/config][:version]. A `namespace:name` would fetch and run a builder from elsewhere.
_NAME = re.compile(r"(?P<base>[a-z]\w*)(/\w[\w.+-]*)?(:[\d*]+\.[\d*]+\.[\d*]+)?")

log = logging.getLogger(__name__)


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
    split: Method = "content",
) -> Dataset:
    """Load `name` from the TFDS folder `path`, downloading and preparing it if it is not there."""
    if not (parts := _NAME.fullmatch(name)):
        raise InputError(f"data.name={name}: should be like mnist, emnist/letters or mnist:3.0.1")
    root = expanded(path or os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets")

    def prepared_versions() -> list[Path]:
        return sorted((root / parts["base"]).rglob("dataset_info.json"))

    def decode() -> Arrays:
        return _decode(_prepared_builder(name, root, download), train_split, test_split, size)

    settings = ["tfds", name, train_split, test_split, size]
    if should_stream(stream):
        info = _prepared_builder(name, root, download).info
        shards = _shards_by_split(info, train_split, test_split)
        arrays = cached([*settings, "index"], prepared_versions, lambda: _index(info, shards))
        examples = _on_disk(info, shards, _splits_in(arrays), size)
    else:
        examples = _splits_in(arrays := cached(settings, prepared_versions, decode))
    keys = {part: arrays[f"{part}_keys"] for part in examples}
    return make_dataset(arrays["classes"].tolist(), examples, valid, split, keys=keys, levels=FULL)


def _splits_in(arrays: Arrays) -> dict[str, Examples]:
    parts = [name.removesuffix("_keys") for name in arrays if name.endswith("_keys")]
    return {part: Examples(arrays[f"{part}_images"], arrays[f"{part}_labels"]) for part in parts}


def _as_arrays(info: Any, splits: dict[str, Examples], keys: dict[str, list[int]]) -> Arrays:
    arrays = {"classes": np.array(info.features[_feature_names(info)[1]].names)}
    for part, (images, labels) in splits.items():
        arrays |= {f"{part}_images": images, f"{part}_labels": labels}
        arrays[f"{part}_keys"] = np.array(keys[part], np.uint64)
    return arrays


def _keyed(info: Any, shards: list[Any], keys: list[int]) -> Iterator[Encoded]:
    """The examples. Their keys are added to the list on the way."""
    for image in _examples(shards, *_feature_names(info)):
        keys.append(key_of(image.content))
        yield image


def _prepared_builder(name: str, root: Path, download: bool) -> Any:
    logging.getLogger("absl").setLevel(logging.ERROR)
    import tensorflow_datasets as tfds
    from tensorflow_datasets.core import naming, read_only_builder, registered

    # Not tfds.builder: given an unknown name, it asks Google Cloud Storage for suggestions.
    base, options = naming.parse_builder_name_kwargs(name)
    try:
        if (root / str(base)).is_dir():  # TFDS would take a path such as /gs/NAME for a bucket
            with importing_nothing():
                builder = read_only_builder.builder_from_files(name, data_dir=root)
                _ = builder.info  # which is read on first use
            return builder
    except registered.DatasetNotFoundError:
        pass
    except Exception as error:
        raise InputError(f"cannot open {name} in {root}: {first_line(error)}") from error
    try:
        builder_class = registered.imported_builder_cls(str(base))
    except registered.DatasetNotFoundError as error:
        raise InputError(f"TFDS has no data set named {base}, and none is in {root}") from error
    if not download:
        raise InputError(f"{name} is not prepared in {root}, and data.download is false")

    if not sys.stderr.isatty():
        tfds.disable_progress_bar()
    file_format = "array_record" if importlib.util.find_spec("array_record") else "tfrecord"
    try:
        with preparing():
            builder = builder_class(data_dir=root, file_format=file_format, **options)
            _feature_names(builder.info)  # refuse before the download, not after it
            log.info("Downloading and preparing %s in %s", name, root)
            config = tfds.download.DownloadConfig(try_download_gcs=False)
            builder.download_and_prepare(download_config=config)
    except InputError:
        raise
    except Exception as error:  # a builder is arbitrary code, and may raise anything
        raise InputError(_explain(name, root, error)) from error
    return builder


def _explain(name: str, root: Path, error: Exception) -> str:
    import requests

    if isinstance(error, requests.RequestException):
        url = getattr(error.request, "url", "its server")
        return (
            f"cannot download {name}: the network is down, or {url} does not answer. Connect, "
            f"copy a prepared set into {root}, or use data=digits, data=idx or data=folder."
        )
    if isinstance(error, ImportError):
        return (
            f"preparing {name} needs a package that is not installed ({first_line(error)}). "
            "If that is TensorFlow: pip install tensorflow-cpu. Reading the set will not need it."
        )
    return f"cannot prepare {name}: {first_line(error)}"


def _decode(builder: Any, train_split: str, test_split: str | None, size: int | None) -> Arrays:
    info = builder.info
    shards = _shards_by_split(info, train_split, test_split)
    count = sum(shard.take for split in shards.values() for shard in split)
    keys: dict[str, list[int]] = {split: [] for split in shards}
    splits = {split: _keyed(info, files, keys[split]) for split, files in shards.items()}
    return _as_arrays(info, decode_splits(splits, count, size), keys)


def _index(info: Any, shards: dict[str, list[Any]]) -> Arrays:
    """One pass over the records, for labels and keys. In place of each image is its position."""
    keys: dict[str, list[int]] = {split: [] for split in shards}
    index = {}
    for split, files in shards.items():
        labels = np.fromiter((each.label for each in _keyed(info, files, keys[split])), np.int32)
        index[split] = Examples(np.concatenate([record_positions(f) for f in files]), labels)
    return _as_arrays(info, index, keys)


def _on_disk(
    info: Any, shards: dict[str, list[Any]], index: dict[str, Examples], size: int | None
) -> dict[str, Examples]:
    keys, files = _feature_names(info), [shard for split in index for shard in shards[split]]
    ends = np.cumsum([shard.take for shard in files])
    positions = np.concatenate([examples.images for examples in index.values()])
    records = RandomAccess()

    def fetch(row: int) -> Encoded:
        number = ends.searchsorted(row, "right")
        shard = files[number]
        name = f"record {row - ends[number] + shard.take + shard.skip} of {shard.filename}"
        return _parsed(records.read(shard.filename, int(positions[row])), name, *keys)

    images = lazily_decoded(fetch, len(positions), size)
    return images.labelled({split: examples.labels for split, examples in index.items()})


def _shards_by_split(info: Any, train_split: str, test_split: str | None) -> dict[str, list[Any]]:
    image_key, label_key = _feature_names(info)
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


def _feature_names(info: Any) -> tuple[str, str]:
    import tensorflow_datasets as tfds

    features = info.features if isinstance(info.features, tfds.features.FeaturesDict) else {}

    def find(kind: type, usual: str) -> str:
        keys = [key for key, feature in features.items() if isinstance(feature, kind)]
        for key in (*(info.supervised_keys or ()), usual, *(keys if len(keys) == 1 else ())):
            if key in keys:
                return str(key)
        raise InputError(f"{info.name} has no single {usual} among its features {list(features)}")

    return find(tfds.features.Image, "image"), find(tfds.features.ClassLabel, "label")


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

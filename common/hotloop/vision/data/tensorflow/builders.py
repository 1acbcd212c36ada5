"""A TFDS set's builder, prepared once, however many jobs ask for it at the same time."""

import glob
import importlib.util
import logging
import sys
from pathlib import Path
from typing import Any

from hotloop.inputs import InputError, first_line
from hotloop.vision.data.tensorflow.lock import in_turn
from hotloop.vision.data.tensorflow.patches import importing_nothing, preparing

log = logging.getLogger(__name__)


def prepared_versions(folder: Path) -> list[Path]:
    """Their descriptions. One that is being prepared has a folder of another name, which moves."""
    found = glob.glob("**/dataset_info.json", root_dir=folder, recursive=True)  # noqa: PTH207
    return [folder / name for name in sorted(found) if "incomplete" not in name]


def prepared_builder(name: str, root: Path, download: bool) -> Any:
    logging.getLogger("absl").setLevel(logging.ERROR)
    from tensorflow_datasets.core import naming, registered

    # Not tfds.builder: given an unknown name, it asks Google Cloud Storage for suggestions.
    parsed, options = naming.parse_builder_name_kwargs(name)
    if builder := _from_files(name, base := str(parsed), root):
        return builder
    try:
        builder_class = registered.imported_builder_cls(base)
    except registered.DatasetNotFoundError as error:
        raise InputError(f"TFDS has no data set named {base}, and none is in {root}") from error
    if not download:
        raise InputError(f"{name} is not prepared in {root}, and data.download is false")
    try:
        # One lock for all of a set's configs, as they share its downloads.
        with in_turn(root / f".{base}.lock", f"preparing {base} in {root}"):
            return _from_files(name, base, root) or _prepare(builder_class, options, name, root)
    except InputError:
        raise
    except Exception as error:  # a builder is arbitrary code, and may raise anything
        raise InputError(_explain(name, root, error)) from error


def feature_names(info: Any) -> tuple[str, str]:
    import tensorflow_datasets as tfds

    features = info.features if isinstance(info.features, tfds.features.FeaturesDict) else {}

    def find(kind: type, usual: str) -> str:
        keys = [key for key, feature in features.items() if isinstance(feature, kind)]
        for key in (*(info.supervised_keys or ()), usual, *(keys if len(keys) == 1 else ())):
            if key in keys:
                return str(key)
        raise InputError(f"{info.name} has no single {usual} among its features {list(features)}")

    return find(tfds.features.Image, "image"), find(tfds.features.ClassLabel, "label")


def _from_files(name: str, base: str, root: Path) -> Any:
    """None, if it is not prepared."""
    from tensorflow_datasets.core import read_only_builder, registered

    if not prepared_versions(root / base):  # TFDS would take a path such as /gs/NAME for a bucket
        return None
    try:
        with importing_nothing():
            builder = read_only_builder.builder_from_files(name, data_dir=root)
            _ = builder.info  # which is read on first use
    except registered.DatasetNotFoundError:
        return None
    except Exception as error:
        raise InputError(f"cannot open {name} in {root}: {first_line(error)}") from error
    return builder


def _prepare(builder_class: Any, options: dict[str, Any], name: str, root: Path) -> Any:
    import tensorflow_datasets as tfds

    if not sys.stderr.isatty():
        tfds.disable_progress_bar()
    file_format = "array_record" if importlib.util.find_spec("array_record") else "tfrecord"
    with preparing(root / "downloads" / "partial"):
        builder = builder_class(data_dir=root, file_format=file_format, **options)
        feature_names(builder.info)  # refuse before the download, not after it
        log.info("Downloading and preparing %s in %s", name, root)
        config = tfds.download.DownloadConfig(try_download_gcs=False)
        builder.download_and_prepare(download_config=config)
    return builder


def _explain(name: str, root: Path, error: Exception) -> str:
    import requests

    if isinstance(error, requests.RequestException):
        url = getattr(error.request, "url", "its server")
        return (
            f"cannot download {name}: the network is down, or {url} does not answer. Try "
            f"again, which goes on from what has come; copy a prepared set into {root}; or use "
            "data=digits, data=idx or data=folder."
        )
    if isinstance(error, ImportError):
        return (
            f"preparing {name} needs a package that is not installed ({first_line(error)}). "
            "If that is TensorFlow: pip install tensorflow-cpu. Reading the set will not need it."
        )
    return f"cannot prepare {name}: {first_line(error)}"

"""Let TFDS prepare the MNIST and CIFAR families without TensorFlow, and open a set as mere data.

Those builders use TensorFlow only to read and write files and to encode PNGs. The names replaced
here are private to TFDS, which is why pyproject.toml pins it.
"""

import importlib
import importlib.util
import io
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from threading import Event
from types import SimpleNamespace
from typing import Any
from unittest.mock import Mock, patch

from PIL import Image

from hotloop.inputs import InputError
from hotloop.vision.data.tensorflow.records import TFRecordWriter

_USERS_OF_TENSORFLOW = (
    "core.download.extractor",
    "core.file_adapters",
    "image_classification.cifar",
    "image_classification.mnist",
)


@contextmanager
def preparing(partial_downloads: Path) -> Iterator[None]:
    from hotloop.vision.data.tensorflow import download  # slow to load

    downloader, stop = _module("core.download.downloader"), Event()
    as_tfds_does = downloader._open_with_requests

    def open_url(url: str, **options: Any) -> Any:
        """TFDS would wait for ever on a stall, and start again after a break."""
        if downloader._DRIVE_URL.match(url):  # whose page of confirmation TFDS knows
            return as_tfds_does(url, timeout=download.TIMEOUT_S, **options)
        return download.downloaded(url, partial_downloads, stop, **options)

    patches: list[tuple[Any, str, Any]] = [
        (downloader, "_open_with_requests", open_url),
        (downloader._Downloader, "tqdm", _without_bars),
    ]
    if importlib.util.find_spec("tensorflow") is None:
        tensorflow = SimpleNamespace(
            io=SimpleNamespace(gfile=SimpleNamespace(GFile=open), TFRecordWriter=TFRecordWriter),
            compat=SimpleNamespace(as_text=os.fsdecode),
        )
        patches += [(_module(name), "tf", tensorflow) for name in _USERS_OF_TENSORFLOW]
        encoder = _module("core.features.image_feature")._ImageEncoder
        patches.append((encoder, "_encode_image", _encode_with_pillow))
    with ExitStack() as stack:
        stack.callback(stop.set)  # or TFDS's threads would go on downloading after Ctrl-C
        for owner, name, replacement in patches:
            stack.enter_context(patch.object(owner, name, replacement))
        yield


@contextmanager
def importing_nothing() -> Iterator[None]:
    """TFDS would import any module that a prepared set's features.json names."""

    def refuse(module: str) -> None:
        raise InputError(f"its features.json names the module {module}, and data chooses no code")

    refusing = SimpleNamespace(import_module=refuse)
    with patch.object(_module("core.features.feature"), "importlib", refusing):
        yield


@contextmanager
def _without_bars(downloader: Any) -> Iterator[None]:
    """They would count what is read back from our own files."""
    downloader._pbar_url = downloader._pbar_dl_size = Mock()
    yield


def _module(name: str) -> Any:
    return importlib.import_module(f"tensorflow_datasets.{name}")


def _encode_with_pillow(encoder: Any, pixels: Any) -> bytes:
    image = Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)
    file = io.BytesIO()
    image.save(file, encoder.encoding_format, quality=95)  # TensorFlow's JPEG quality
    return file.getvalue()

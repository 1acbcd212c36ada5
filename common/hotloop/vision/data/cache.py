"""Decoded images on disk: loading them takes a hundredth of the time that decoding does."""

import hashlib
import json
import logging
import zipfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from hotloop.files import atomic_write, cache_dir
from hotloop.vision.data.dataset import Examples

# Part of every key. Raise it when the file's layout or the decoding of any image changes.
FORMAT = 1

Decoded = tuple[list[str], dict[str, Examples]]  # class names, and examples by split

log = logging.getLogger(__name__)


def cached(
    settings: Any, sources: Callable[[], Iterable[Path]], decode: Callable[[], Decoded]
) -> Decoded:
    """What `decode` returns. It runs only for new settings, or if a source file has changed."""
    try:
        return _load(_path(settings, sources()))
    except (OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile):
        pass  # absent or damaged, and either way made anew
    classes, splits = decode()
    try:
        _save(_path(settings, sources()), classes, splits)  # decoding may have downloaded them
    except OSError as error:
        log.warning("The decoded images could not be cached: %s", error)
    return classes, splits


def _path(settings: Any, sources: Iterable[Path]) -> Path:
    stamps = [(str(f.absolute()), (stat := f.stat()).st_size, stat.st_mtime_ns) for f in sources]
    key = hashlib.sha256(json.dumps([FORMAT, settings, stamps]).encode()).hexdigest()
    return cache_dir() / "data" / f"{key[:32]}.npz"


def _load(path: Path) -> Decoded:
    with path.open("rb") as file, np.load(file, allow_pickle=False) as arrays:
        return arrays["classes"].tolist(), {
            split: Examples(arrays[f"{split}_images"], arrays[f"{split}_labels"])
            for split in arrays["splits"].tolist()
        }


def _save(path: Path, classes: list[str], splits: dict[str, Examples]) -> None:
    arrays: dict[str, Any] = {"classes": np.array(classes), "splits": np.array(list(splits))}
    for split, (images, labels) in splits.items():
        arrays |= {f"{split}_images": images, f"{split}_labels": labels}
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(path) as file:
        np.savez(file, **arrays)

"""Decoded images on disk: loading them takes a hundredth of the time that decoding does."""

import hashlib
import json
import logging
import zipfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotloop.files import atomic_write, is_mine, private_cache, stamp_of
from hotloop.loop import require_memory

# Part of every key. Raise it when the file's layout or the decoding of any image changes.
FORMAT = 3

Arrays = dict[str, NDArray[Any]]

log = logging.getLogger(__name__)


def cached(
    settings: Any, sources: Callable[[], Iterable[Path]], compute: Callable[[], Arrays]
) -> Arrays:
    """What `compute` returns. It runs only for new settings, or if a source file has changed."""
    name = _name(settings, sources())
    with suppress(OSError, EOFError, zipfile.BadZipFile):  # absent or damaged: made anew
        if is_mine(path := private_cache("data") / name):
            require_memory(2 * path.stat().st_size, "loading the decoded images", on_host=True)
            with suppress(ValueError):
                return _load(path)
    arrays = compute()
    try:
        name = _name(settings, sources())  # computing may have downloaded them
        _save(private_cache("data") / name, arrays)
    except OSError as error:
        log.warning("The decoded images could not be cached: %s", error)
    return arrays


def _name(settings: Any, sources: Iterable[Path]) -> str:
    key = hashlib.sha256(json.dumps([FORMAT, settings]).encode())
    for file in sources:
        key.update(ascii(stamp_of(file)).encode())
    return f"{key.hexdigest()[:32]}.npz"


def _load(path: Path) -> Arrays:
    with path.open("rb") as file, np.load(file, allow_pickle=False) as arrays:
        return dict(arrays)


def _save(path: Path, arrays: Any) -> None:
    with atomic_write(path, 0o600) as file:
        np.savez(file, **arrays)

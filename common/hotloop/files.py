"""Where hotloop keeps things, and how it writes them."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import platformdirs


def cache_dir() -> Path:
    return Path(os.environ.get("HOTLOOP_CACHE_DIR") or platformdirs.user_cache_dir("hotloop"))


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Readers see the old file or the whole new one, even if the writer is killed."""
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        with draft.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)

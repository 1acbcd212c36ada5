"""A checkpoint's folder under a name that Orbax takes.

Orbax reads a path as a glob pattern, turns backslashes into slashes, and refuses some names. So it
is shown an odd folder only through a link with a plain name.
"""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_PLAIN = re.compile(r"(/[\w-]+(\.[a-z0-9]+)?)+", re.ASCII)


@contextmanager
def plain_name(folder: Path) -> Iterator[Path]:
    if _PLAIN.fullmatch(str(folder)):
        yield folder
        return
    with _scratch() as scratch:
        link = Path(scratch, "link")
        link.symlink_to(folder)
        yield link


@contextmanager
def joined(state: Path) -> Iterator[Path]:
    """Under an odd path, format 1 left the arrays in a part that Orbax never merged."""
    astray = str(state.parent).replace("\\", "/") + f".draft/{state.name}.orbax-checkpoint-tmp"
    part = state / "ocdbt.process_0"
    if not part.exists():
        part = Path(astray, part.name)
    with _scratch() as scratch:
        for entry in (*state.iterdir(), *part.iterdir()):
            if not (link := Path(scratch, entry.name)).exists():
                link.symlink_to(entry)
        yield Path(scratch)


def _scratch() -> tempfile.TemporaryDirectory[str]:
    usable = _PLAIN.fullmatch(tempfile.gettempdir())
    return tempfile.TemporaryDirectory(prefix="hotloop-", dir=None if usable else "/tmp")

"""Where hotloop keeps things, and how it writes them."""

import csv
import io
import json
import logging
import os
import re
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import platformdirs

from hotloop.inputs import InputError, first_line
from hotloop.plots import painter

if TYPE_CHECKING:
    from matplotlib.figure import Figure

log = logging.getLogger(__name__)


def cache_dir() -> Path:
    return expanded(os.environ.get("HOTLOOP_CACHE_DIR") or platformdirs.user_cache_dir("hotloop"))


def private_cache(name: str) -> Path:
    """A folder in the cache that no other user can read or write, or else an OSError."""
    cache_dir().mkdir(parents=True, exist_ok=True)
    for folder in (cache_dir() / name, cache_dir() / f"{name}-{os.geteuid()}"):
        folder.mkdir(mode=0o700, exist_ok=True)
        if is_mine(folder):  # in a cache that users share, the plain name is the first one's
            if folder.stat().st_mode & 0o077:
                folder.chmod(0o700)
            return folder
    raise PermissionError(f"{folder} belongs to another user")


def is_mine(path: Path) -> bool:
    """If it is a link, both ends are."""
    return path.lstat().st_uid == path.stat().st_uid == os.geteuid()


def expanded(path: str | os.PathLike[str]) -> Path:
    """With `~` as the shell has it. `Path.expanduser` raises for a folder named `~old`."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def stamp_of(file: Path) -> tuple[str, tuple[int, ...]]:
    """It changes with the file. A rename keeps size and mtime, so those two are not enough."""
    stat = file.stat()
    return str(file.absolute()), (stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino)


def require_absent(folder: Path, names: Iterable[str], cure: str) -> None:
    if taken := [name for name in names if os.path.lexists(folder / name)]:
        raise InputError(
            f"{folder} already holds {', '.join(taken)}, and nothing is ever overwritten: {cure}"
        )


def shipped(folder: str) -> Path:
    """recipes/, conf/ or sweeps/: in a wheel's package, beside a copy's, or above a checkout's."""
    package = Path(__file__).parent
    roots = package, *package.parents[:2]
    return next((root for root in roots if (root / "conf/run.yaml").is_file()), package) / folder


def shipped_recipes() -> dict[str, Path]:
    return {path.stem: path for path in sorted(shipped("recipes").glob("*.py"))}


def json_bytes(record: Any) -> bytes:
    return json.dumps(record, indent=2, allow_nan=False).encode() + b"\n"


def save_json(record: Any, path: Path) -> None:
    with atomic_write(path) as file:
        file.write(json_bytes(record))


def save_figure(figure: "Figure | painter.Drawing", path: Path) -> None:
    save_png(painter.begin(figure), path)


def save_png(png: Callable[[], bytes], path: Path, about: Path | None = None) -> None:
    """No plot is worth a result, so one that fails is a warning, `about` the run in a folder."""
    try:
        content = png()
        with atomic_write(path) as file:
            file.write(content)
    except Exception as error:
        concerns = {"folder": about} if about else None
        log.warning("%s was not drawn: %s", path, first_line(error), extra=concerns)


def csv_bytes(rows: Iterable[Iterable[Any]]) -> bytes:
    """Each value is one cell, whatever characters it has, and None an empty one."""
    lines = []
    for row in rows:
        line = io.StringIO()
        # With its own ending, CR LF, the writer quotes a cell that has either character.
        csv.writer(line).writerow(_as_text(x) if isinstance(x, str) else x for x in row)
        lines.append(line.getvalue().removesuffix("\r\n") + "\n")
    return "".join(lines).encode()


def save_csv(rows: Iterable[Iterable[Any]], path: Path) -> None:
    with atomic_write(path) as file:
        file.write(csv_bytes(rows))


def _as_text(cell: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    cell = cell.encode(errors="surrogateescape").decode(errors="backslashreplace")
    formula = cell.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{cell}" if formula and not re.fullmatch(r"[-+][0-9.]+", cell) else cell


@contextmanager
def atomic_write(path: Path, mode: int = 0o666) -> Iterator[BinaryIO]:
    """Readers see the old file or the whole new one, even if the writer is killed."""
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        with open(draft, "xb", opener=partial(os.open, mode=mode)) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)

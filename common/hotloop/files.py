"""Where hotloop keeps things, and how it writes them."""

import json
import os
import uuid
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import platformdirs

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def cache_dir() -> Path:
    return Path(os.environ.get("HOTLOOP_CACHE_DIR") or platformdirs.user_cache_dir("hotloop"))


def shipped(folder: str) -> Path:
    """recipes/, conf/ or sweeps/: in a wheel's package, beside a copy's, or above a checkout's."""
    package = Path(__file__).parent
    roots = package, *package.parents[:2]
    return next((root for root in roots if (root / "conf/run.yaml").is_file()), package) / folder


def shipped_recipes() -> dict[str, Path]:
    return {path.stem: path for path in sorted(shipped("recipes").glob("*.py"))}


def save_json(record: Any, path: Path) -> None:
    with atomic_write(path) as file:
        file.write(json.dumps(record, indent=2, allow_nan=False).encode() + b"\n")


def save_figure(figure: "Figure", path: Path) -> None:
    with atomic_write(path) as file, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # names in other scripts
        figure.set_dpi(120)
        if layout := figure.get_layout_engine():  # `savefig` would lay it out, and draw it, twice
            layout.execute(figure)
            figure.set_layout_engine(None)
        figure.savefig(file, format="png", dpi=120)


def as_text(cell: str) -> str:
    """For a CSV file: a spreadsheet would run a cell that starts like a formula."""
    cell = os.fsencode(cell).decode(errors="backslashreplace")
    return f"'{cell}" if cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell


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

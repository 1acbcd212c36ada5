"""Text and images that the host makes between chunks, as media/NAME/STEP.txt or .png."""

import io
import logging
import re
from pathlib import Path
from typing import Any

import numpy as np

from hotloop.files import atomic_write
from hotloop.inputs import InputError, first_line
from hotloop.plots.painter import png_of

FOLDER = "media"
_NAME = re.compile(r"\w[\w .-]{0,99}(/\w[\w .-]{0,99})*")

log = logging.getLogger(__name__)


def is_number(value: Any) -> bool:
    return np.ndim(value) == 0 and _is_real(np.asarray(value))


def _is_real(array: Any) -> bool:
    return np.can_cast(array.dtype, np.float64, "same_kind")


def save_media(folder: Path, name: str, step: int, value: Any) -> Path | None:
    """A file for each step, so that a resume replaces those that it repeats."""
    if not _NAME.fullmatch(name):
        raise InputError(f"the name {name!r} becomes a folder's: use letters, digits and _")
    path = _path(folder, name, step, "txt" if isinstance(value, str) else "png")
    try:
        content = _content(name, value)
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(path) as file:
            file.write(content)
    except InputError:
        raise
    except Exception as error:  # of a disk or of a figure, and not worth ending a training
        log.warning("%s was not saved: %s", path, first_line(error))
        return None
    return path


def noted_text(folder: Path, name: str, step: int) -> str | None:
    path = _path(folder, name, step, "txt")
    return path.read_bytes().decode(errors="replace") if path.is_file() else None


def _path(folder: Path, name: str, step: int, suffix: str) -> Path:
    return folder / FOLDER / name / f"{step:08}.{suffix}"


def _content(name: str, value: Any) -> bytes:
    if isinstance(value, str):
        return value.encode(errors="backslashreplace")
    return png_of(value) if hasattr(value, "savefig") else _png(name, value)


def _png(name: str, value: Any) -> bytes:
    from PIL import Image

    if not isinstance(value, Image.Image):
        value = Image.fromarray(_pixels(name, np.asarray(value)))
    value.save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def _pixels(name: str, array: Any) -> Any:
    """Bytes stay as they are, and 0 to 1 is black to white. Any other range is stretched."""
    array = array[..., 0] if array.shape[2:] == (1,) else array
    shaped = array.ndim >= 2 and array.size and array.shape[2:] in ((), (3,), (4,))
    if not shaped or not _is_real(array):
        raise InputError(
            f"{name} is {array.dtype}{list(array.shape)}. A note is a number, a text, a Matplotlib "
            "figure, or an image of shape [height, width] or [height, width, 1, 3 or 4]."
        )
    if array.dtype == np.uint8:
        return array
    array = array.astype(np.float64)
    finite = array[np.isfinite(array)]
    low, high = (finite.min(), finite.max()) if finite.size else (0, 1)
    if low >= 0 and high <= 1:
        low, high = 0, 1
    shades = np.nan_to_num((array - low) / (high - low or 1)).clip(0, 1)
    return np.round(255 * shades).astype(np.uint8)

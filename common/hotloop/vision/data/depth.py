"""Images of over 8 bits. A 12-bit camera's files say 16, so the values decide what is white."""

import logging
import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

Levels = Mapping[str, tuple[float, float]]  # black and white, for each kind of pixel
KINDS = "16-bit", "32-bit", "floating-point"
FULL: Levels = {"16-bit": (0, 65535), "32-bit": (0, 65535), "floating-point": (0, 1)}

_DEEP_COLOUR = re.compile("(RGB[AX]?;16)([BLN])")
_SAMPLE_FORMAT, _UNSIGNED = 339, (1,)  # a TIFF tag

log = logging.getLogger(__name__)


class Deep(NamedTuple):
    kind: str
    values: NDArray[Any]
    alpha: Image.Image | None = None

    def in_8_bits(self, levels: Levels) -> Image.Image:
        black, white = levels[self.kind]
        if self.kind == "floating-point":
            steps = np.round((self.values - black) * 255 / (white - black))
        else:
            steps = np.floor((self.values - float(black)) * 256 / (white - black + 1))
        image = Image.fromarray(steps.clip(0, 255).astype(np.uint8))
        if self.alpha:
            image.putalpha(self.alpha)
        return image


def is_surely_shallow(content: bytes) -> bool:
    """A JPEG, or a PNG whose header says so. To open it would take several times as long."""
    is_png = content.startswith(b"\x89PNG\r\n\x1a\n") and content[12:16] == b"IHDR"
    return content.startswith(b"\xff\xd8\xff") or (is_png and content[24:25] != b"\x10")


def deep_pixels(file: Any, reopen: Callable[[], Any]) -> Deep | None:
    """Of an image that is open and not yet loaded. None for one of 8 bits or fewer."""
    if file.mode.startswith(("I", "F")):
        unsigned = file.format == "TIFF" and file.tag_v2.get(_SAMPLE_FORMAT, _UNSIGNED) == _UNSIGNED
        values = np.asarray(ImageOps.exif_transpose(file))
        if not np.isfinite(values).all():
            raise ValueError("some of its pixels are NaN or infinite")
        if file.mode == "I":  # which is signed, whatever the file says
            return Deep("32-bit", values.view(np.uint32) if unsigned else values)
        return Deep("floating-point" if file.mode == "F" else "16-bit", values)
    if not (file.tile and _DEEP_COLOUR.fullmatch(_raw_mode(file.tile[0].args))):
        return None
    # Pillow keeps only the high byte of a colour. In the other byte order, that is the low one.
    with reopen() as again:
        again.tile = [tile._replace(args=_swapped(tile.args)) for tile in again.tile]
        high, low = (np.asarray(ImageOps.exif_transpose(each)) for each in (file, again))
    alpha = Image.fromarray(high[..., 3]) if file.mode == "RGBA" else None
    return Deep("16-bit", 256 * high[..., :3].astype(np.uint16) + low[..., :3], alpha)


def levels_for(
    spans: NDArray[Any], names: Sequence[Any], given: Levels | None = None
) -> dict[str, tuple[float, float]]:
    """From each image's kind (-1 for 8 bits), lowest and highest value. All share their levels."""
    levels = {}
    for number, kind in enumerate(KINDS):
        if not len(rows := np.flatnonzero(spans[:, 0] == number)):
            continue
        lows, highs = spans[rows, 1:].T
        black, white = levels[kind] = (given or {}).get(kind) or _fitting(
            kind, lows.min(), highs.max()
        )
        log.info("In the %s images, %g is black and %g is white", kind, black, white)
        shown = np.clip(highs, black, white) - np.clip(lows, black, white)
        if len(flat := rows[(highs > lows) & (shown < 2 * (white - black) / 255)]):
            message = "%d %s images come out blank with %g as black and %g as white, such as %s"
            message += ". Set data.range=[BLACK,WHITE]."
            log.warning(message, len(flat), kind, black, white, names[flat[0]])
    return levels


def _fitting(kind: str, lowest: float, highest: float) -> tuple[float, float]:
    if lowest < 0:
        return float(lowest), float(max(highest, 0))
    if kind == "floating-point":
        return 0, 1 if highest <= 1 else 255 if 127 < highest <= 255 else float(highest)
    return 0, 2 ** max(math.ceil(highest).bit_length(), 8) - 1


def _raw_mode(args: Any) -> str:
    return str(args[0] if isinstance(args, tuple) and args else args)


def _swapped(args: Any) -> Any:
    mode = _DEEP_COLOUR.sub(lambda m: m[1] + ("L" if m[2] == "B" else "B"), _raw_mode(args))
    return (mode, *args[1:]) if isinstance(args, tuple) else mode

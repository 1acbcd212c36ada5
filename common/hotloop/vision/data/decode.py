"""Encoded images of any size and mode, to one uint8 array."""

import io
import itertools
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError
from pydantic import Field
from tqdm import tqdm

from hotloop.inputs import InputError
from hotloop.vision.data.dataset import Examples, require_room
from hotloop.vision.data.depth import FULL, KINDS, Deep, Levels, deep_pixels
from hotloop.vision.data.splits import key_of

Side = Annotated[int, Field(ge=1, le=4096)]
Pixels = NDArray[np.uint8]
Fit = Callable[[Image.Image], Image.Image]  # to a model's size

DEFAULT_SIDE = 64
FORMATS = ("AVIF", "BMP", "GIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP")
_IMAGES_PER_TASK = 64
_TASKS_AT_ONCE = 16


class Encoded(NamedTuple):
    name: str  # for error messages
    content: Path | bytes
    label: int
    levels: Levels = FULL


def decode_splits(
    splits: Mapping[str, Iterable[Encoded]], count: int, side: int | None
) -> dict[str, Examples]:
    """Decode `count` images in all to one shape, with one channel if all of them are grey.

    Images are scaled and centre-cropped to `side`. With none given they keep their size, if it
    is the same for all and at most DEFAULT_SIDE, and otherwise get DEFAULT_SIDE.
    """
    decoded: dict[str, list[tuple[Pixels, int]]] = {split: [] for split in splits}
    largest = 0
    bar = tqdm(total=count, desc="decoding", unit=" images", disable=None, leave=False)
    with bar, ThreadPoolExecutor() as pool, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="PIL")  # odd metadata, large photographs
        for split, images in splits.items():
            source = iter(images)
            tasks = iter(lambda: list(itertools.islice(source, _IMAGES_PER_TASK)), [])  # noqa: B023
            # A few tasks at a time, so that the encoded images are never all in memory.
            while some := list(itertools.islice(tasks, _TASKS_AT_ONCE)):
                if not largest:
                    _require_room(count, largest := _decode(some[0][0], side).size)
                for done in pool.map(partial(_decode_all, side=side), some):
                    if (size := max(pixels.size for pixels, _ in done)) > largest:
                        _require_room(count, largest := size)
                    decoded[split] += done
                    bar.update(len(done))

    shapes = {pixels.shape for rows in decoded.values() for pixels, _ in rows}
    sizes = {shape[:2] for shape in shapes}
    sides = sizes.pop() if len(sizes) == 1 else (DEFAULT_SIDE, DEFAULT_SIDE)
    shape = (*sides, max(shape[2] for shape in shapes))
    if np.prod(shape) > largest:
        _require_room(count, int(np.prod(shape)))
    return {split: _stack(rows, shape) for split, rows in decoded.items()}


def survey(files: Sequence[Path]) -> dict[str, NDArray[Any]]:
    """One pass over the files, for their `keys`, and the `spans` of their values."""

    def look(some: Sequence[Path]) -> list[tuple[int, tuple[float, float, float]]]:
        return [(key_of(content := file.read_bytes()), span(file, content)) for file in some]

    found = []
    tasks = (files[i : i + _IMAGES_PER_TASK] for i in range(0, len(files), _IMAGES_PER_TASK))
    bar = tqdm(total=len(files), desc="reading", unit=" images", disable=None, leave=False)
    with bar, ThreadPoolExecutor(4) as pool, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="PIL")
        for done in pool.map(look, tasks):
            found += done
            bar.update(len(done))
    keys, spans = zip(*found, strict=True)
    return {"keys": np.array(keys, np.uint64), "spans": np.array(spans, float)}


def span(file: Path, content: bytes | None = None) -> tuple[float, float, float]:
    """Its kind of pixel, and its lowest and highest value; only -1 for an image of 8 bits."""
    with _opened(Encoded(str(file), file if content is None else content, 0)) as (_, deep):
        return (
            (KINDS.index(deep.kind), deep.values.min(), deep.values.max()) if deep else (-1, 0, 0)
        )


def decode_as(
    file: Path, shape: tuple[int, int, int], levels: Levels = FULL, fit: Fit | None = None
) -> Pixels:
    """One image, as `decode_splits` would give it among others of this shape, or else by `fit`."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="PIL")
        return decode_to(Encoded(str(file), file, 0, levels), shape, fit)


def decode_to(encoded: Encoded, shape: tuple[int, ...], fit: Fit | None = None) -> Pixels:
    image, _ = _open(encoded, max(shape[:2]), in_full=bool(fit))
    return pixels_as(image, shape, fit)


def pixels_as(image: Image.Image, shape: tuple[int, ...], fit: Fit | None = None) -> Pixels:
    height, width, channels = shape
    image = fit(image) if fit else ImageOps.fit(image, (width, height), Image.Resampling.BILINEAR)
    return np.atleast_3d(np.asarray(image.convert("L" if channels == 1 else "RGB")))


def _require_room(count: int, bytes_each: int) -> None:
    cure = "Lower data.size, or leave them on disk with data.stream=true."
    require_room(count * bytes_each, f"{count:,} images", cure)


def _decode_all(images: list[Encoded], side: int | None) -> list[tuple[Pixels, int]]:
    return [(_decode(image, side), image.label) for image in images]


def _decode(encoded: Encoded, side: int | None) -> Pixels:
    image, side = _open(encoded, side)
    pixels = _fitted(image, side) if side else np.atleast_3d(np.asarray(image))
    grey = pixels[..., :1]
    return grey.copy() if (pixels == grey).all() else pixels


def _open(
    encoded: Encoded, side: int | None, in_full: bool = False
) -> tuple[Image.Image, int | None]:
    """The image, and the side that it is to get."""
    with _opened(encoded) as (file, deep):
        if side is None and max(file.size) > DEFAULT_SIDE:
            side = DEFAULT_SIDE
        if side and not in_full:
            file.draft(None, (2 * side, 2 * side))  # a JPEG can skip the detail that would go
        image = deep.in_8_bits(encoded.levels) if deep else ImageOps.exif_transpose(file)
        return _grey_or_rgb(image), side


@contextmanager
def _opened(encoded: Encoded) -> Iterator[tuple[Image.Image, Deep | None]]:
    def opened() -> Image.Image:
        content = encoded.content
        return Image.open(
            io.BytesIO(content) if isinstance(content, bytes) else content, formats=_readable()
        )

    try:
        with opened() as file:
            yield file, deep_pixels(file, opened)
    except MemoryError:
        raise
    except UnidentifiedImageError as error:
        raise InputError(f"{encoded.name} is corrupt, or not an image") from error
    except Exception as error:  # Pillow's decoders raise errors of many kinds
        raise InputError(f"{encoded.name} is corrupt or unreadable: {error}") from error


def _readable() -> list[str]:
    Image.init()
    return [name for name in FORMATS if name in Image.OPEN]


def _grey_or_rgb(image: Image.Image) -> Image.Image:
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode in ("L", "RGB") else image.convert("RGB")


def _fitted(image: Image.Image, side: int) -> Pixels:
    return np.atleast_3d(np.asarray(ImageOps.fit(image, (side, side), Image.Resampling.BILINEAR)))


def _stack(rows: list[tuple[Pixels, int]], shape: tuple[int, ...]) -> Examples:
    images = np.empty((len(rows), *shape), np.uint8)
    for row, (pixels, _) in enumerate(rows):
        if pixels.shape[:2] != shape[:2]:
            plane = pixels[..., 0] if pixels.shape[2] == 1 else pixels
            pixels = _fitted(Image.fromarray(plane), shape[0])
        images[row] = pixels
    return Examples(images, np.array([label for _, label in rows], np.int32))

"""Encoded images of any size and mode, to one uint8 array."""

import io
import itertools
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Annotated, Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError
from pydantic import Field
from tqdm import tqdm

from hotloop.inputs import InputError
from hotloop.vision.data.dataset import require_room
from hotloop.vision.data.depth import FULL, KINDS, Deep, Levels, deep_pixels, is_surely_shallow
from hotloop.vision.data.holdout import fingerprints
from hotloop.vision.data.holdout.fingerprints import THUMBNAIL, Fingerprints, Thumbnail
from hotloop.vision.data.holdout.splits import key_of

Side = Annotated[int, Field(ge=1, le=4096)]
Pixels = NDArray[np.uint8]
Fit = Callable[[Image.Image], Image.Image]  # to a model's size
Box = tuple[float, float, float, float]
T = TypeVar("T")

DEFAULT_SIDE = 64
FORMATS = ("AVIF", "BMP", "GIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP")
_LOSSY = "AVIF", "GIF", "JPEG", "MPO", "WEBP"
THREADS = min(os.cpu_count() or 1, 32)  # more would only fight over Python's lock
_IMAGES_PER_TASK = 64
_TASKS_AT_ONCE = 16


class Encoded(NamedTuple):
    name: str  # for error messages
    content: Path | bytes
    label: int
    levels: Levels = FULL
    transposed: bool = False


class Decoded(NamedTuple):
    images: Pixels
    prints: Fingerprints


class _Opened(NamedTuple):
    image: Image.Image
    side: int | None  # that it is to get
    box: Box | None  # where the picture lies, if it does not fill the image
    lossy: bool


def decode_splits(
    splits: Mapping[str, Iterable[Encoded]], count: int, side: int | None
) -> dict[str, Decoded]:
    """Decode `count` images in all to one shape, with one channel if all of them are grey.

    Images are scaled and centre-cropped to `side`. With none given they keep their size, if it
    is the same for all and at most DEFAULT_SIDE, and otherwise get DEFAULT_SIDE.
    """
    decoded: dict[str, list[Pixels]] = {split: [] for split in splits}
    prints: dict[str, list[Fingerprints]] = {split: [] for split in splits}
    largest = 0
    with _working("decoding", count) as (bar, pool):
        for split, images in splits.items():
            for some in _few_tasks(images):
                if not largest:
                    _require_room(count, largest := _decode(some[0][0], side)[0].size)
                for done, their_prints in pool.map(partial(_decode_all, side=side), some):
                    if (size := max(pixels.size for pixels in done)) > largest:
                        _require_room(count, largest := size)
                    decoded[split] += done
                    prints[split].append(their_prints)
                    bar.update(len(done))

    shapes = {pixels.shape for rows in decoded.values() for pixels in rows}
    sizes = {shape[:2] for shape in shapes}
    sides = sizes.pop() if len(sizes) == 1 else (DEFAULT_SIDE, DEFAULT_SIDE)
    shape = (*sides, max(shape[2] for shape in shapes))
    if np.prod(shape) > largest:
        _require_room(count, int(np.prod(shape)))
    return {
        split: Decoded(_stack(rows, shape), np.concatenate(prints[split]))
        for split, rows in decoded.items()
    }


def fingerprints_of(
    images: Iterable[Encoded], count: int, side: int | None, *, any_may_fail: bool = False
) -> Fingerprints:
    """As `decode_splits` gives them, without keeping the images."""

    def thumbnail(encoded: Encoded) -> Thumbnail:
        try:
            return _thumbnail(_open(encoded, side))
        except InputError:
            if not any_may_fail:
                raise
            return Thumbnail(np.zeros((1, 1, 1), np.uint8), 0, lossy=False)

    def of_task(task: list[Encoded]) -> Fingerprints:
        return fingerprints.of_thumbnails(list(map(thumbnail, task)))

    prints = []
    with _working("looking for copies", count) as (bar, pool):
        for some in _few_tasks(images):
            prints += pool.map(of_task, some)
            bar.update(sum(map(len, some)))
    return np.concatenate(prints)


@contextmanager
def _working(name: str, count: int, threads: int = THREADS) -> Iterator[tuple[Any, Any]]:
    bar = tqdm(total=count, desc=name, unit=" images", disable=None, leave=False)
    with bar, ThreadPoolExecutor(threads) as pool, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="PIL")  # odd metadata, large photographs
        yield bar, pool


def _few_tasks(images: Iterable[Encoded]) -> Iterator[list[list[Encoded]]]:
    """A few at a time, so that the encoded images are never all in memory."""
    return _batches(_batches(images, _IMAGES_PER_TASK), _TASKS_AT_ONCE)


def _batches(items: Iterable[T], size: int) -> Iterator[list[T]]:
    source = iter(items)
    return iter(lambda: list(itertools.islice(source, size)), [])


def survey(files: Sequence[Path]) -> dict[str, NDArray[Any]]:
    """One pass over the files, for their `keys`, and the `spans` of their values."""

    def look(some: Sequence[Path]) -> list[tuple[int, tuple[float, float, float]]]:
        return [(key_of(content := file.read_bytes()), span(file, content)) for file in some]

    found = []
    with _working("reading", len(files), threads=2) as (bar, pool):
        for done in pool.map(look, _batches(files, _IMAGES_PER_TASK)):
            found += done
            bar.update(len(done))
    keys, spans = zip(*found, strict=True)
    return {"keys": np.array(keys, np.uint64), "spans": np.array(spans, float)}


def span(file: Path, content: bytes | None = None) -> tuple[float, float, float]:
    """Its kind of pixel, and its lowest and highest value; only -1 for an image of 8 bits."""
    if content and is_surely_shallow(content):
        return -1, 0, 0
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
    image = _open(encoded, max(shape[:2]), in_full=bool(fit)).image
    return pixels_as(image, shape, fit)


def pixels_as(image: Image.Image, shape: tuple[int, ...], fit: Fit | None = None) -> Pixels:
    height, width, channels = shape
    image = fit(image) if fit else ImageOps.fit(image, (width, height), Image.Resampling.BILINEAR)
    return np.atleast_3d(np.asarray(image.convert("L" if channels == 1 else "RGB")))


def _require_room(count: int, bytes_each: int) -> None:
    cure = "Lower data.size, or leave them on disk with data.stream=true."
    require_room(count * bytes_each, f"{count:,} images", cure)


def _decode_all(images: list[Encoded], side: int | None) -> tuple[Sequence[Pixels], Fingerprints]:
    pixels, thumbnails = zip(*(_decode(image, side) for image in images), strict=True)
    return pixels, fingerprints.of_thumbnails(thumbnails)


def _decode(encoded: Encoded, side: int | None) -> tuple[Pixels, Thumbnail]:
    opened = _open(encoded, side)
    thumbnail = _thumbnail(opened)
    # With no side to get, it is small, and so its own thumbnail.
    pixels = _fitted(opened.image, opened.side) if opened.side else thumbnail.pixels
    grey = pixels[..., :1]
    return grey.copy() if (pixels == grey).all() else pixels, thumbnail


def _thumbnail(opened: _Opened) -> Thumbnail:
    """Not cropped, so that a copy which was squeezed into a square has the same."""
    image = opened.image
    if opened.box or max(image.size) > DEFAULT_SIDE:
        size = THUMBNAIL, THUMBNAIL
        image = image.resize(size, Image.Resampling.BILINEAR, opened.box, reducing_gap=2)
    return Thumbnail(np.atleast_3d(np.asarray(image)), min(opened.image.size), opened.lossy)


def _open(encoded: Encoded, side: int | None, in_full: bool = False) -> _Opened:
    with _opened(encoded) as (file, deep):
        if side is None and max(file.size) > DEFAULT_SIDE:
            side = DEFAULT_SIDE
        box = None
        # A JPEG can skip the detail that would go.
        if side and not in_full and (draft := file.draft(None, (2 * side, 2 * side))):
            box = _upright_box(file, *draft[1][2:])
        image = deep.in_8_bits(encoded.levels) if deep else ImageOps.exif_transpose(file)
        if encoded.transposed:
            image = image.transpose(Image.Transpose.TRANSPOSE)
        return _Opened(_grey_or_rgb(image), side, box, file.format in _LOSSY)


def _upright_box(file: Image.Image, width: float, height: float) -> Box | None:
    """A draft's last row and column may be partly padding, which EXIF turns to another side."""
    spare = file.width - width, file.height - height
    if not any(spare):
        return None
    orientation = file.getexif().get(ExifTags.Base.Orientation)
    if orientation in (5, 6, 7, 8):
        width, height, spare = height, width, spare[::-1]
    left = spare[0] if orientation in (2, 3, 6, 7) else 0
    top = spare[1] if orientation in (3, 4, 7, 8) else 0
    return left, top, left + width, top + height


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


def _stack(rows: list[Pixels], shape: tuple[int, ...]) -> Pixels:
    images = np.empty((len(rows), *shape), np.uint8)
    for row, pixels in enumerate(rows):
        if pixels.shape[:2] != shape[:2]:
            plane = pixels[..., 0] if pixels.shape[2] == 1 else pixels
            pixels = _fitted(Image.fromarray(plane), shape[0])
        images[row] = pixels
    return images

"""Images that stay on disk until they are needed, for data larger than memory."""

import warnings
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from hotloop.vision.data.decode import THREADS, Encoded, Pixels, decode_splits, decode_to
from hotloop.vision.data.on_disk import LazyImages

SHAPE_FROM = 256  # images
_IMAGES_PER_TASK = 32


def should_stream(stream: bool | None) -> bool:
    """By default, when there are several processes: each then reads only its share."""
    return jax.process_count() > 1 if stream is None else stream


def lazily_decoded(fetch: Callable[[int], Encoded], count: int, side: int | None) -> LazyImages:
    """Size and channels are judged from an even sample, and the other images made to fit."""
    import grain  # slow to load

    sample = [fetch(row) for row in range(0, count, count // SHAPE_FROM + 1)]
    shape = decode_splits({"sample": sample}, len(sample), side)["sample"].images.shape[1:]
    warnings.filterwarnings("ignore", module="PIL")  # threads cannot share a `catch_warnings`
    options = grain.ReadOptions(num_threads=THREADS, prefetch_buffer_size=2 * THREADS)

    def decode(rows: NDArray[Any]) -> list[Pixels]:
        return [decode_to(fetch(row), shape) for row in rows]

    def read(rows: NDArray[Any]) -> Pixels:
        images = np.empty((len(rows), *shape), np.uint8)
        firsts = range(0, len(rows), _IMAGES_PER_TASK)
        tasks = grain.MapDataset.source([rows[i : i + _IMAGES_PER_TASK] for i in firsts])
        for first, done in zip(firsts, tasks.map(decode).to_iter_dataset(options), strict=True):
            images[first : first + len(done)] = done
        return images

    return LazyImages(read, np.arange(count, dtype=np.uint32), shape)

"""What survives of a picture that is resized or compressed: its lowest spatial frequencies.

Runs store these, and their splits follow from them: a change needs a new format and `data.split`.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

THUMBNAIL = 48  # pixels a side, to which a larger picture may be reduced first
STEPS = 32  # of a stored coefficient, for each grey level

_FREQUENCIES = 12
_DOWN, _ACROSS = np.array([(u, s - u) for s in range(_FREQUENCIES) for u in range(s + 1)]).T
_YCBCR = np.array([[0.299, 0.587, 0.114], [-0.169, -0.331, 0.5], [0.5, -0.419, -0.081]], "f4")
_BLOCK_BYTES = 2**20

# The columns: a cosine transform of brightness, from low to high, and then the coarsest of colour.
MEAN, COLOUR = slice(0, 1), slice(78, 84)
BANDS = {4: slice(1, 10), 8: slice(10, 36), 12: slice(36, 78)}  # by the frequency that they reach
SIDE, LOSSY, COLUMNS = 84, 85, 86

Fingerprints = NDArray[np.int16]


class Thumbnail(NamedTuple):
    pixels: NDArray[np.uint8]  # of the whole picture, with channels last
    side: int  # the picture's shorter one
    lossy: bool  # whether its file is a JPEG or the like


def of_thumbnails(thumbnails: Sequence[Thumbnail]) -> Fingerprints:
    prints = np.empty((len(thumbnails), COLUMNS), np.int16)
    by_shape = defaultdict(list)
    for row, thumbnail in enumerate(thumbnails):
        by_shape[thumbnail.pixels.shape].append(row)
    for rows in by_shape.values():
        prints[rows] = _of_block(np.array([thumbnails[row].pixels for row in rows]))
    prints[:, SIDE] = [min(each.side, 2**14) for each in thumbnails]
    prints[:, LOSSY] = [each.lossy for each in thumbnails]
    return prints


def of_images(images: Any) -> Fingerprints:
    """Block by block, as they may be on disk."""
    rows = max(_BLOCK_BYTES // int(np.prod(images.shape[1:])), 1)
    prints = np.empty((len(images), COLUMNS), np.int16)
    for first in range(0, len(images), rows):
        prints[first : first + rows] = _of_block(np.asarray(images[first : first + rows]))
    return prints


def _of_block(images: NDArray[Any]) -> Fingerprints:
    count, height, width, channels = images.shape
    planes = images.transpose(0, 3, 1, 2).astype(np.float32, order="C")
    spectra = (_cosines(height) @ planes @ _cosines(width).T)[..., _DOWN, _ACROSS]
    if channels == 3:
        spectra = _YCBCR @ spectra
        brightness, colour = spectra[:, 0], spectra[:, 1:, :3].reshape(count, 6)
    else:
        brightness, colour = spectra.mean(1), np.zeros((count, 6))
    prints = np.zeros((count, COLUMNS), np.int16)
    prints[:, :SIDE] = np.rint(STEPS * np.hstack([brightness, colour]))
    prints[:, SIDE] = min(height, width)
    return prints


@lru_cache
def _cosines(size: int) -> NDArray[np.float32]:
    """Scaled so that the coefficients are in grey levels, whatever the size."""
    frequency, place = np.ogrid[:_FREQUENCIES, :size]
    waves = np.cos(np.pi * frequency * (place + 0.5) / size) * np.where(frequency, np.sqrt(2), 1)
    return (waves * (frequency < size) / size).astype(np.float32)

"""Which examples are held out. A hash places each, and only a copy of it can move it."""

import hashlib
import logging
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Method = Literal["picture", "content", "count"]
Keys = NDArray[np.uint64]
Mask = NDArray[np.bool_]

WORDS = {"train": "training", "valid": "validation", "test": "test"}
_BLOCK_BYTES = 2**22
_ODD = np.uint64(0x9E3779B97F4A7C15)  # by which a key is scrambled

log = logging.getLogger(__name__)


def key_of(content: Any) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:8], "little")


def pixel_keys(images: Any) -> Keys:
    """Block by block, as they may be on disk."""
    rows = max(_BLOCK_BYTES // int(np.prod(images.shape[1:])), 1)
    blocks = (np.ascontiguousarray(images[i : i + rows]) for i in range(0, len(images), rows))
    return np.fromiter((key_of(image) for block in blocks for image in block), np.uint64)


def summary_of(keys: Keys, labels: NDArray[Any]) -> dict[str, Any]:
    """What a checkpoint keeps of a split."""
    digest = hashlib.sha256(keys.tobytes() + np.asarray(labels, np.int32).tobytes())
    return {"count": len(keys), "digest": digest.hexdigest()[:32]}


def held_out(
    keys: Keys,
    labels: NDArray[Any],
    units: NDArray[Any],
    method: Method,
    fraction: float,
    split: str,
    classes: Sequence[str],
) -> Mask:
    """The rows for this split. Those of one unit go together, as one of them would alone."""
    # Not the one with the lowest key, which is the likeliest to be held out.
    order = np.argsort(keys * _ODD, kind="stable")
    _, firsts, places = np.unique(units[order], return_index=True, return_inverse=True)
    leaders, leader_of = np.sort(order[firsts]), np.empty(len(keys), np.intp)
    leader_of[order] = order[firsts][places]

    drawn = _draws(keys[leader_of], split) < fraction
    if method != "count" and drawn.any() and np.isin(labels, labels[~drawn]).all():
        return drawn
    held = np.zeros(len(keys), bool)
    if method == "count":
        held[leaders] = by_count(labels[leaders], fraction)
    else:
        held[leaders] = by_content(keys[leaders], labels[leaders], fraction, split, classes)
    # A unit may have several classes, and all that there is of one.
    untrained = np.flatnonzero(~np.isin(labels, labels[~held[leader_of]]))
    held[leader_of[untrained[np.unique(labels[untrained], return_index=True)[1]]]] = False
    return held[leader_of]


def by_content(
    keys: Keys, labels: NDArray[Any], fraction: float, split: str, classes: Sequence[str]
) -> Mask:
    """The rows for this split, each by its key alone.

    Where that would leave a class untrained, or the split empty, counting has to take over.
    """
    held = _draws(keys, split) < fraction
    counted = ~np.isin(labels, labels[~held])
    if fraction and not (held & ~counted).any():
        counted[:] = True
    if not counted.any():
        return held
    names = [classes[label] for label in np.unique(labels[counted])]
    log.warning(
        "There are so few different images of %s that their %s set is chosen by counting. "
        "Adding or removing one may move others between the splits.",
        ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else ""),
        "test" if split == "test" else "validation",
    )
    return np.where(counted, by_count(labels, fraction), held)


def _draws(keys: Keys, split: str) -> NDArray[Any]:
    """Each split has its own half of the key, so a test folder changes no validation image."""
    return (keys >> np.uint64(32) if split == "test" else keys & np.uint64(2**32 - 1)) / 2**32


def by_count(labels: NDArray[Any], fraction: float) -> Mask:
    """Just `fraction` of each class, but one stays. The rows depend on how many there are."""
    # NumPy promises that RandomState's stream never changes; Generator's may.
    order = np.random.RandomState(0).permutation(len(labels))
    order = order[np.argsort(labels[order], kind="stable")]
    counts = np.bincount(labels)
    held = np.zeros(len(order), bool)
    for first, count in zip(counts.cumsum() - counts, counts, strict=True):
        if fraction and count > 1:
            held[order[first : first + np.clip(round(fraction * count), 1, count - 1)]] = True
    return held

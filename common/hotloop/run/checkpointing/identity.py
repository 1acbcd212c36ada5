"""What a run remembers of its data, to know it again."""

import hashlib
import math
import zlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from hotloop.keys import to_numpy
from hotloop.loop import Loader
from hotloop.sharding import is_split

MOST_BYTES = 8 * 2**30  # of an array; a larger one is known by rows from all over it
TRAINED_KEPT = 1000
_BLOCK_BYTES = 2**24


class Identity(NamedTuple):
    sample: int | None = 0  # a checksum of some rows, which is all that format 1 stored
    parts: Mapping[str, Any] = {}  # plain values, by names that a message can use
    trained: Sequence[int] = ()  # the hashes of the training examples, if they have any

    @classmethod
    def of(cls, data: Any) -> "Identity":
        """Of a tree of arrays, or of a data set with `train`, `parts()` and `keys`.

        A loader counts as its first batch, which shows another seed or source. An array that is
        split among processes counts as its shape.
        """
        if callable(getattr(data, "parts", None)):
            return cls(_sample(data.train), data.parts(), data.keys.get("train", ()))
        data = jax.tree.map(_at_hand, data)
        parts = {
            f"array {jax.tree_util.keystr(path, simple=True, separator='.')}".strip(): _summary(x)
            for path, x in jax.tree.leaves_with_path(data)
            if isinstance(x, np.ndarray | np.generic | jax.Array | float | int)
        }
        return cls(_sample(data), parts)

    @property
    def some_trained(self) -> list[int]:
        return list(map(int, self.trained[:: len(self.trained) // TRAINED_KEPT + 1]))

    def changes_since(self, stored: "Identity") -> list[str]:
        """Nothing, if the data is the same."""
        changed = [name for name, old in stored.parts.items() if self.parts.get(name, old) != old]
        if changed and changed[0].startswith("array"):  # whose names and lengths are the recipe's
            return ["its examples differ"]
        changes = [_change(name, stored.parts[name], self.parts[name]) for name in changed]
        comparable = stored.parts and stored.parts.keys() == self.parts.keys()
        if changes or comparable or self.sample in (None, stored.sample):
            return changes
        return ["its examples differ"]


def _at_hand(leaf: Any) -> Any:
    if isinstance(leaf, Loader):
        return leaf.first_batch()
    return np.array(leaf.shape) if is_split(leaf) else leaf


def _sample(data: Any) -> int | None:
    """None if some of the data is no array, such as a stream."""
    checksum = 0
    for array in jax.tree.leaves(data):
        rows = to_numpy(array[:: len(array) // 64 + 1] if np.ndim(array) else array)
        if rows.dtype.hasobject:
            return None
        checksum = zlib.crc32(str(np.shape(array)).encode() + rows.tobytes(), checksum)
    return checksum


def _summary(array: Any) -> dict[str, Any]:
    rows, digest = np.atleast_1d(to_numpy(array)), hashlib.sha256(str(np.shape(array)).encode())
    kept = rows[:: max(math.ceil(rows.nbytes / MOST_BYTES), 1)]
    if not rows.dtype.hasobject:
        for block in np.array_split(kept, kept.nbytes // _BLOCK_BYTES + 1):
            digest.update(block.tobytes())
    return {"count": len(rows), "digest": digest.hexdigest()[:32]}


def _change(name: str, old: Any, new: Any) -> str:
    if isinstance(old, dict) and old["count"] != new["count"]:
        return f"the {name} had {old['count']:,} examples, and has {new['count']:,}"
    if isinstance(old, dict):
        return f"the {name} has as many examples, but not the same"
    if isinstance(old, list) and set(old) != set(new):
        lists = {"gone": set(old) - set(new), "new": set(new) - set(old)}
        named = (f"{word}: {str(sorted(x)[:5])[1:-1]}" for word, x in lists.items() if x)
        return f"the {name} differ ({'; '.join(named)})"
    return f"the {name} changed from {old} to {new}"

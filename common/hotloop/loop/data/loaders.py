"""A loader of the user's, such as a generator or a Grain data set, whose nth batch is step n's."""

import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax
import numpy as np
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

from ..errors import LoopError
from ..results import PyTree
from ..static import is_array

Batches = Iterable[PyTree] | Callable[[int], Iterable[PyTree]]


class Loader:
    """What `Stream.of` makes. It finds the batches of any steps, in the quickest way there is."""

    def __init__(self, batches: Batches, sharding: NamedSharding | None) -> None:
        is_iterable = isinstance(batches, Iterable) or hasattr(batches, "__getitem__")
        if not (is_iterable or callable(batches)) or isinstance(batches, str | dict):
            raise LoopError(
                "a stream needs an iterable of batches, or a function from a step's number to the "
                f"batches from there on, not a {type(batches).__name__}"
            )
        self._source: Any = batches
        self._is_function, self._sharding = not is_iterable, sharding
        self._seeks = self._is_function or hasattr(batches, "to_iter_dataset")
        self._once = isinstance(batches, Iterator)
        self._iterator: Iterator[PyTree] | None = None
        self._position = 0  # the number of the iterator's next batch
        self._first: PyTree = None
        self._recent: dict[int, PyTree] = {}
        self._lock = threading.RLock()  # a run that was left may still be reading ahead

    def first_batch(self) -> PyTree:
        """All others must have its shapes, and a resumed run knows the loader by it."""
        with self._lock:
            if self._first is None:
                self._first = self._read(0)
            return self._first

    def block(self, start: int, steps: int, rows: int) -> PyTree:
        """The batches of `steps` steps, stacked. The last is repeated to fill `rows`."""
        with self._lock:
            batches = [self._batch(number) for number in range(start, start + steps)]
            if self._once:  # a run reads up to two chunks ahead, and the next may begin there
                self._recent = {n: x for n, x in self._recent.items() if n >= start - 2 * rows}
                self._recent |= dict(enumerate(batches, start))
        batches += (batches[-1:] or [self.first_batch()]) * (rows - steps)
        return jax.tree.map(lambda *arrays: self._placed(np.stack(arrays)), *batches)

    def _batch(self, number: int) -> PyTree:
        first = self.first_batch()
        if number == 0 or number in self._recent:
            return self._recent.get(number, first)
        batch = self._read(number)
        if _types(batch) != _types(first):
            raise LoopError(
                f"the stream's batch for step {number:,} is {_describe(batch)}, but its first was "
                f"{_describe(first)}. Pad batches to one shape, and drop a short last one."
            )
        return batch

    def _read(self, number: int) -> PyTree:
        must_move = number != self._position if self._seeks else number < self._position
        if self._iterator is None or must_move:
            self._iterator, self._position = self._open(number)
        for batch in self._iterator:
            self._position += 1
            if self._position > number:
                return _as_arrays(batch, number)
        raise LoopError(
            f"the stream has run out: it has no batch for step {self._position:,}. Repeat it, as "
            "with Grain's repeat(), or take fewer steps."
        )

    def _open(self, number: int) -> tuple[Iterator[PyTree], int]:
        """An iterator that begins at or before this batch, and the number of its first."""
        if self._is_function:
            return iter(self._source(number)), number
        if self._seeks:  # Grain's MapDataset. Skipping a None would shift all that follow it.
            return iter(self._source[number:].to_iter_dataset(allow_nones=True)), number
        if self._once and self._position:
            raise LoopError(
                f"the stream's iterator is at step {self._position:,}, and cannot go back to "
                f"{number:,}. Give Stream.of a function from a step's number to a new iterator."
            )
        return iter(self._source), 0

    def _placed(self, block: Any) -> Any:
        if self._sharding is None:
            return block
        sharding = NamedSharding(self._sharding.mesh, P(None, *self._sharding.spec))
        return jax.make_array_from_callback(block.shape, sharding, block.__getitem__)


def _as_arrays(batch: PyTree, number: int) -> PyTree:
    if batch is None:
        raise LoopError(
            f"the stream's batch for step {number:,} is None. If it is a Grain data set with a "
            "filter, pass its to_iter_dataset()."
        )
    batch = jax.tree.map(_copied, batch)
    for path, x in jax.tree.leaves_with_path(batch):
        if not is_array(x):
            raise LoopError(
                f"the stream's batch{jax.tree_util.keystr(path)} has dtype {x.dtype}, but a device "
                "takes only numbers. Encode it in the loader, or leave it out."
            )
    return batch


def _copied(x: Any) -> Any:
    """A loader may fill the same buffer again."""
    return np.asarray(x).copy()


def _types(batch: PyTree) -> object:
    leaves, structure = jax.tree.flatten(batch)
    return structure, [(x.dtype, x.shape) for x in leaves]


def _describe(batch: PyTree) -> str:
    return str(jax.tree.map(lambda x: f"{x.dtype}{list(x.shape)}", batch)).replace("'", "")

"""Examples that stay on the host, and reach the device a chunk's worth at a time."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from time import perf_counter
from typing import Any

import jax
import numpy as np
from jax.sharding import NamedSharding
from numpy.typing import NDArray

from ..results import PyTree
from ..schedule import Schedule
from ..static import wrap_modules
from .batches import Block, batch_rows, require_batch
from .loaders import Batches, Loader


@dataclass(frozen=True)
class Stream:
    """Put it in a loop's data in place of the examples, and `minibatch` gives the same batches.

    `read` takes row numbers of shape (steps, batch_size), and returns arrays with those leading
    axes. It is called in a thread, while the device works on the chunk before.
    """

    count: int
    batch_size: int
    read: Callable[[NDArray[Any]], PyTree]

    def __post_init__(self) -> None:
        require_batch(self.batch_size, self.count)

    @staticmethod
    def of(batches: Batches, sharding: NamedSharding | None = None) -> Loader:
        """A stream of ready batches: step n gets the nth, also in a run that starts later.

        Args:
            batches: an iterator, an iterable such as a Grain data set, or a function from a
                step's number to the batches from there on. Its order must be the same each time.
            sharding: of each array in a batch.
        """
        return Loader(batches, sharding)


def is_streamed(data: PyTree) -> bool:
    return any(isinstance(leaf, Stream | Loader) for leaf in jax.tree.leaves(data))


def on_device(data: PyTree) -> PyTree:
    """Streams stay as they are, and so do arrays that are already placed or sharded."""
    stays = jax.Array | Stream | Loader
    return jax.tree.map(
        lambda x: x if isinstance(x, stays) else jax.device_put(x), wrap_modules(data)
    )


def with_blocks(
    data: PyTree, key_words: NDArray[Any], first: int, steps: int, padding: int = 0
) -> PyTree:
    """`data`, with the batches of these steps, and some that no step takes, for each stream."""

    def load(leaf: Any) -> Any:
        if isinstance(leaf, Loader):
            return on_device(Block(np.int32(first), leaf.block(first, steps, steps + padding)))
        if not isinstance(leaf, Stream):
            return leaf
        numbers = first + np.arange(steps + padding)
        rows = batch_rows(leaf.count, leaf.batch_size, key_words, numbers)
        return on_device(Block(np.int32(first), leaf.read(rows)))

    return jax.tree.map(load, data)


def sampling_words(key: jax.Array) -> NDArray[Any]:
    """The bits of the key that a run's `sample` gets."""
    return np.asarray(jax.random.key_data(jax.random.split(key)[0]))


class Feed:
    """Each chunk's data in turn. A stream's next block is read while the last one is in use."""

    def __init__(self, data: PyTree, key: jax.Array, schedule: Schedule) -> None:
        self.streaming = is_streamed(data)
        self.waited_s = 0.0
        self._source, self._schedule = wrap_modules(data), schedule
        self._next: Future[PyTree] | None = None
        if self.streaming:
            self._words, self._reader = sampling_words(key), ThreadPoolExecutor(1)

    def first(self) -> PyTree:
        return self._read(self._schedule.start) if self.streaming else self._source

    def read_ahead(self, data: PyTree, start: int) -> None:
        """Begin on the chunk at `start`. Whatever in `data` is no block stays on the device."""
        self._next = None
        if self.streaming and self._schedule.length_at(start):
            self._source = jax.tree.map(
                lambda old, placed: old if is_streamed(old) else placed, self._source, data
            )
            self._next = self._reader.submit(self._read, start)

    def ready(self) -> bool:
        return not self._next or (self._next.done() and not self._next.exception())

    def take(self, data: PyTree) -> PyTree:
        """The data for the chunk after the one that used `data`."""
        if not self._next:
            return data
        began = perf_counter()
        data = self._next.result()
        self.waited_s += perf_counter() - began
        return data

    def close(self) -> None:
        if self.streaming:
            self._reader.shutdown(wait=False)

    def _read(self, start: int) -> PyTree:
        # All blocks have one shape, so that a short chunk needs no program of its own.
        steps = self._schedule.length_at(start)
        return with_blocks(self._source, self._words, start, steps, self._schedule.longest - steps)

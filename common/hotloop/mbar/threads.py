"""NumPy takes exponentials on one core, and without AVX-512 one at a time."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

MOST_THREADS = 4  # more would wait for memory


def in_threads(function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """In order. Each thread takes one stretch of the items, as a task costs as much as an item."""
    threads = min(os.cpu_count() or 1, MOST_THREADS, len(items))
    size = -(-len(items) // threads)
    first, *others = (items[start : start + size] for start in range(0, len(items), size))
    with ThreadPoolExecutor(threads) as pool:
        later = [pool.submit(list, map(function, stretch)) for stretch in others]
        return [*map(function, first), *(result for each in later for result in each.result())]

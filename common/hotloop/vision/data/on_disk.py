"""An array of images that are read only when they are needed."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class LazyImages:
    """Indexing selects rows, as in an array, but only `np.asarray` reads them."""

    read: Callable[[NDArray[Any]], NDArray[np.uint8]]
    rows: NDArray[Any]
    image_shape: tuple[int, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return *self.rows.shape, *self.image_shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: Any) -> Self:
        return replace(self, rows=self.rows[rows])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[np.uint8]:
        return self.read(self.rows.ravel()).reshape(self.shape)

"""Random keys among arrays that go to the host and back. NumPy has no dtype for them."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray


def to_numpy(x: Any) -> NDArray[Any]:
    return np.asarray(bits_of(x))


def bits_of(x: Any) -> Any:
    """A key becomes its bits, and any other array stays as it is."""
    return jax.random.key_data(x) if _is_key(x) else x


def wrap_keys_like(template: Any, array: Any) -> Any:
    """Undo `to_numpy(template)`."""
    if _is_key(template):
        return jax.random.wrap_key_data(array, dtype=template.dtype)
    return array


def stacked(arrays: Sequence[Any]) -> Any:
    """In NumPy, as `jnp.stack` would compile once for each shape."""
    return wrap_keys_like(arrays[0], np.stack([to_numpy(x) for x in arrays]))


def _is_key(x: Any) -> bool:
    return hasattr(x, "dtype") and jax.numpy.issubdtype(x.dtype, jax.dtypes.prng_key)

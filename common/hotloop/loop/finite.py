"""Which values may be NaN or infinite, and which end a run."""

from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from .results import PyTree

# Optax's records of an update that it left out: by state class and field, the value that says so.
_SKIPS = {("ApplyIfFiniteState", "last_finite"): False, ("MultiStepsState", "skip_state"): True}
_PIECE = 2**20  # numbers, so that a check takes no memory to speak of


def metric_name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")


def is_among(name: str, declared: tuple[str, ...]) -> bool:
    """A group's name stands for all that it holds."""
    return any(f"{name}.".startswith(f"{group}.") for group in declared)


def watched_arrays(state: PyTree, may_be_nan: tuple[str, ...]) -> dict[str, jax.Array]:
    """The floating-point arrays of a state, by the names that `may_be_nan` takes."""
    arrays = {}
    for path, x in jax.tree.leaves_with_path(state):
        name = f"state.{metric_name(path)}".removesuffix(".")
        if jnp.issubdtype(x.dtype, jnp.inexact) and not is_among(name, may_be_nan):
            arrays[f"state{jax.tree_util.keystr(path)}" if name in arrays else name] = x
    return arrays


@jax.jit
def are_finite(arrays: list[jax.Array]) -> jax.Array:
    return jnp.array([jnp.isfinite(x).all() for x in arrays], bool)


def host_can_check() -> bool:
    """On a CPU, NumPy reads a state in place. A compiled check adds a fifth to compilation."""
    return jax.default_backend() == "cpu" and jax.process_count() == 1


def are_finite_on_host(arrays: Iterable[jax.Array]) -> NDArray[np.bool_]:
    def is_finite(array: jax.Array) -> bool:
        shards = (
            [array] if array.is_fully_replicated else [x.data for x in array.addressable_shards]
        )
        for flat in (np.asarray(shard).reshape(-1) for shard in shards):
            for start in range(0, len(flat), _PIECE):
                if not np.isfinite(flat[start : start + _PIECE]).all():
                    return False
        return True

    return np.array(list(map(is_finite, arrays)), bool)


def was_skipped(state: PyTree) -> jax.Array | None:
    """Whether an optimizer left out the last update. None if this state has none that could."""
    flags: list[jax.Array] = []

    def visit(node: Any) -> bool:
        for (kind, field), skipped in _SKIPS.items():
            if type(node).__name__ == kind and type(node).__module__.startswith("optax."):
                record = getattr(node, field)
                record = record.get("should_skip") if isinstance(record, dict) else record
                flags.extend(jnp.any(x == skipped) for x in jax.tree.leaves(record))
        return False

    jax.tree.leaves(state, is_leaf=visit)
    return jnp.any(jnp.array(flags)) if flags else None

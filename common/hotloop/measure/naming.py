"""An array's type and place, in the words by which `jax.jit` tells one call from another."""

from typing import Any

import jax


def type_name(leaf: Any) -> str:
    kind = leaf if isinstance(leaf, jax.core.ShapedArray) else jax.typeof(leaf)
    return f"{'weakly typed ' if kind.weak_type else ''}{kind.dtype}{list(kind.shape)}"


def place_of(leaf: Any) -> str:
    if not getattr(leaf, "committed", False):
        return "no device of its own"
    if not isinstance(sharding := leaf.sharding, jax.sharding.NamedSharding):
        return ", ".join(sorted(map(str, sharding.device_set)))
    mesh = ", ".join(f"{name}={size}" for name, size in sharding.mesh.shape.items())
    split = "a copy on each device of" if sharding.is_fully_replicated else f"{sharding.spec} over"
    return f"{split} the mesh ({mesh})"

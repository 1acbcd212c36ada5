"""Data parallelism: every device holds the whole state, and a share of each batch.

Steps need not know. XLA follows the arrays' shardings, and adds the sums across devices itself.
With a mesh of `None`, or on arrays that lie on one device, these functions do nothing.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from numpy.typing import NDArray

BATCH = "batch"


def mesh_of(devices: Sequence[Any], axis: str = BATCH) -> Mesh | None:
    if len(devices) == 1:
        return None
    return Mesh(np.array(devices), (axis,), axis_types=(jax.sharding.AxisType.Auto,))


def replicated(tree: Any, mesh: Mesh | None) -> Any:
    """A whole copy on each device. Every process must pass the same values."""
    if mesh is None:
        return tree
    everywhere = NamedSharding(mesh, P())

    def copy(x: Any) -> jax.Array:
        numbers = as_numbers(x)
        return like(x, jax.make_array_from_callback(numbers.shape, everywhere, numbers.__getitem__))

    return jax.tree.map(copy, tree)


def in_shares(array: Any, rows: Any, mesh: Mesh | None) -> jax.Array:
    """`array[rows]`, split along the last axis of `rows`. A process reads only its own share."""
    if mesh is None:
        return jax.device_put(np.asarray(array[rows]))

    def share(index: Any) -> Any:
        return np.asarray(array[rows[index[: rows.ndim]]])

    sharding = NamedSharding(mesh, P(*[None] * (rows.ndim - 1), BATCH))
    return jax.make_array_from_callback((*rows.shape, *array.shape[1:]), sharding, share)


def split(tree: Any, axis: int = 0) -> Any:
    """In compiled code, give each device its share of this axis."""
    if (mesh := _mesh_under(tree)) is None:
        return tree
    return jax.lax.with_sharding_constraint(tree, NamedSharding(mesh, P(*[None] * axis, BATCH)))


def share_by_share(function: Callable[[Any, Any], Any], common: Any, rows: Any) -> Any:
    """`function(common, rows)`, which each device works out for the rows that it holds."""
    if (mesh := _mesh_under(rows)) is not None:
        specs: Any = {"in_specs": (P(), P(BATCH)), "out_specs": P(BATCH)}
        function = jax.shard_map(function, mesh=mesh, check_vma=False, **specs)
    return function(common, rows)


def whole(array: jax.Array) -> jax.Array:
    """In compiled code, gather the shares, so that every process can read the result."""
    if (mesh := _mesh_under(array)) is None:
        return array
    return jax.lax.with_sharding_constraint(array, NamedSharding(mesh, P()))


def is_key(x: Any) -> bool:
    return hasattr(x, "dtype") and jax.numpy.issubdtype(x.dtype, jax.dtypes.prng_key)


def as_numbers(x: Any) -> NDArray[Any]:
    """On the host. A random key becomes its bits."""
    return np.asarray(jax.random.key_data(x) if is_key(x) else x)


def like(template: Any, numbers: Any) -> Any:
    """Undo `as_numbers`."""
    if is_key(template):
        return jax.random.wrap_key_data(numbers, impl=jax.random.key_impl(template))
    return numbers


def _mesh_under(tree: Any) -> Any:
    mesh = jax.typeof(jax.tree.leaves(tree)[0]).sharding.mesh
    return mesh if BATCH in mesh.auto_axes else None

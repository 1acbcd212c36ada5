"""Data parallelism: every device holds the whole state, and a share of each batch.

Steps need not know. XLA follows the arrays' shardings, and adds the sums across devices itself.
With a mesh of `None`, or on arrays that lie on one device, these functions do nothing.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from hotloop.keys import to_numpy, wrap_keys_like
from hotloop.loop import static

BATCH = "batch"


def mesh_of(devices: Sequence[Any]) -> Mesh | None:
    if len(devices) < 2:
        return None
    return Mesh(np.array(devices), (BATCH,), axis_types=(jax.sharding.AxisType.Auto,))


def devices_of(tree: Any) -> list[Any]:
    arrays = (x for x in jax.tree.leaves(tree) if isinstance(x, jax.Array))
    return list({device for x in arrays for device in x.devices()}) or jax.local_devices()[:1]


def replicated(tree: Any, mesh: Mesh | None) -> Any:
    """A whole copy on each device. Every process must pass the same values."""
    return tree if mesh is None else _map_arrays(partial(_copy_on, mesh), tree)


def spread(state: Any, mesh: Mesh | None) -> Any:
    """`replicated`, but an array that the recipe has put on several devices stays as it is."""

    def place(x: Any) -> Any:
        is_placed = isinstance(x, jax.Array) and len(x.sharding.device_set) > 1
        return x if is_placed or mesh is None else _copy_on(mesh, x)

    return state if mesh is None else _map_arrays(place, state)


def fully_sharded(tree: Any, mesh: Mesh | None) -> Any:
    """Each array split along the longest axis that the devices divide, in compiled code too."""

    def place(x: Any) -> Any:
        assert mesh
        lengths = [length if length % mesh.size == 0 else 0 for length in x.shape]
        spec = P(*[None] * int(np.argmax(lengths)), BATCH) if any(lengths) else P()
        if isinstance(x, jax.core.Tracer):
            return jax.lax.with_sharding_constraint(x, NamedSharding(mesh, spec))
        return jax.make_array_from_callback(x.shape, NamedSharding(mesh, spec), x.__getitem__)

    return tree if mesh is None else _map_arrays(place, tree)


def gathered(tree: Any) -> Any:
    """With a copy on this host of each array that is split among processes. All must call it."""
    if not has_split(tree):
        return tree
    from jax.experimental.multihost_utils import process_allgather

    return jax.tree.map(lambda x: process_allgather(x, tiled=True) if is_split(x) else x, tree)


def is_split(array: Any) -> bool:
    """Among processes, so that none of them has all of it."""
    sharding = getattr(array, "sharding", None)
    return sharding is not None and not (
        sharding.is_fully_addressable or sharding.is_fully_replicated
    )


def has_split(tree: Any) -> bool:
    return jax.process_count() > 1 and any(map(is_split, jax.tree.leaves(tree)))


def everywhere(fact: bool) -> bool:
    """Whether it holds in every process. All of them must ask."""
    from jax.experimental.multihost_utils import process_allgather

    return bool(process_allgather(np.array(fact)).all())


def broadcast(tree: Any) -> Any:
    """The first process's NumPy arrays, on every process."""
    if jax.process_count() == 1:
        return tree
    from jax.experimental.multihost_utils import broadcast_one_to_all

    with jax.enable_x64(True):  # or they would arrive in 32 bits
        return broadcast_one_to_all(tree)


def shard_rows(array: Any, rows: Any, mesh: Mesh | None) -> jax.Array:
    """`array[rows]`, split along the last axis of `rows`. A process reads only its own share."""
    if mesh is None:
        return jax.device_put(np.asarray(array[rows]))

    def share(index: Any) -> Any:
        return np.asarray(array[rows[index[: rows.ndim]]])

    sharding = NamedSharding(mesh, P(*[None] * (rows.ndim - 1), BATCH))
    return jax.make_array_from_callback((*rows.shape, *array.shape[1:]), sharding, share)


def shard(tree: Any, axis: int = 0) -> Any:
    """In compiled code, give each device its share of this axis."""
    if (mesh := _mesh_under(tree)) is None:
        return tree
    return jax.lax.with_sharding_constraint(tree, NamedSharding(mesh, P(*[None] * axis, BATCH)))


def map_shards(function: Callable[[Any, Any], Any], common: Any, rows: Any) -> Any:
    """`function(common, rows)`, which each device works out for the rows that it holds."""
    if (mesh := _mesh_under(rows)) is not None:
        specs: Any = {"in_specs": (P(), P(BATCH)), "out_specs": P(BATCH)}
        function = jax.shard_map(function, mesh=mesh, check_vma=False, **specs)
    return function(common, rows)


def all_gather(array: jax.Array) -> jax.Array:
    """In compiled code, gather the shares, so that every process can read the result."""
    if (mesh := _mesh_under(array)) is None:
        return array
    return jax.lax.with_sharding_constraint(array, NamedSharding(mesh, P()))


def _mesh_under(tree: Any) -> Any:
    mesh = jax.typeof(jax.tree.leaves(tree)[0]).sharding.mesh
    return mesh if BATCH in mesh.auto_axes else None


def _map_arrays(function: Callable[[Any], Any], tree: Any) -> Any:
    arrays, structure = static.split(tree)
    return static.join(jax.tree.map(function, arrays), structure)


def _copy_on(mesh: Mesh, x: Any) -> Any:
    numbers, sharding = to_numpy(x), NamedSharding(mesh, P())
    array = jax.make_array_from_callback(numbers.shape, sharding, numbers.__getitem__)
    return wrap_keys_like(x, array)

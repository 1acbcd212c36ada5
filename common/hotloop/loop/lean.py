"""A scan with the engine's own work taken out of its step, for a GPU.

There every kernel costs microseconds, however little it does. So a chunk's batches are drawn at
once, before the loop, and a step's metrics are written together. A CPU gains nothing from either.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from .jaxprs import equations, total_bytes
from .results import PyTree

# Under vmap, these would take both branches, call the host in another order, or fail.
_UNBATCHED = "cond", "while", "pure_callback", "ffi_call"


def draw_ahead(sample: Callable[[jax.Array], PyTree], numbers: jax.Array, room: int) -> PyTree:
    """The batches of all these steps, or None if they, or any step towards them, exceed `room`."""
    jaxpr = jax.make_jaxpr(sample)(numbers[0])
    if jaxpr.effects or any(eqn.primitive.name in _UNBATCHED for eqn in equations(jaxpr)):
        return None
    values = [var.aval for eqn in equations(jaxpr) for var in eqn.outvars]
    largest = max(map(total_bytes, [jaxpr.out_avals, *values]))
    if len(numbers) * largest > room:
        return None
    if any("rbg" in str(value.dtype) for value in values):  # its draws change under vmap
        return None
    try:
        return jax.vmap(sample)(numbers)
    except NotImplementedError:  # an operation without a rule for vmap
        return None


def scan_packed(
    body: Callable[[PyTree, PyTree], tuple[PyTree, PyTree]], state: PyTree, xs: PyTree, unroll: int
) -> tuple[PyTree, PyTree]:
    """`lax.scan`, which writes the scalar outputs of one dtype as one row."""
    structure: Any = None
    places: dict[Any, list[int]] = defaultdict(list)

    def packed(state: PyTree, x: PyTree) -> tuple[PyTree, PyTree]:
        nonlocal structure
        state, metrics = body(state, x)
        leaves, structure = jax.tree.flatten(jax.tree.map(jnp.asarray, metrics))
        places.clear()
        for place, leaf in enumerate(leaves):
            places[place if leaf.ndim else leaf.dtype.name].append(place)
        return state, [jnp.stack([leaves[place] for place in row]) for row in places.values()]

    state, tables = lax.scan(packed, state, xs, unroll=unroll)
    columns = {
        place: table[:, column]
        for row, table in zip(places.values(), tables, strict=True)
        for column, place in enumerate(row)
    }
    return state, jax.tree.unflatten(structure, [columns[place] for place in sorted(columns)])

"""Prepare a state to be donated."""

import jax
import jax.numpy as jnp

from .results import PyTree


def with_own_buffers(state: PyTree, others: PyTree) -> PyTree:
    """Copy each array that shares its memory with an earlier one, or with one of `others`."""
    taken = {_address(x) for x in jax.tree.leaves(others) if isinstance(x, jax.Array)}

    def own(x: jax.Array) -> jax.Array:
        if (address := _address(x)) in taken:
            return jnp.copy(x)
        taken.add(address)
        return x

    return jax.tree.map(own, state)


def is_donated(state: PyTree) -> bool:
    values = (x for x in jax.tree.leaves(state) if not isinstance(x, jax.core.Tracer))
    return any(isinstance(x, jax.Array) and x.is_deleted() for x in values)


def _address(x: jax.Array) -> int:
    return x.addressable_data(0).unsafe_buffer_pointer()

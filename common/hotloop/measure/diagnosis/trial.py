"""Faults that show only when a step has run."""

from collections.abc import Iterator
from contextlib import redirect_stdout, suppress
from itertools import compress

import jax
import jax.numpy as jnp

from hotloop.loop import (
    OutOfMemory,
    PyTree,
    are_finite_on_host,
    first_non_finite,
    named_leaves,
    require_memory,
    total_bytes,
)
from hotloop.measure.diagnosis import updates
from hotloop.measure.diagnosis.faults import Finding
from hotloop.measure.diagnosis.graph import Graph, some
from hotloop.measure.diagnosis.subject import Subject
from hotloop.measure.differences import place_of

STEPS = 8  # where a first one would mislead: a rate may begin at zero


def faults_in_a_trial(subject: Subject, graph: Graph) -> Iterator[Finding]:
    """None, if the step fails or does not fit. Timing it then says why."""
    step, first = jax.jit(subject.pure), jax.tree.map(jnp.asarray, subject.state)
    with suppress(OutOfMemory, RuntimeError, ValueError):
        require_memory(total_bytes(first), "a copy of the state")
        state, _ = jax.block_until_ready(step(first, *subject.inputs))
        yield from _spoiled_arrays(subject, first, state)
        yield from _moved_arrays(first, state)
        if updates.narrow_sums(graph) or updates.zero_matrices(graph, first):
            require_memory(total_bytes(first), "a copy of the state")
            for _ in range(STEPS - 1):
                state, _ = jax.block_until_ready(step(state, *subject.inputs))
            yield from updates.rounded_updates(graph, state, subject.inputs)
            yield from updates.stuck_at_zero(graph, first, state)


def _spoiled_arrays(subject: Subject, before: PyTree, after: PyTree) -> Iterator[Finding]:
    old, new = named_leaves("state", before), named_leaves("state", after)
    floats = [name for name, x in old.items() if jnp.issubdtype(x.dtype, jnp.inexact)]
    was_finite, is_finite = (are_finite_on_host(map(x.__getitem__, floats)) for x in (old, new))
    if spoiled := list(compress(floats, was_finite & ~is_finite)):
        arguments = before, *subject.inputs  # copied for each call, which may donate them
        with redirect_stdout(None):  # JAX prints a line for each jit that it opens
            where = first_non_finite(lambda: subject.pure(*jax.tree.map(jnp.array, arguments)))
        yield Finding(
            "non_finite",
            f"After one step, {some(spoiled)} is not finite." + (where and f" The first {where}."),
            "Check the data, and any log, root, norm or division: at 0 its gradient is infinite.",
        )


def _moved_arrays(before: PyTree, after: PyTree) -> Iterator[Finding]:
    old, new = named_leaves("state", before), named_leaves("state", after)
    for name, array in old.items():
        is_alike = array.sharding.is_equivalent_to(new[name].sharding, array.ndim)
        if not is_alike or _mesh_of(array) != _mesh_of(new[name]):
            yield Finding(
                "recompilation",
                f"The second call compiles the step again: the sharding of {name} goes from "
                f"{place_of(array)} to {place_of(new[name])}.",
                "Put the state there before the first call, with jax.device_put, or hold it in "
                "place with out_shardings.",
            )
            return


def _mesh_of(array: jax.Array) -> object:
    """It is a part of an array's type, even if it has one device."""
    return jax.typeof(array).sharding.mesh

"""Arrays of the state that should learn and do not: no gradient, no return, or no digits."""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from hotloop.loop import PyTree, named_leaves
from hotloop.measure.diagnosis.faults import Finding
from hotloop.measure.diagnosis.graph import (
    Graph,
    Op,
    Slot,
    Value,
    some,
    sources_of,
    without_casts,
)

MOSTLY = 0.5  # of an update, by size


def missing_gradients(graph: Graph) -> Iterator[Finding]:
    """An optimizer gets the zeros that JAX fills in. `stop_gradient` says that this is meant."""
    real = _gradients_in(graph)
    zeros = _zeros_in(graph)
    idle = {
        name: slot
        for name, slot in graph.slots.items()
        if slot.new in zeros and slot.new not in real
    }
    if any(slot.new in real for slot in graph.slots.values()):
        stops = [op for op in graph.ops if op.name == "stop_gradient" and not _is_softmax(op)]
        frozen = sources_of(op.inputs[0] for op in stops)
        meant = {
            origin
            for slot in idle.values()
            if slot.old.sources & frozen
            for origin in zeros[slot.new]
        }
        idle = {name: slot for name, slot in idle.items() if not zeros[slot.new] <= meant}
    weights = [name for name, slot in idle.items() if _adds_to_itself(slot)]
    if idle:
        yield Finding(
            "no_gradient",
            f"No gradient reaches {some(weights or list(idle))}. The loss does not use it, or only "
            "through an operation such as argmax or round.",
            "Check that the loss reads it from its own argument. To freeze it, use "
            "lax.stop_gradient or optax.set_to_zero.",
        )


def dropped_updates(graph: Graph) -> Iterator[Finding]:
    """A frozen weight's update may be dropped on purpose, if other weights get theirs."""
    real = _gradients_in(graph)
    learns = any(slot.new is not slot.old for slot in graph.slots.values() if _is_weight(slot))
    dropped: dict[str, Op] = {}
    for name, slot in graph.slots.items():
        for op, own, other in _sums_with(slot.old) if slot.new is slot.old else ():
            if not other.sources & graph.given:
                continue
            is_unused = _is_unused(op.outputs[0], graph)
            if other in real and not _is_weight(slot):
                is_lost = without_casts(own) is not slot.old  # a moment, which decays
            else:
                is_lost = is_unused and not (other in real and learns)
            if is_lost:
                dropped[name] = op
    if dropped:
        line = next(iter(dropped.values())).source
        yield Finding(
            "dropped_update",
            f"The step works out a new {some(list(dropped))} {line}, but returns the old one.",
            "Return the new value in the state, as for BatchNorm's statistics and an optimizer's.",
        )


def narrow_sums(graph: Graph) -> dict[str, tuple[Value, Value]]:
    """For arrays of under 32 bits whose new value is a sum: their own part, and the update."""
    found = {}
    for name, slot in graph.slots.items():
        dtype = slot.old.aval.dtype
        if jnp.issubdtype(dtype, jnp.floating) and dtype.itemsize < 4:
            for op, own, other in _sums_with(slot.old):
                is_kept = op.outputs[0] in _candidates(slot.new)
                if is_kept and not op.scope.is_nested and not _is_compensated(slot):
                    found[name] = own, other
    return found


def rounded_updates(graph: Graph, state: PyTree, inputs: PyTree) -> Iterator[Finding]:
    sums = narrow_sums(graph)

    @jax.jit
    def lost_shares(state: PyTree, inputs: PyTree) -> dict[str, jax.Array]:
        shares = {}
        values = iter(graph.evaluate([x for pair in sums.values() for x in pair], state, inputs))
        for name, own, update in zip(sums, values, values, strict=False):
            own, update = jnp.float32(own), jnp.broadcast_to(jnp.float32(update), own.shape)
            # XLA may keep more digits than a dtype has, unless it is told.
            kind = jnp.finfo(graph.slots[name].old.aval.dtype)  # type: ignore[no-untyped-call]
            before, after = (
                jax.lax.reduce_precision(x, kind.nexp, kind.nmant) for x in (own, own + update)
            )
            shares[name] = jnp.abs(update).sum(where=after == before) / jnp.abs(update).sum()
        return shares

    shares = jax.device_get(lost_shares(state, inputs)) if sums else {}
    lost = sorted((name for name in shares if shares[name] > MOSTLY), key=lambda n: -shares[n])
    if lost:
        yield Finding(
            "rounding",
            f"The updates of {some(lost)} round away in {graph.slots[lost[0]].old.aval.dtype}: "
            f"{shares[lost[0]]:.0%} of them, by size, leave the array as it was.",
            "Keep the weights, and their averages, in float32. Cast them inside the loss.",
        )


def zero_matrices(graph: Graph, state: PyTree) -> list[str]:
    """Weights that start at zero, and that a gradient could move."""
    real = _gradients_in(graph)
    arrays = named_leaves("state", state)
    slots = {name: slot for name, slot in graph.slots.items() if slot.new in real}
    matrices = [name for name, x in slots.items() if _is_weight(x) and len(x.old.shape) > 1]
    return [name for name in matrices if not np.any(np.asarray(arrays[name]))]


def stuck_at_zero(graph: Graph, first: PyTree, later: PyTree) -> Iterator[Finding]:
    """A last layer of zeros moves at once. Zeros in two layers hold each other there."""
    stuck = sorted(set(zero_matrices(graph, first)) & set(zero_matrices(graph, later)))
    old, new = named_leaves("state", first), named_leaves("state", later)
    weights = (name for name, slot in graph.slots.items() if _is_weight(slot) and slot.old.shape)
    floats = (name for name in weights if jnp.issubdtype(old[name].dtype, jnp.floating))
    has_begun = any(not np.array_equal(old[name], new[name]) for name in floats)
    if len(stuck) >= (1 if has_begun else 2):
        yield Finding(
            "no_gradient",
            f"The gradient of {some(stuck)} is zero, as it starts at zero and so does what it is "
            "multiplied with.",
            "Start one of the two at random.",
        )


def _gradients_in(graph: Graph) -> set[Value]:
    """What a gradient flows to, but not by way of a number such as a global norm."""
    reached = set()
    for op in graph.ops:
        may_hide_one = op.name in ("scan", "while", "cond", "shard_map")
        inherits = any(
            x in reached and (x.shape or not op.outputs[0].shape) for x in op.inputs if op.outputs
        )
        if op.is_backward or may_hide_one or inherits:
            reached.update(op.outputs)
    return reached


def _zeros_in(graph: Graph) -> dict[Value, set[Op]]:
    """The same for gradients that JAX filled in, with the operations that did."""
    reached: dict[Value, set[Op]] = {}
    for op in graph.ops:
        origins = {origin for x in op.inputs if x.shape for origin in reached.get(x, ())}
        if origins or _fills_in_zeros(op):
            reached.update(dict.fromkeys(op.outputs, origins or {op}))
    return reached


def _fills_in_zeros(op: Op) -> bool:
    is_candidate = op.name == "broadcast_in_dim" and not op.inputs[0].sources and not op.is_backward
    return is_candidate and op.is_under("instantiate_zeros") and op.is_under("vjp")


def _is_softmax(op: Op) -> bool:
    """Whose `stop_gradient` only shifts it."""
    return op.is_under("softmax") or op.is_under("logsumexp")


def _is_weight(slot: Slot) -> bool:
    """Whether a differentiated function reads it, perhaps after a cast."""
    casts = (op.outputs[0] for op in slot.old.users if op.name == "convert_element_type")
    return any(op.is_forward for value in (slot.old, *casts) for op in value.users)


def _sums_with(array: Value) -> Iterator[tuple[Op, Value, Value]]:
    """Each sum of this array, perhaps cast and scaled, and of something else."""
    pending = [array]
    while pending:
        for op in (own := pending.pop()).users:
            if op.outputs and op.outputs[0].shape == array.shape:
                others = [x for x in op.inputs if x is not own]
                if op.name in ("add", "sub") and others:
                    yield op, own, others[0]
                elif op.name in ("mul", "convert_element_type") and not any(
                    x.shape for x in others
                ):
                    pending.append(op.outputs[0])


def _candidates(value: Value) -> list[Value]:
    """What it is, or what a `where` picks it from."""
    op = (value := without_casts(value)).op
    if op and op.name == "select_n":
        return [each for x in op.inputs[1:] for each in _candidates(x)]
    return [value]


def _adds_to_itself(slot: Slot) -> bool:
    """As a weight does, where an optimizer's moment decays."""
    sums = _sums_with(slot.old)
    new = _candidates(slot.new)
    return any(without_casts(own) is slot.old and op.outputs[0] in new for op, own, _ in sums)


def _is_compensated(slot: Slot) -> bool:
    """Kahan's summation takes the new value from the old, to carry on what was lost."""
    new = without_casts(slot.new)
    return any(without_casts(other) is new for _, _, other in _sums_with(slot.old))


def _is_unused(value: Value, graph: Graph) -> bool:
    def is_idle(op: Any) -> bool:
        return op.name in ("convert_element_type", "stop_gradient") and _is_unused(
            op.outputs[0], graph
        )

    is_returned = value in graph.outputs or (value.op and value.op.scope.is_nested)
    return not is_returned and all(map(is_idle, value.users))

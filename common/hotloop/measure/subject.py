"""Any step, brought to one shape and traced, for `diagnose` to examine."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import jax

from hotloop.loop.checks import require_arrays, trace
from hotloop.loop.results import PyTree


@dataclass(frozen=True)
class Subject:
    step: Callable[..., Any]
    state: PyTree
    inputs: tuple[PyTree, ...]  # the batch, then the key if the step takes one
    jaxpr: Any
    returned: PyTree  # shapes and dtypes

    @classmethod
    def traced(cls, step: Callable[..., Any], state: PyTree, inputs: tuple[PyTree, ...]) -> Self:
        found = trace("The step", jax.jit(lambda *args: step(*args)), state, *inputs)
        return cls(step, state, inputs, found.jaxpr, found.out_info)

    @property
    def new_state(self) -> PyTree:
        return self.split(self.returned)[0]

    def split(self, outputs: PyTree) -> tuple[PyTree, PyTree]:
        """The new state and the rest, from `state`, `(state, metrics)`, `(loss, state)` or more."""
        parts = self.returned if type(self.returned) in (tuple, list) else ()
        likeness = [_likeness(part, self.state) for part in parts]
        if not parts or _likeness(self.returned, self.state) > max(likeness):
            return outputs, ()
        index = likeness.index(max(likeness))
        return outputs[index], (*outputs[:index], *outputs[index + 1 :])


def step_inputs(
    step: Callable[..., Any], state: PyTree, batch: PyTree, key: jax.Array | None
) -> tuple[PyTree, ...]:
    """What to pass after the state: a key only if one is given, or the step cannot do without."""
    require_arrays("state", state)
    require_arrays("batch", batch)
    signature = inspect.signature(step)
    if key is None and _accepts(signature, 2):
        return (batch,)
    if _accepts(signature, 3):
        return batch, jax.random.key(0) if key is None else key
    raise TypeError(
        f"the step takes {signature}, but diagnose calls step(state, batch) or "
        "step(state, batch, key). Adapt it with a lambda."
    )


def types_of(tree: PyTree) -> tuple[Any, list[Any]]:
    """Its structure, and each leaf's shape and dtype."""
    leaves, structure = jax.tree.flatten(tree)
    return structure, [(kind.shape, kind.dtype) for kind in map(jax.typeof, leaves)]


def _accepts(signature: inspect.Signature, count: int) -> bool:
    try:
        signature.bind(*range(count))
    except TypeError:
        return False
    return True


def _likeness(candidate: PyTree, state: PyTree) -> tuple[bool, bool, bool]:
    (structure, types), (old_structure, old_types) = types_of(candidate), types_of(state)
    same_shapes = [shape for shape, _ in types] == [shape for shape, _ in old_types]
    return structure == old_structure, same_shapes, type(candidate) is type(state)

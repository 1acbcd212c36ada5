"""A state as its library's users write it, and as the arrays that compiled code takes."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import jax
import jax.numpy as jnp

from hotloop.loop import PyTree, static


def split(state: PyTree) -> tuple[PyTree, Any]:
    """Its arrays, and what `join` needs besides. NNX's own split keeps tied weights tied."""
    if not any(map(_is_nnx, jax.tree.leaves(state, is_leaf=_is_nnx))):
        return static.split(state)
    state = jax.tree.map(
        lambda x: jnp.asarray(x) if static.is_number(x) else x, state, is_leaf=_is_nnx
    )
    graph, arrays = _nnx().split(state)
    return arrays, graph


def join(arrays: PyTree, rest: Any) -> PyTree:
    """New objects, which a step may update in place."""
    if isinstance(rest, jax.tree_util.PyTreeDef):
        return static.join(arrays, rest)
    return _nnx().merge(rest, jax.tree.map(lambda x: x, arrays))


def has_objects(state: PyTree) -> bool:
    """Of NNX or Equinox, whose own `jit` takes them apart in every call."""

    def is_object(node: Any) -> bool:
        return _is_nnx(node) or static.is_module(node)

    return any(map(is_object, jax.tree.leaves(state, is_leaf=is_object)))


@contextmanager
def sparing_nnx_objects() -> Iterator[None]:
    """A traced `nnx.jit` empties an object that it closes over, and only then refuses it."""
    if not _nnx():
        yield
        return
    kind = _nnx().Pytree
    saved = [(x, dict(vars(x))) for x in gc.get_objects() if kind in type(x).__mro__]
    try:
        yield
    except sys.modules["flax.errors"].TraceContextError as error:
        for node, attributes in saved:
            vars(node).update(attributes)
        raise TypeError(
            "the step updates an NNX object that it closes over. Pass all of them as the state: "
            "diagnose(lambda state, batch: train_step(*state, batch), (model, optimizer), batch)"
        ) from error


def _is_nnx(node: Any) -> bool:
    return isinstance(node, getattr(_nnx(), "Pytree", ()))


def _nnx() -> Any:
    """None, unless the user has imported it."""
    return sys.modules.get("flax.nnx")

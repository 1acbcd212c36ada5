"""States that hold more than arrays, such as an Equinox model with its activation functions.

Compiled code takes only arrays, so all else is set aside on the way in and put back on the way
out. A Python number counts as an array, except inside an Equinox module: there it is a setting,
such as `Dropout.inference`, which the module branches on and `filter_grad` must leave alone.
"""

import sys
from collections.abc import Container, Hashable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from . import ties
from .results import PyTree


def split(tree: PyTree) -> tuple[PyTree, Hashable]:
    """`tree` with None in place of each static leaf, and what `join` needs to put those back."""
    wrapped = wrap_static(tree)
    arrays = jax.tree.map(lambda x: None if is_wrapped(x) else x, wrapped, is_leaf=is_wrapped)
    return arrays, jax.tree.structure(wrapped)


def join(arrays: PyTree, static: Any) -> PyTree:
    """Undo `split`, with these arrays."""
    return unwrap_static(jax.tree.unflatten(static, jax.tree.leaves(arrays)))


@jax.tree_util.register_static
@dataclass(frozen=True, eq=False)
class Static:
    """A pytree without leaves. To JAX its value is part of the structure, and so a constant."""

    value: Any

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Static) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def _key(self) -> object:
        try:
            hash(self.value)
        except TypeError:
            return id(self.value)
        return type(self.value), self.value  # as 1 == 1.0 == True


@jax.tree_util.register_dataclass
@dataclass
class Hijax:
    """An NNX variable that JAX itself lets change in place. Between calls it is a plain one."""

    variable: Any


def is_hijax(leaf: Any) -> bool:
    is_variable = isinstance(leaf, getattr(sys.modules.get("flax.nnx"), "Variable", ()))
    return is_variable and leaf.hijax


def wrap_static(tree: PyTree) -> PyTree:
    """`split` in one piece: its leaves are the arrays, and its structure has the rest."""

    def wrap(node: Any) -> Any:
        if is_module(node):
            return jax.tree.map(lambda x: x if is_array(x) else Static(x), node)
        if is_array(node) or is_number(node):
            return node
        return Hijax(node.copy(hijax=False)) if is_hijax(node) else Static(node)

    if shared := ties.ties_in(tree):
        tree = ties.folded(tree, shared)
    return jax.tree.map(wrap, tree, is_leaf=is_module)


def wrap_modules(tree: PyTree) -> PyTree:
    """For data, which may hold a module, such as a teacher, and otherwise only arrays."""
    return jax.tree.map(lambda x: wrap_static(x) if is_module(x) else x, tree, is_leaf=is_module)


def unwrap_static(tree: PyTree) -> PyTree:
    """Its containers are new, so a function may update them in place, as NNX does."""

    def unwrap(node: Any) -> Any:
        if isinstance(node, Hijax):
            return node.variable.copy(hijax=True)
        return node.value if is_wrapped(node) else node

    tree = jax.tree.map(unwrap, tree, is_leaf=lambda x: isinstance(x, Static | Hijax))
    return ties.tied(tree, ties.ties_in(tree))


def static_leaves(wrapped: PyTree) -> dict[Any, Static]:
    """By path."""
    nodes = jax.tree.leaves_with_path(wrapped, is_leaf=is_wrapped)
    return {path: node for path, node in nodes if is_wrapped(node)}


def with_numbers_as_arrays(wrapped: PyTree, paths: Container[Any]) -> PyTree:
    def convert(path: Any, x: Any) -> Any:
        return jnp.asarray(x.value) if path in paths and is_wrapped(x) and is_number(x.value) else x

    return jax.tree.map_with_path(convert, wrapped, is_leaf=is_wrapped)


def is_wrapped(node: Any) -> bool:
    return isinstance(node, Static)


def is_array(leaf: Any) -> bool:
    if isinstance(leaf, np.ndarray | np.generic):
        return leaf.dtype.kind not in "OSU"
    return isinstance(leaf, jax.Array | jax.ShapeDtypeStruct)


def is_number(leaf: Any) -> bool:
    return isinstance(leaf, int | float | complex)


def is_module(node: Any) -> bool:
    """Of Equinox, which whoever made one has imported."""
    return isinstance(node, getattr(sys.modules.get("equinox"), "Module", ()))


def strongly_typed(tree: PyTree) -> PyTree:
    """A state as a loop carries it: arrays of fixed dtypes, with all else wrapped.

    A Python scalar's weak type would make the step compile twice.
    """

    def strong(x: Any) -> jax.Array:
        if isinstance(x, jax.Array) and not jax.typeof(x).weak_type:
            return x
        return jnp.asarray(x, jnp.result_type(x))

    return jax.tree.map(strong, wrap_static(tree))

"""NNX objects that a state holds in several places, such as tied embeddings.

To JAX a state is a tree, so each place would get a copy, and the copies would drift apart. A loop
carries the object in its first place only, and puts it back in the others for each call.
"""

import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax

from .errors import LoopError
from .results import PyTree

Path = tuple[Any, ...]
Ties = Mapping[Path, Path]  # from a later place of an object to its first


@jax.tree_util.register_static
@dataclass(frozen=True)
class Tie:
    """Stands for the object at `first`."""

    first: Path


def objects_in(tree: PyTree) -> dict[Path, Any]:
    """NNX's modules and variables, and each `Tie`, in the order of the leaves."""
    if not (nnx := sys.modules.get("flax.nnx")):
        return {}
    found = {}

    def visit(path: Path, node: Any) -> bool:
        if isinstance(node, (nnx.Pytree, nnx.Variable, Tie)):
            found[path] = node
        return False

    jax.tree.leaves_with_path(tree, visit, is_leaf_takes_path=True)
    return found


def ties_in(tree: PyTree) -> dict[Path, Path]:
    """Folded or not. Of a shared module, only the module's own."""
    first_places: dict[int, Path] = {}
    ties: dict[Path, Path] = {}
    for path, node in objects_in(tree).items():
        if isinstance(node, Tie):
            ties[path] = node.first
        elif (first := first_places.setdefault(id(node), path)) != path and not tie_over(
            path, ties
        ):
            ties[path] = first
    return ties


def tie_over(path: Path, ties: Ties) -> Path | None:
    """The tied place that this one is, or lies in."""
    return next((path[:n] for n in range(len(path), 0, -1) if path[:n] in ties), None)


def first_place(path: Path, ties: Ties) -> Path:
    """Of what lies there."""
    while place := tie_over(path, ties):
        path = ties[place] + path[len(place) :]
    return path


def folded(tree: PyTree, ties: Ties) -> PyTree:
    """A copy with a `Tie` in each of these places, and no other object twice."""
    return jax.tree.map_with_path(
        lambda path, leaf: Tie(ties[path]) if path in ties else leaf,
        tree,
        is_leaf=lambda path, _: path in ties,
        is_leaf_takes_path=True,
    )


def tied(tree: PyTree, ties: Ties) -> PyTree:
    """With one object in both places of each tie."""
    built: dict[Path, Any] = {}

    def build(path: Path, node: Any) -> Any:
        if path in ties:
            return built[ties[path]]
        children, structure = jax.tree.flatten_with_path(node, is_leaf=lambda x: x is not node)
        if not jax.tree_util.treedef_is_leaf(structure):
            node = jax.tree.unflatten(structure, [build(path + key, x) for key, x in children])
        built[path] = node
        return node

    return build((), tree) if ties else tree


def lost_tie(name: str, place: Path, first: Path) -> LoopError:
    places = " and ".join(f"state{jax.tree_util.keystr(path)}" for path in (first, place))
    return LoopError(
        f"{places} are one NNX object, which the step updates, but {name} returns two. "
        "jax.tree.map and jax.jit part them: use nnx.update and nnx.jit, or nnx.clone if you "
        "mean a copy."
    )

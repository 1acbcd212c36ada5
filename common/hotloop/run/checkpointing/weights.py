"""Which arrays of a state are its weights: those that `init` takes from another run."""

import sys
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import jax
import numpy as np

from hotloop.inputs import InputError
from hotloop.keys import to_numpy
from hotloop.run.changes import is_among
from hotloop.run.checkpointing.arrays import as_plain, named_arrays, names_in

Declared = Collection[str] | None  # paths in the state, such as "params" or "generator.ema"


def weights_of(state: Any, declared: Declared) -> dict[str, Any]:
    """By name. Undeclared, they are all but optimizers, random keys, counters and rates."""
    arrays = named_arrays(state)
    if declared is not None:
        return _declared(state, arrays, [declared] if isinstance(declared, str) else declared)
    others = _arrays_within(state, set(_starting_afresh(state)))
    return {name: x for name, x in arrays.items() if not (name in others or _is_key_or_count(x))}


class Learned:
    """Names a later state's weights. A scalar that is still as it began is a setting, not one."""

    def __init__(self, first: Any, declared: Declared) -> None:
        weights = weights_of(first, declared)
        self._names = list(weights)
        scalars = {name: x for name, x in weights.items() if declared is None and not np.ndim(x)}
        self._first = {name: np.array(x) for name, x in scalars.items()}

    def among(self, arrays: Mapping[str, Any]) -> list[str]:
        def is_unchanged(name: str) -> bool:
            now = np.asarray(arrays[name])
            return bool(now == self._first[name].astype(now.dtype))

        present = (name for name in self._names if name in arrays)
        return [name for name in present if not (name in self._first and is_unchanged(name))]


def copies_of(weights: Mapping[str, Any], state: Any) -> dict[str, str]:
    """By each array of an optimizer that begins as a copy of a weight, the name of that weight.

    Zeros match by chance, so they count only in a tree where a random array matches too.
    """
    nodes = jax.tree.leaves_with_path(state, is_leaf=_is_optax_state)
    others = _arrays_within(state, {path for path, node in nodes if _is_optax_state(node)})
    by_ending: dict[tuple[str, Any], list[str]] = {}
    for name, array in others.items():
        by_ending.setdefault((name.rpartition(".")[2], np.shape(array)), []).append(name)
    trees = set()
    for name, array in weights.items():
        if len(np.unique(_sample(array))) > 1:
            for other in by_ending.get((name.rpartition(".")[2], np.shape(array)), []):
                if _is_copy(others[other], array):
                    trees.add(_roots(other, name))
    copies = {}
    for root, weights_root in trees:
        for other in (each for each in others if each.startswith(f"{root}.")):
            name = weights_root + other.removeprefix(root)
            if name in weights and _is_copy(others[other], weights[name]):
                copies[other] = name
    return copies


def _declared(state: Any, arrays: dict[str, Any], paths: Collection[str]) -> dict[str, Any]:
    nodes = {name for name, _ in _nodes(state)}
    roots = [f"state.{path}".removesuffix(".") for path in paths]
    if unknown := [root for root in roots if root not in nodes]:
        raise InputError(f"weights= names {unknown[0]}, which the state does not have")
    return {name: x for name, x in arrays.items() if is_among(name, roots)}


def _nodes(node: Any, name: str = "state") -> Iterator[tuple[str, Any]]:
    """Empty ones too: `frozen` is declared whether or not anything is frozen."""
    yield name, node
    for path, child in jax.tree.leaves_with_path(node, is_leaf=lambda x: x is not node):
        if path:
            yield from _nodes(child, f"{name}.{jax.tree_util.keystr(path, simple=True)}")


def _starting_afresh(state: Any) -> Iterator[Any]:
    """The paths of the nodes whose type says that they are no weights."""
    train_state = _loaded("flax.training.train_state", "TrainState")
    for path, node in jax.tree.leaves_with_path(state, is_leaf=_is_no_weight):
        if _is_no_weight(node):
            yield path
    for path, node in jax.tree.leaves_with_path(state, lambda x: isinstance(x, train_state)):
        if isinstance(node, train_state):
            yield (*path, jax.tree_util.GetAttrKey("opt_state"))


def _is_no_weight(node: Any) -> bool:
    if hasattr(type(node), "starts_afresh"):
        return bool(node.starts_afresh)
    of_nnx = (
        _loaded("flax.nnx", "OptState"),
        _loaded("flax.nnx", "RngState"),
        _loaded("flax.nnx.training.metrics", "MetricState"),
    )
    return _is_optax_state(node) or isinstance(node, of_nnx)


def _is_optax_state(node: Any) -> bool:
    is_optax = type(node).__module__.partition(".")[0] == "optax"
    return is_optax and not isinstance(node, _loaded("optax", "LookaheadParams"))


def _loaded(module: str, name: str) -> Any:
    """A library's class. If the library is not loaded, no state has one."""
    return getattr(sys.modules.get(module), name, ())


def _arrays_within(state: Any, roots: Collection[Any]) -> dict[str, Any]:
    """By name, those at or below these paths."""
    names = {
        name
        for path, name in names_in(state).items()
        if any(path[:length] in roots for length in range(len(path) + 1))
    }
    return {name: x for name, x in named_arrays(state).items() if name in names}


def _is_key_or_count(leaf: Any) -> bool:
    plain = as_plain(leaf)
    is_raw_key = plain.dtype == np.uint32 and plain.shape == (2,)
    is_count = not plain.shape and plain.dtype.kind in "biu"
    return is_count or is_raw_key or plain.shape != np.shape(leaf)


def _sample(array: Any) -> Any:
    """Some of the values that this process has."""
    local = array.addressable_data(0) if isinstance(array, jax.Array) else array
    return to_numpy(local).ravel()[:1000].copy()


def _is_copy(other: Any, array: Any) -> bool:
    return np.shape(other) == np.shape(array) and np.array_equal(_sample(other), _sample(array))


def _roots(first: str, second: str) -> tuple[str, str]:
    """Two names, without the ending that they share."""
    a, b = first.split("."), second.split(".")
    while min(len(a), len(b)) > 1 and a[-1] == b[-1]:
        a.pop()
        b.pop()
    return ".".join(a), ".".join(b)

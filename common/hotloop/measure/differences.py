"""What `jax.jit` tells one call's arguments from another's by, and where two differ."""

import dataclasses
import reprlib
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from typing import Any, Literal, NamedTuple, cast

import jax
import numpy as np

MOST_PLACES = 50_000

Kind = Literal["array", "sharding", "structure", "value", "object"]

NUMBERS = bool | int | float | complex
_ARRAYS = jax.Array | jax.ShapeDtypeStruct | np.ndarray | np.generic
_SHORT = reprlib.Repr()
_SHORT.maxother = _SHORT.maxstring = 90


class Fact(NamedTuple):
    """One thing that a compiled program is kept under."""

    kind: Kind
    value: Any
    text: str


Facts = dict[str, Fact]  # by place


class Change(NamedTuple):
    place: str  # such as `optimizer.tx`
    old: str
    new: str
    kind: Kind

    def __str__(self) -> str:
        return f"{self.place} goes from {self.old} to {self.new}"


def facts_of(arguments: Mapping[str, Any], numbers: Collection[int] = ()) -> Facts:
    """`numbers` are the ids of the Python numbers that are traced, whose values do not matter."""
    facts = (pair for name, x in arguments.items() for pair in _facts(name, x, numbers))
    return dict(islice(facts, MOST_PLACES))


def changes_between(old: Facts, new: Facts) -> list[Change]:
    """The outermost ones: what lies in a changed container differs anyway."""
    changes: list[Change] = []
    for place, after in new.items():
        if (before := old.get(place)) and not _equal(before.value, after.value):
            kind = after.kind if after.kind == before.kind else "structure"
            changes.append(Change(place.removesuffix(" "), before.text, after.text, kind))
    if old and new and old.keys() != new.keys() and not changes:
        place = next(place for place in new | old if (place in old) != (place in new))
        texts = (facts[place].text if place in facts else "absent" for facts in (old, new))
        changes.append(Change(place, next(texts), next(texts), "structure"))
    # A sharding follows from a new shape, and a node's own data from its named fields.
    vague = [c for c in changes if c.kind == "sharding" or c.place.endswith(" (its static part)")]
    return [change for change in changes if change not in vague] or vague


def type_name(leaf: Any) -> str:
    kind = leaf if isinstance(leaf, jax.core.ShapedArray) else jax.typeof(leaf)
    return f"{'weakly typed ' if kind.weak_type else ''}{kind.dtype}{list(kind.shape)}"


def place_of(leaf: Any) -> str:
    if not getattr(leaf, "committed", False):
        return "no device of its own"
    if not isinstance(sharding := leaf.sharding, jax.sharding.NamedSharding):
        return ", ".join(sorted(map(str, sharding.device_set)))
    mesh = ", ".join(f"{name}={size}" for name, size in sharding.mesh.shape.items())
    split = "a copy on each device of" if sharding.is_fully_replicated else f"{sharding.spec} over"
    return f"{split} the mesh ({mesh})"


def _facts(place: str, node: Any, numbers: Collection[int]) -> Iterator[tuple[str, Fact]]:
    if isinstance(node, _ARRAYS) or id(node) in numbers:
        with suppress(TypeError, OverflowError):  # an array of text is a static value
            yield place, Fact("array", type_name(node), type_name(node))
            yield f"{place} ", Fact("sharding", place_of(node), place_of(node))
            return
    children, structure = jax.tree.flatten_with_path(node, is_leaf=lambda x: x is not node)
    data = cast(Any, structure).node_data()
    if data is None and not _is_record(node):
        kind: Kind = "value" if isinstance(node, NUMBERS | str) else "object"
        yield place, Fact(kind, (type(node), node), _SHORT.repr(node))
        return

    size = f" of {len(node)}" if type(node) in (list, tuple) else ""
    name = "None" if node is None else f"a {type(node).__name__}{size}"
    yield place, Fact("structure", name, name)
    if data is None:
        children = []
    for path, child in children:
        yield from _facts(place + jax.tree_util.keystr(path), child, numbers)
    traced = {getattr(path[0], "name", None) for path, _ in children}
    held = {id(child) for _, child in children if not isinstance(child, NUMBERS)}
    for field, value in getattr(node, "__dict__", {}).items():
        if field not in traced and id(value) not in held and not field.startswith("_"):
            yield from _facts(f"{place}.{field}", value, ())
    if data is not None and data[1] is not None and not isinstance(node, dict):
        yield f"{place} (its static part)", Fact("object", data[1], _SHORT.repr(data[1]))


def _is_record(node: Any) -> bool:
    """A dataclass that is compared by its fields."""
    return dataclasses.is_dataclass(node) and type(node).__eq__ is not object.__eq__


def _equal(a: Any, b: Any) -> bool:
    try:
        return a is b or bool(a == b)
    except (TypeError, ValueError):
        return False

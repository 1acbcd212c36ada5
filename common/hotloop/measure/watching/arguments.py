"""What a jitted function is being compiled for, read from the stack, and how two calls differ."""

import dataclasses
import inspect
import re
import reprlib
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from itertools import islice, takewhile
from types import FrameType
from typing import Any, Literal, NamedTuple

import jax
import numpy as np

from hotloop.measure.naming import place_of, type_name
from hotloop.measure.watching.stacks import module_of

MOST_PLACES = 50_000

Kind = Literal["array", "sharding", "structure", "value", "object"]

_WRAPPERS = re.compile(r"jax\.|equinox\._|flax\.nnx\.(transforms|graph)")
_NUMBERS = bool | int | float | complex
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


class Call(NamedTuple):
    function: Any  # as `jax.jit` got it
    code: Any  # of the user's function, as Equinox gives JAX one for all of a name
    facts: Facts


def call_in(frames: list[FrameType]) -> Call | None:
    """None, if the compilation was asked for ahead of time, or under `grad` or `vmap`."""
    inside = list(takewhile(lambda f: module_of(f).startswith(("hotloop.", "jax.")), frames))
    jit = next((f.f_locals for f in inside if f.f_code.co_name == "cache_miss"), {})
    if not {"fun", "jit_info", "args", "kwargs"} <= jit.keys():
        return None
    info, args, kwargs = jit["jit_info"], jit["args"], jit["kwargs"]
    traced = [x for n, x in enumerate(args) if n not in info.static_argnums]
    traced += [x for name, x in kwargs.items() if name not in info.static_argnames]
    if any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves(traced)):
        return None
    numbers = {id(x) for x in jax.tree.leaves(traced) if isinstance(x, _NUMBERS)}
    numbers -= {id(args[n]) for n in info.static_argnums if n < len(args)}
    numbers -= {id(kwargs.get(name)) for name in info.static_argnames}

    function, arguments = _as_the_user_called(frames, jit)
    facts = (pair for name, x in arguments.items() for pair in _facts(name, x, numbers))
    code = getattr(inspect.unwrap(function), "__code__", None)
    return Call(jit["fun"], code, dict(islice(facts, MOST_PLACES)))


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


def _as_the_user_called(frames: list[FrameType], jit: Any) -> tuple[Any, dict[str, Any]]:
    """`nnx.jit` and `eqx.filter_jit` take objects apart, so their own frames name them best."""
    depth = next(n for n, frame in enumerate(frames) if frame.f_code.co_name == "cache_miss")
    for frame in reversed(list(takewhile(lambda f: _WRAPPERS.match(module_of(f)), frames[depth:]))):
        names = frame.f_locals
        function = names.get("self", names.get("fun"))
        with suppress(KeyError, TypeError, ValueError):
            arguments = _by_name(function, names["args"], names["kwargs"])
            if "args" not in arguments:
                return function, arguments
    return jit["fun"], {"args": jit["args"], **jit["kwargs"]}


def _by_name(function: Callable[..., Any], args: Any, kwargs: Any) -> dict[str, Any]:
    return dict(inspect.signature(inspect.unwrap(function)).bind(*args, **kwargs).arguments)


def _facts(place: str, node: Any, numbers: Collection[int]) -> Iterator[tuple[str, Fact]]:
    """`numbers` are the ids of the Python numbers that are traced, whose values do not matter."""
    if isinstance(node, jax.Array | np.ndarray | np.generic) or id(node) in numbers:
        with suppress(TypeError, OverflowError):  # an array of text is a static value
            yield place, Fact("array", type_name(node), type_name(node))
            yield f"{place} ", Fact("sharding", place_of(node), place_of(node))
            return
    children, structure = jax.tree.flatten_with_path(node, is_leaf=lambda x: x is not node)
    data = structure.node_data()
    if data is None and not _is_record(node):
        kind: Kind = "value" if isinstance(node, _NUMBERS | str) else "object"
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
    held = {id(child) for _, child in children if not isinstance(child, _NUMBERS)}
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

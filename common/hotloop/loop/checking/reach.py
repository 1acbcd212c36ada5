"""What a function can reach besides its arguments: Python values, clocks and other libraries.

A second trace would show whether a step is pure, but it takes a second for a large model. This
walk takes milliseconds, and tells which steps need one.
"""

import dis
import functools
import inspect
import random
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice, pairwise
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import jax
import numpy as np

from ..errors import is_users_file
from ..results import PyTree

MOST_ITEMS = 1000  # that are read of one container, from its end
MOST_OBJECTS = 20_000

# Their functions depend on their arguments alone, but for `_DOORS` and NumPy's random numbers.
_PURE = {"jax", "jaxlib", "flax", "optax", "equinox", "numpy", "ml_dtypes", "chex", "einops"}
_PURE |= {"builtins", "math", "functools", "operator", "_operator", "itertools", "collections"}
_PURE |= {"typing", "types", "dataclasses", "enum", "abc", "_abc", "_collections", "contextlib"}
_PURE |= {"inspect", "pathlib", "pydantic", __name__.partition(".")[0]}
_DOORS = {"next", "open", "input", "eval", "exec", "globals", "id", "hash"}
_NUMBERS = int | float | complex | str | bytes | None
_CONTAINERS = list, tuple, set, frozenset, deque, dict


class Reading(NamedTuple):
    """A Python value that a step could change."""

    name: str
    read: Callable[[], object]
    is_random: bool = False


class Reach:
    """Of these functions, and of the methods and static fields of these trees' nodes."""

    def __init__(self, functions: Iterable[Any], trees: PyTree) -> None:
        self._readings: list[Reading] = []
        self._doubtful = False
        self._seen: dict[tuple[int, bool], Any] = {}
        self._queue = deque[tuple[str, Any, bool]](("the step", f, True) for f in functions)
        self._add_nodes(jax.tree.structure(trees))
        while self._queue and len(self._seen) < MOST_OBJECTS:
            name, value, is_own = self._queue.popleft()
            if not isinstance(value, _NUMBERS) and (id(value), is_own) not in self._seen:
                self._seen[id(value), is_own] = value
                self._visit(name, value, is_own)
        self._doubtful |= bool(self._queue)
        self._seen.clear()
        self._queue.clear()
        self._values = [reading.read() for reading in self._readings]

    def is_in_doubt(self) -> bool:
        """Whether they can call what may not be pure, or what they can reach has ever changed."""
        self._doubtful |= bool(self.changes())
        return self._doubtful

    def changes(self) -> list[Reading]:
        """Since the last call."""
        before, self._values = self._values, [reading.read() for reading in self._readings]
        pairs = zip(self._readings, before, self._values, strict=True)
        return [reading for reading, old, new in pairs if old != new]

    def _add_nodes(self, structure: Any) -> None:
        if data := structure.node_data():
            self._queue.append(("a field of the state", data, False))
        for child in structure.children():
            self._add_nodes(child)

    def _visit(self, name: str, value: Any, is_own: bool) -> None:
        """What a library holds is not the user's own, and may well change: a cache, or a log."""
        owner = value if isinstance(value, type | FunctionType) else type(value)
        if isinstance(value, jax.Array | np.generic | np.dtype):
            return
        if isinstance(value, ModuleType):
            self._doubtful |= not (_is_users(value) or _is_pure(value.__name__))
        elif isinstance(value, np.random.Generator | np.random.RandomState | random.Random):
            self._doubtful = True
            self._readings.append(Reading(name, lambda: _random_state(value), is_random=True))
        elif isinstance(value, FunctionType):
            self._visit_function(value, is_own)
        elif inspect.isroutine(value) and hasattr(value, "__self__"):
            self._queue.append((name, getattr(value, "__func__", None), is_own))
            self._queue.append((name, value.__self__, is_own))
        elif isinstance(value, functools.partial):
            self._hold(name, [value.func, *value.args, *value.keywords.values()], is_own)
        elif isinstance(value, type):
            self._doubtful |= not (_is_users(value) or _is_pure(value.__module__))
            for base in filter(_is_users, value.__mro__):
                self._visit_attributes(base.__name__, base, True)
        elif isinstance(value, (*_CONTAINERS, np.ndarray)):
            if is_own and not isinstance(value, tuple | frozenset):
                self._readings.append(Reading(name, lambda: _mark(value)))
            if not isinstance(value, np.ndarray):
                self._hold(name, [*_items(value), owner], is_own)
        else:
            self._queue.append((name, owner, is_own))
            self._queue.append((name, inspect.getattr_static(value, "__wrapped__", None), is_own))
            if _is_users(owner) or isinstance(value, SimpleNamespace):
                self._visit_attributes(name, value, is_own or _is_users(owner))
            elif _is_pure(owner.__module__):
                self._hold(name, _attributes(value).values(), False)

    def _visit_function(self, function: FunctionType, is_own: bool) -> None:
        code = function.__code__
        is_users = is_users_file(code.co_filename) and not _is_pure(function.__module__)
        self._doubtful |= not (is_users or _is_pure(function.__globals__.get("__name__")))
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            self._follow(name, functools.partial(_contents, cell), is_users)
        defaults = *(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()
        self._hold(f"a default of {code.co_name}", defaults, is_users)
        self._visit_attributes(code.co_name, function, is_users)
        if not is_users:
            return
        codes = list(_nested(code))
        names = {name for each in codes for name in each.co_names}
        imports = any(dis.opmap["IMPORT_NAME"] in each.co_code[::2] for each in codes)
        self._doubtful |= imports or bool(names & _DOORS)
        self._visit_names(function.__globals__, names, set())
        if "random" in names and any(_names_random(each, function.__globals__) for each in codes):
            self._hold("the global generator", [np.random.random, random.random], True)

    def _visit_names(self, scope: dict[str, Any], names: set[str], scopes: set[int]) -> None:
        scopes.add(id(scope))
        for name in sorted(names & scope.keys()):
            self._follow(name, functools.partial(scope.get, name), True)
            module = scope[name]
            is_module = isinstance(module, ModuleType)
            if is_module and _is_users(module) and id(vars(module)) not in scopes:
                self._visit_names(vars(module), names, scopes)

    def _visit_attributes(self, name: str, owner: Any, is_own: bool) -> None:
        for key in _attributes(owner):
            if key in ("__call__", "__wrapped__") or not key.startswith("__"):
                self._follow(f"{name}.{key}", functools.partial(_attribute, owner, key), is_own)

    def _follow(self, name: str, get: Callable[[], Any], is_own: bool) -> None:
        value = get()
        if is_own and not (callable(value) or isinstance(value, ModuleType)):
            self._readings.append(Reading(name, lambda: _mark(get())))
        is_method = isinstance(value, staticmethod | classmethod | property)
        inner = (getattr(value, "__func__", None) or value.fget) if is_method else value
        self._queue.append((name, inner, is_own))

    def _hold(self, name: str, values: Iterable[Any], is_own: bool) -> None:
        self._queue.extend((name, value, is_own) for value in values)


def _mark(value: Any, depth: int = 2) -> object:
    """Enough to tell a change by, without keeping any array alive."""
    if isinstance(value, jax.core.Tracer):
        return id(value)
    if isinstance(value, _NUMBERS | np.generic):
        return repr(value)
    if isinstance(value, np.ndarray):
        return value.tobytes() if value.size <= MOST_ITEMS else value.shape
    if not depth:
        return type(value)
    if isinstance(value, _CONTAINERS):
        items = _items(value)[: 30**depth]
        return len(value), [_mark(item, depth - 1) for item in items]
    return [_mark(leaf, 0) for leaf in jax.tree.leaves(value)]


def _items(container: Any) -> list[Any]:
    items = container.values() if isinstance(container, dict) else container
    ordered = items if isinstance(container, set | frozenset) else reversed(items)
    return list(islice(ordered, MOST_ITEMS))


def _attributes(owner: Any) -> Mapping[str, Any]:
    slots = getattr(type(owner), "__slots__", ()) if _is_users(type(owner)) else ()
    try:
        held = dict(object.__getattribute__(owner, "__dict__"))
    except (AttributeError, TypeError):
        held = {}
    return {name: getattr(owner, name, None) for name in slots} | held


def _attribute(owner: Any, key: str) -> Any:
    return _attributes(owner).get(key)


def _contents(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # not assigned yet
        return None


def _random_state(generator: Any) -> object:
    if isinstance(generator, np.random.Generator):
        return repr(generator.bit_generator.state)
    if isinstance(generator, np.random.RandomState):
        state = generator.get_state(legacy=False)
        return repr(jax.tree.map(lambda x: np.asarray(x).tobytes(), state))
    return None if isinstance(generator, random.SystemRandom) else generator.getstate()


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _names_random(code: CodeType, scope: dict[str, Any]) -> bool:
    """`np.random` or Python's `random`. Not `jax.random`, as a loader's thread may use those."""
    for load, attribute in pairwise(dis.get_instructions(code)):
        module = scope.get(load.argval) if load.opname == "LOAD_GLOBAL" else None
        if (
            module is random
            or module is np.random
            or (module is np and attribute.argval == "random")
        ):
            return True
    return False


def _is_pure(module: object) -> bool:
    name = str(module)
    return name.partition(".")[0] in _PURE and not name.startswith("numpy.random")


def _is_users(owner: Any) -> bool:
    """Of a module or a class. A notebook's has no file."""
    name = owner.__name__ if isinstance(owner, ModuleType) else owner.__module__
    module = owner if isinstance(owner, ModuleType) else sys.modules.get(name)
    if _is_pure(name) or str(name).partition(".")[0] in sys.stdlib_module_names:
        return name == "__main__"
    return is_users_file(vars(module).get("__file__") or "<none>") if module else True

"""Refuse a function that depends on more than its arguments.

Op by op, its Python runs at every step. Compiled, it runs once, and what it read is frozen.
"""

import itertools
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from traceback import FrameSummary
from types import FrameType
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ..errors import LoopError, blamed_line, is_users_file, users_line
from ..jaxprs import captured_arrays, equations, source_of
from ..results import PyTree
from .reach import Reach, Reading

_CLOCKS = {"time", "perf_counter", "monotonic", "process_time", "thread_time", "clock_gettime"}
_CLOCKS |= {f"{name}_ns" for name in _CLOCKS}
_DATES = {"datetime.now", "datetime.utcnow", "datetime.today", "date.today"}
_FROZEN = "Compiled, it would do so once, and not at each step."
_USE_THE_KEY = "Draw with jax.random, from its key."
_USE_THE_STATE = "Keep what changes in the state, and return what you collect as metrics."

# Under a new value, JAX traces anew even the functions that the user has jitted.
_generation = jax.make_user_context(0)
_generations = itertools.count(1)


class Impure(LoopError):
    """A function reads or changes something outside its arguments."""

    def __init__(self, problem: str, cure: str = "") -> None:
        super().__init__(f"{problem} {cure}".strip())
        self.problem, self.cure = problem, cure


class Call(NamedTuple):
    """A function's first trace."""

    args: PyTree
    jaxpr: Any


def require_pure(name: str, function: Any, call: Call, reach: Reach) -> None:
    """Trace it again. A fault must show twice, as a cache that fills on first use is none."""
    args, first = call
    reach.changes()
    try:
        with _clock_readings() as lines:
            second = _traced_anew(function, args)
    except jax.errors.UnexpectedTracerError as error:
        raise leaked(name, error) from None
    if lines:
        raise Impure(
            f"{name} reads the clock {lines[0]}. {_FROZEN}",
            "Count steps in the state, and read the clock between chunks.",
        )
    changed = reach.changes()
    if not changed and not _first_difference(first, second):
        return

    third = _traced_anew(function, args)
    for reading in reach.changes():
        if reading in changed:
            line = _line_that_changes(reading, function, args)
            if reading.is_random:
                raise Impure(
                    f"{name} draws random numbers on the host {line}. {_FROZEN}", _USE_THE_KEY
                )
            raise Impure(f"{name} changes `{reading.name}` {line}. {_FROZEN}", _USE_THE_STATE)
    if use := _first_difference(second, third):
        raise Impure(
            f"{name} takes a value from the host that differs in each call, such as a random "
            f"number or an iterator's next, and uses it {use}. {_FROZEN}",
            f"{_USE_THE_KEY} {_USE_THE_STATE}",
        )


def leaked(name: str, error: jax.errors.UnexpectedTracerError) -> Impure:
    problem = f"{name} keeps a value outside the state from one call to the next, and uses it"
    return Impure(f"{problem} {blamed_line(error)}.", _USE_THE_STATE)


def require_no_written_ref(name: str, jaxpr: Any) -> None:
    """Checking a step and explaining it run it more often than a loop's count."""
    if any(isinstance(x, jax.Ref) for x in captured_arrays(jaxpr)):
        for eqn in equations(jaxpr):
            if eqn.primitive.name in ("swap", "addupdate"):
                raise Impure(f"{name} changes a jax.Ref {source_of(eqn)}.", _USE_THE_STATE)


def _traced_anew(function: Any, args: PyTree) -> Any:
    with _generation(next(_generations)):
        return function.trace(*args).jaxpr


def _first_difference(one: Any, other: Any) -> str | None:
    for (eqn, a), (_, b) in itertools.zip_longest(_steps(one), _steps(other), fillvalue=(0, 0)):
        if a != b:
            return source_of(eqn) if eqn else "in its result"
    return None


def _steps(jaxpr: Any) -> Iterator[tuple[Any, object]]:
    """Each operation with the numbers that Python gave it, and then the result with its own."""
    constants = dict(zip(map(id, jaxpr.constvars), getattr(jaxpr, "consts", ()), strict=False))

    def given(variables: list[Any]) -> list[object]:
        return [_content(getattr(var, "val", constants.get(id(var)))) for var in variables]

    for eqn in jaxpr.eqns:
        params = jax.tree.leaves(list(eqn.params.values()))
        sizes = [x for x in params if isinstance(x, int)]
        yield eqn, (eqn.primitive.name, given(eqn.invars), sizes)
        for inner in params:
            if hasattr(inner, "eqns"):
                yield from _steps(inner)
    yield None, given(jaxpr.outvars)


def _content(value: Any) -> object:
    if value is None or isinstance(value, jax.core.Tracer | jax.Ref):
        return None
    if isinstance(value, jax.Array):
        if jnp.issubdtype(value.dtype, jax.dtypes.prng_key):
            with jax.ensure_compile_time_eval():
                value = jax.random.key_data(value)
        value = value.addressable_data(0)
    return hash(np.asarray(value).tobytes())


@contextmanager
def _clock_readings() -> Iterator[list[str]]:
    """Two readings may well be equal, once rounded to float32 or to seconds."""
    lines: list[str] = []

    def on_call(frame: FrameType, event: str, callee: Any) -> None:
        if event == "c_call" and callee.__qualname__ in _CLOCKS | _DATES:
            is_clock = callee.__module__ == "time" or callee.__qualname__ in _DATES
            if is_clock and is_users_file(frame.f_code.co_filename):
                lines.append(_line_of(frame.f_code, frame.f_lineno))

    if sys.getprofile():  # it could not be put back, if it is a profiler's
        yield lines
        return
    sys.setprofile(on_call)
    try:
        yield lines
    finally:
        sys.setprofile(None)


def _line_that_changes(reading: Reading, function: Any, args: PyTree) -> str:
    """Take the user's code line by line, until the value differs."""
    before, lines = reading.read(), list[tuple[Any, int]]()
    found: list[str] = []

    def on_line(frame: FrameType, event: str, _: Any) -> Callable[..., Any] | None:
        if found or not is_users_file(frame.f_code.co_filename):
            return None
        if lines and reading.read() != before:
            found.append(_line_of(*lines[-1]))
        elif event == "call":
            lines.append((frame.f_code, frame.f_lineno))
        elif event == "return":
            lines.pop()
        else:
            lines[-1] = frame.f_code, frame.f_lineno
        return on_line

    debugger = sys.gettrace()
    sys.settrace(on_line)
    try:
        _traced_anew(function, args)
    finally:
        sys.settrace(debugger)
    return found[0] if found else "inside a library"


def _line_of(code: Any, number: int) -> str:
    return users_line([FrameSummary(code.co_filename, number, code.co_name)])

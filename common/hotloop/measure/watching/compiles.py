"""When JAX compiles, and why it compiles a function again."""

import inspect
import math
import textwrap
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import jax

from hotloop.loop import COMPILED
from hotloop.measure.differences import Change, Facts, Kind, changes_between
from hotloop.measure.watching.arguments import Call, call_in
from hotloop.measure.watching.idle import is_jax_function
from hotloop.measure.watching.stacks import Line, UsersCode, outward
from hotloop.measure.watching.timeline import Timeline

STAGE = "/jax/core/compile/"  # tracing, lowering or compiling
MANY_SHAPES = 20  # outside jit, `a * b` compiles for each shape of a model's arrays: no fault
REMEMBERED, MOST_SHOWN = 8, 5

_CURES: dict[Kind | None, str] = {
    "array": "Keep its shape and dtype: pad and mask, and begin with arrays of the final dtype.",
    "sharding": "Put it there before the first call, with jax.device_put.",
    "structure": "Give every slot an array from the start.",
    "value": "It is static, so each value is compiled in. Pass it as an array.",
    "object": "It is static, and a new object equals no other. Make it once, outside the loop.",
    None: "Make it and jit it once, outside the loop, and pass what changes as an argument.",
}


class Recompilation(NamedTuple):
    function: str
    caller: Line | None
    changes: list[Change]  # none, if the function itself is made anew
    seconds: float


class _Compiled(NamedTuple):
    name: str
    caller: Line | None
    at_s: float
    seconds: float
    changes: list[Change] | None  # None for a function's first
    repeats_needed: int  # at this line, for it to be a fault


class Compiles:
    """Times are in seconds by `now`."""

    def __init__(self, users: UsersCode, now: Callable[[], float]) -> None:
        self._users, self._now = users, now
        self._compiled: list[_Compiled] = []
        self._by_line: dict[object, list[Facts]] = defaultdict(list)
        self._by_function = WeakKeyDictionary[Any, dict[object, list[Facts]]]()
        self._spans: list[tuple[float, float]] = []
        self._depth, self._since = 0, math.inf  # of the stages under way, which nest
        self._stages_s = 0.0  # since the last program

    @contextmanager
    def listening(self) -> Iterator[None]:
        jax.monitoring.register_scalar_listener(self._on_start)
        jax.monitoring.register_event_duration_secs_listener(self._on_end)
        try:
            yield
        finally:
            jax.monitoring.unregister_scalar_listener(self._on_start)
            jax.monitoring.unregister_event_duration_listener(self._on_end)

    def spans(self) -> list[tuple[float, float]]:
        return [*self._spans, (self._since, math.inf)]

    def seconds_in(self, start_s: float, end_s: float) -> float:
        spans = [(a - start_s, b - start_s) for a, b in self.spans()]
        return Timeline.of(spans, end_s - start_s).busy_s

    def names(self, start_s: float = 0.0, end_s: float = math.inf) -> Counter[str]:
        return Counter(each.name for each in self._compiled if start_s <= each.at_s <= end_s)

    def recompilations(self, start_s: float, end_s: float) -> list[Recompilation]:
        again = [x for x in self._compiled if x.changes is not None and start_s <= x.at_s <= end_s]
        repeats = Counter((each.name, each.caller) for each in again)
        return [
            Recompilation(each.name, each.caller, each.changes or [], each.seconds)
            for each in again
            if repeats[each.name, each.caller] >= each.repeats_needed
        ]

    def _on_start(self, event: str, value: float, **_: Any) -> None:
        if event.startswith(STAGE):
            self._depth, self._since = self._depth + 1, min(self._since, self._now())

    def _on_end(self, event: str, duration_secs: float, **details: Any) -> None:
        if not event.startswith(STAGE):
            return
        self._stages_s += duration_secs if self._depth <= 1 else 0
        if event == COMPILED:
            self._note(details["fun_name"], duration_secs if self._depth > 1 else self._stages_s)
            self._stages_s = 0.0
        self._depth -= 1
        if self._depth <= 0:
            self._spans.append((self._since, self._now()))
            self._depth, self._since = 0, math.inf

    def _note(self, name: str, seconds: float) -> None:
        frames = outward(inspect.currentframe())
        caller, call = self._users.line_in(frames), None
        with suppress(Exception):  # an argument that cannot be looked into must not end the script
            call = call_in(frames)
        facts, is_operation = call.facts if call else {}, _is_operation(name, call)

        at_this_line, of_this_function = self._by_line[name, caller, call and call.code], []
        if call and not is_operation:
            of_this_function = self._by_function.setdefault(call.function, defaultdict(list))[
                call.code
            ]
        changes = None
        if earlier := of_this_function or at_this_line:
            changes = min((changes_between(old, facts) for old in reversed(earlier)), key=len)
        # With no change to show, one repeat may be another program of the same name.
        needed = MANY_SHAPES if is_operation else 1 if changes else 2
        self._compiled.append(_Compiled(name, caller, self._now(), seconds, changes, needed))
        for calls in (at_this_line, of_this_function):
            calls[:] = *calls[1 - REMEMBERED :], facts


def describe(recompilations: list[Recompilation]) -> Iterator[str]:
    """By function and line, the costliest first. Each cause is shown with its first values."""
    groups: dict[object, list[Recompilation]] = defaultdict(list)
    for each in recompilations:
        groups[each.function, each.caller].append(each)
    ranked = sorted(groups.values(), key=lambda group: -sum(each.seconds for each in group))
    for group in ranked[:MOST_SHOWN]:
        seconds, first = sum(each.seconds for each in group), group[0]
        count = len(group) + 1
        yield f"Compiled again: {first.function} {count:,} times, for {seconds:.2f} s more."
        if first.caller:
            yield f"     {first.caller}"
        causes = {tuple(c.place for c in each.changes): each.changes for each in group[::-1]}
        for changes in list(causes.values())[::-1][:3]:
            yield from _wrapped(_cause(changes))
    if len(ranked) > MOST_SHOWN:
        yield f"And so are {len(ranked) - MOST_SHOWN} more: see `recompilations`."


def _cause(changes: list[Change]) -> str:
    if not changes:
        return f"No argument differs, so the function is made anew each time. {_CURES[None]}"
    more = f", with {len(changes) - 2:,} more" if len(changes) > 2 else ""
    return f"{'; '.join(map(str, changes[:2]))}{more}. {_CURES[changes[0].kind]}"


def _wrapped(text: str) -> list[str]:
    return textwrap.wrap(
        text, 100, initial_indent=" " * 5, subsequent_indent=" " * 5, break_long_words=False
    )


def _is_operation(program: str, call: Call | None) -> bool:
    """Of JAX's own, but for a loop or a branch, whose body is the user's."""
    name = program.removeprefix("jit(").removesuffix(")")
    if name in ("scan", "cond", "while"):
        return False
    if call is None:
        return is_jax_function(name)
    return str(getattr(call.function, "__module__", "")).startswith("jax.")

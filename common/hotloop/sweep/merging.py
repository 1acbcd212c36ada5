"""One program for several loops, such as those that a recipe builds for a sweep's settings.

Loops of one form differ only in constants, which become arguments. Loops of different forms, as
when `if dropout:` skips a mask, become the branches of a switch.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import jax
import numpy as np

from hotloop.keys import stacked
from hotloop.loop import Loop, Program, PyTree
from hotloop.sweep.lifting import Form, form_of, same_values

_traces = WeakKeyDictionary[Loop, dict[Any, "Trace"]]()


@dataclass(frozen=True, eq=False)
class Trace:
    """A loop's functions, by their names in `Program`."""

    program: Program
    forms: dict[str, Form]
    results: dict[str, Any]  # the structure of what each returns
    constants: list[Any]
    interface: Any  # what the loops of one program have in common

    def same_as(self, other: "Trace") -> bool:
        alike = (self.interface, self.forms) == (other.interface, other.forms)
        return alike and all(map(same_values, self.constants, other.constants))

    def reads(self, leaf: int) -> bool:
        """Whether more becomes of this leaf of the state than being handed on."""
        uses = sum(form.uses_of(leaf) for name, form in self.forms.items() if name != "sample")
        updates = (self.forms[name] for name in ("step", "review") if name in self.forms)
        return uses > sum(form.outputs[leaf] == leaf for form in updates)


def trace(loop: Loop, state: PyTree, data: PyTree, key: jax.Array) -> Trace:
    """For arguments as `loop.prepare` returns them."""
    known = _traces.setdefault(loop, {})
    signature = jax.tree.structure((state, data)), _types((state, data, key))
    if signature not in known:
        known[signature] = _trace(loop.program, state, data, key)
    return known[signature]


def _trace(program: Program, state: PyTree, data: PyTree, key: jax.Array) -> Trace:
    forms, results, constants = {}, {}, list[Any]()

    def add(name: str, *args: PyTree) -> PyTree:
        traced = getattr(program, name).trace(*args)
        forms[name] = form_of(traced.jaxpr, constants)
        results[name] = jax.tree.structure(traced.out_info)
        return traced.out_info

    batch = add("sample", data, key, np.int32(0)) if program.sample else data
    _, metrics = add("step", state, batch, key)
    report = add("report", state, data)
    add("until", state, report)
    if program.review:
        add("review", state, report)
    # The state's structure is left out: an NNX or Equinox model keeps its dropout rate there.
    arrays = map(_types, (state, data, key, batch, metrics, report))
    interface = *arrays, jax.tree.structure((metrics, report)), tuple(forms), program.may_be_nan
    return Trace(program, forms, results, constants, interface)


def _types(tree: PyTree) -> tuple[Any, ...]:
    return tuple((x.shape, x.dtype) for x in jax.tree.leaves(tree))


def by_form(traces: Sequence[Trace]) -> list[list[Trace]]:
    alike: list[list[Trace]] = []
    for each in dict.fromkeys(traces):
        if same := next((some for some in alike if some[0].forms == each.forms), None):
            same.append(each)
        else:
            alike.append([each])
    return alike


class Choice(NamedTuple):
    """Which of the merged loops a member runs."""

    branch: Any
    row: Any  # among that branch's loops


@dataclass(frozen=True)
class Merged:
    """Of traces with one interface. Its programs take the first one's structure of state."""

    traces: tuple[Trace, ...]

    @cached_property
    def _branches(self) -> list[list[Trace]]:
        return by_form(self.traces)

    def choice_of(self, trace: Trace) -> Choice:
        branch = next(n for n, traces in enumerate(self._branches) if trace in traces)
        return Choice(np.int32(branch), np.int32(self._branches[branch].index(trace)))

    def tables(self) -> list[dict[int, Any]]:
        """For each branch, by their places, the constants in which its loops differ."""
        return [
            {
                place: stacked([_typed(x) for x in values])
                for place, values in enumerate(zip(*(t.constants for t in traces), strict=True))
                if not all(same_values(x, values[0]) for x in values)
            }
            for traces in self._branches
        ]

    def programs(self, tables: list[dict[int, Any]], row: jax.Array) -> list[Program]:
        """One for each branch, with the constants in this row of its table."""
        first = self.traces[0]
        if len(self.traces) == 1:
            return [first.program]
        programs = []
        for (trace, *_), table in zip(self._branches, tables, strict=True):
            lifted = {place: column[row] for place, column in table.items()}
            functions: dict[str, Any] = {
                name: partial(_jitted(form, trace.constants, first.results[name]), lifted)
                for name, form in trace.forms.items()
            }
            programs.append(replace(first.program, **functions))
        return programs


def _jitted(form: Form, constants: list[Any], result: Any) -> Callable[..., PyTree]:
    @jax.jit
    def function(lifted: dict[int, Any], *args: PyTree) -> PyTree:
        values = [lifted.get(place, x) for place, x in enumerate(constants)]
        return result.unflatten(form(values, *jax.tree.leaves(args)))

    return function


def _typed(constant: Any) -> Any:
    """A literal may be a Python number, which knows its dtype."""
    is_number = isinstance(constant, int | float | complex)
    return np.asarray(constant, jax.typeof(constant).dtype) if is_number else constant

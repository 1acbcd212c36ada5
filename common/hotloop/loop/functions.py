"""The user's functions, and the same as functions of arrays alone."""

from collections.abc import Callable
from operator import is_not
from typing import Any, NamedTuple

import jax
from jax.typing import ArrayLike

from .errors import LoopError
from .program import Program, Report, Review, Sample, Step, Until
from .results import PyTree
from .settings import Settings
from .static import unwrap_static, with_numbers_as_arrays, wrap_modules, wrap_static
from .ties import folded, lost_tie, objects_in, ties_in


class Functions(NamedTuple):
    step: Step
    sample: Sample | None = None
    report: Report | None = None
    review: Review | None = None
    until: Until | None = None

    def program(self, settings: Settings, compiled: Callable[[Any], Any] = jax.jit) -> Program:
        """The same functions, for a state and data whose static leaves are wrapped."""

        def step(state: PyTree, batch: PyTree, key: jax.Array) -> Any:
            given = unwrap_static(state)
            returned = self.step(given, unwrap_static(batch), key)
            if type(returned) is not tuple or len(returned) != 2:
                raise LoopError("step must return a pair: (state, metrics). Use {} for no metrics.")
            return _wrapped_like("step", state, given, returned[0]), returned[1]

        def sample(data: PyTree, key: jax.Array, step_number: jax.Array) -> PyTree:
            assert self.sample
            return wrap_modules(self.sample(unwrap_static(data), key, step_number))

        def report(state: PyTree, data: PyTree) -> PyTree:
            return self.report(unwrap_static(state), unwrap_static(data)) if self.report else {}

        def review(state: PyTree, report: PyTree) -> PyTree:
            assert self.review
            given = unwrap_static(state)
            return _wrapped_like("review", state, given, self.review(given, report))

        def until(state: PyTree, report: PyTree) -> ArrayLike:
            return self.until(unwrap_static(state), report) if self.until else False

        return Program(
            compiled(step),
            compiled(sample) if self.sample else None,
            compiled(report),
            compiled(until),
            settings.unroll,
            compiled(review) if self.review else None,
            settings.may_be_nan,
        )


def _wrapped_like(name: str, old: PyTree, given: PyTree, new: PyTree) -> PyTree:
    """`given` is `old` as the function has left it. No new tie is made.

    A module's array stays one, even if it is reset to a Python number.
    """
    shared, objects = ties_in(old), objects_in(new)
    kept = {a: b for a, b in shared.items() if a in objects and objects[a] is objects.get(b)}
    for place, first in shared.items():
        if place not in kept and _was_updated(
            objects_in(old).get(first), objects_in(given).get(first)
        ):
            raise lost_tie(name, place, first)
    new = wrap_static(folded(new, kept) if objects else new)
    structure: object = jax.tree.structure(old)
    if structure == jax.tree.structure(new):
        return new
    return with_numbers_as_arrays(new, {path for path, _ in jax.tree.leaves_with_path(old)})


def _was_updated(before: PyTree, after: PyTree) -> bool:
    return any(map(is_not, jax.tree.leaves(before), jax.tree.leaves(wrap_static(after))))

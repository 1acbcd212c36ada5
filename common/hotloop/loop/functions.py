"""The user's functions, and the same as functions of arrays alone."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
from jax.typing import ArrayLike

from .errors import LoopError
from .program import Program, Report, Review, Sample, Step, Until
from .results import PyTree
from .settings import Settings
from .static import unwrap_static, with_numbers_as_arrays, wrap_modules, wrap_static


class Functions(NamedTuple):
    step: Step
    sample: Sample | None = None
    report: Report | None = None
    review: Review | None = None
    until: Until | None = None

    def program(self, settings: Settings, compiled: Callable[[Any], Any] = jax.jit) -> Program:
        """The same functions, for a state and data whose static leaves are wrapped."""

        def step(state: PyTree, batch: PyTree, key: jax.Array) -> Any:
            returned = self.step(unwrap_static(state), unwrap_static(batch), key)
            if type(returned) is not tuple or len(returned) != 2:
                raise LoopError("step must return a pair: (state, metrics). Use {} for no metrics.")
            return _wrapped_like(state, returned[0]), returned[1]

        def sample(data: PyTree, key: jax.Array, step_number: jax.Array) -> PyTree:
            assert self.sample
            return wrap_modules(self.sample(unwrap_static(data), key, step_number))

        def report(state: PyTree, data: PyTree) -> PyTree:
            return self.report(*unwrap_static((state, data))) if self.report else {}

        def review(state: PyTree, report: PyTree) -> PyTree:
            assert self.review
            return _wrapped_like(state, self.review(unwrap_static(state), report))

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


def _wrapped_like(old: PyTree, new: PyTree) -> PyTree:
    """A module's array stays one, even if it is reset to a Python number."""
    new = wrap_static(new)
    structure: object = jax.tree.structure(old)
    if structure == jax.tree.structure(new):
        return new
    return with_numbers_as_arrays(new, {path for path, _ in jax.tree.leaves_with_path(old)})

"""What a recipe hands to its loop, taken from it without its help."""

import runpy
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NoReturn, Self
from unittest import mock

import jax

from hotloop.inputs import InputError
from hotloop.loop import Loop
from hotloop.loop.program import Report, Review, Sample, Step, Until
from hotloop.loop.results import PyTree
from hotloop.loop.streams import is_streamed, on_device, sampling_words, with_blocks


@dataclass(frozen=True)
class Workload:
    step: Step
    sample: Sample | None
    report: Report | None
    until: Until | None
    unroll: int
    review: Review | None
    state: PyTree
    data: PyTree
    key: jax.Array
    steps: int
    every: int

    def steps_only(self) -> Self:
        return replace(self, report=None, review=None, until=None)

    def loaded(self, steps: int) -> Self:
        """With the first batches of a stream in its place."""
        if not is_streamed(self.data):
            return self
        return replace(self, data=with_blocks(self.data, sampling_words(self.key), 0, steps))

    def loop(self, **settings: Any) -> Loop:
        return Loop(
            self.step,
            self.sample,
            report=self.report,
            review=self.review,
            until=self.until,
            **settings,
        )


def take_over(recipe: Path, arguments: list[str], use: Callable[[Workload], NoReturn]) -> NoReturn:
    """Run a recipe up to its first `Loop.run` or `Loop.solve`, and call `use` in their place.

    `use` therefore runs inside whatever the recipe has set up, such as a float64 scope.
    """

    def intercept(
        loop: Loop, state: PyTree, data: PyTree, key: jax.Array, *, steps: int, every: int, **_: Any
    ) -> NoReturn:
        patch.stop()
        if any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves((state, data, key))):
            raise InputError(
                "the recipe calls its loop under jit or vmap, where it cannot be timed"
            )
        use(Workload(*loop._parts, state, on_device(data), key, steps, every))

    patch = mock.patch.multiple(Loop, run=intercept, solve=intercept)
    patch.start()
    sys.argv = [str(recipe), *arguments]
    sys.path.insert(0, str(recipe.parent))  # as `python RECIPE` would
    runpy.run_path(str(recipe), run_name="__main__")
    raise InputError(f"{recipe} ended without running a hotloop Loop")

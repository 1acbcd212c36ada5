"""What a recipe hands to its loop, taken from it without its help."""

import runpy
import sys
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, NoReturn, Self
from unittest import mock

import jax

from hotloop.inputs import InputError
from hotloop.loop import Loop
from hotloop.loop.program import Report, Review, Sample, Step, Until
from hotloop.loop.results import PyTree
from hotloop.loop.schedule import Schedule
from hotloop.loop.settings import Settings
from hotloop.loop.streams import is_streamed, on_device, sampling_words, with_blocks
from hotloop.run.job import taken_over
from hotloop.run.together import Group


@dataclass(frozen=True)
class Workload:
    step: Step
    sample: Sample | None
    report: Report | None
    until: Until | None
    review: Review | None
    state: PyTree
    data: PyTree
    key: jax.Array
    steps: int
    every: int
    settings: Settings = field(default_factory=Settings)
    group: Group | None = None  # of a sweep; state, data and key are then its first member's

    @property
    def chunk_length(self) -> int:
        return min(self.every, self.steps)

    def steps_only(self) -> Self:
        return replace(self, report=None, review=None, until=None)

    def loaded(self, steps: int) -> Self:
        """With the first batches of a stream in its place."""
        if not is_streamed(self.data):
            return self
        return replace(self, data=with_blocks(self.data, sampling_words(self.key), 0, steps))

    def settings_for(self, mode: Any, whole: bool = False) -> Settings:
        """The recipe's own, as far as they apply to this mode."""
        unroll = self.settings.unroll if Settings(mode).scans else 1
        xla = "default" if mode == "manual" else self.settings.xla
        return Settings(mode, whole, unroll, self.settings.donate, xla)

    def loop(self, settings: Settings) -> Loop:
        return Loop(
            self.step,
            self.sample,
            report=self.report,
            review=self.review,
            until=self.until,
            **asdict(settings),
        )

    def fresh_state(self) -> PyTree:
        """One for a run to start from, and to use up if it donates."""
        return jax.tree.map(jax.numpy.copy, self.state) if self.settings.donate else self.state


def take_over(recipe: Path, arguments: list[str], use: Callable[[Workload], NoReturn]) -> NoReturn:
    """Run a recipe up to its first `Loop.run`, `Loop.solve` or sweep, and call `use` in its place.

    `use` therefore runs inside whatever the recipe has set up, such as a float64 scope.
    """

    def intercept(
        loop: Loop,
        state: PyTree,
        data: PyTree,
        key: jax.Array,
        *,
        steps: int,
        every: int,
        start: int = 0,
        group: Group | None = None,
    ) -> NoReturn:
        patches.close()
        if any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves((state, data, key))):
            raise InputError(
                "the recipe calls its loop under jit or vmap, where it is out of reach"
            )
        data = on_device(data)
        use(Workload(*loop._parts, state, data, key, steps, every, loop.settings, group))

    def intercept_sweep(loop: Loop, group: Group, schedule: Schedule) -> NoReturn:
        intercept(loop, *group.starts[0], steps=schedule.steps, every=schedule.every, group=group)

    patches = ExitStack()
    patches.enter_context(mock.patch.multiple(Loop, run=intercept, solve=intercept))
    patches.enter_context(mock.patch("hotloop.run.runs.run_together", intercept_sweep))
    taken_over.set(True)
    sys.argv = [str(recipe), *arguments]
    sys.path.insert(0, str(recipe.parent))  # as `python RECIPE` would
    runpy.run_path(str(recipe), run_name="__main__")
    raise InputError(f"{recipe} ended without running a hotloop Loop")

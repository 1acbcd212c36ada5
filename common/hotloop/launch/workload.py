"""A loop and its arguments, for the tools that run it in other ways than its recipe does."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

import jax

from hotloop.loop import (
    Loop,
    PyTree,
    Report,
    Review,
    Sample,
    Settings,
    Start,
    Step,
    Until,
    is_streamed,
    on_device,
    sampling_words,
    unwrap_static,
    with_blocks,
    wrap_static,
)
from hotloop.sweep.stack import Group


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

    @classmethod
    def of(
        cls, loop: Loop, start: Start, steps: int, every: int, group: Group | None = None
    ) -> Self:
        step, sample, report, review, until = loop.functions
        arguments = start.state, on_device(start.data), start.key, steps, every
        return cls(step, sample, report, until, review, *arguments, loop.settings, group)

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
        return replace(self.settings, mode=mode, whole=whole, unroll=unroll, xla=xla)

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
        if not self.settings.donate:
            return self.state
        return unwrap_static(jax.tree.map(jax.numpy.copy, wrap_static(self.state)))

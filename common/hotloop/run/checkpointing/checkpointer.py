"""Which of a run's chunks become checkpoints, and which checkpoint a resume goes on from."""

import logging
import math
import shlex
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from hotloop import sharding
from hotloop.inputs import InputError
from hotloop.keys import to_numpy, wrap_keys_like
from hotloop.loop import Chunk, Status, is_donated
from hotloop.run.changes import MayChange
from hotloop.run.checkpointing.arrays import as_plain, misfit, named_arrays, restore_into, size_of
from hotloop.run.checkpointing.checkpoints import Checkpoint, Checkpoints
from hotloop.run.checkpointing.identity import Identity
from hotloop.run.checkpointing.records import Damaged, Metadata
from hotloop.run.checkpointing.restoring import loaded
from hotloop.run.checkpointing.warm_start import warm_start
from hotloop.run.checkpointing.weights import Declared, Learned, weights_of
from hotloop.run.objective import objective_of
from hotloop.run.reporting.metrics import Row, scalars

LARGE = 2**25  # bytes of state, from which one more copy of it matters

log = logging.getLogger(__name__)


class Resumed(NamedTuple):
    last: Chunk | None  # None if no checkpoint is sound
    rows: list[Row]  # of metrics.csv, up to it
    warnings: list[str]
    found_damage: bool


class Checkpointer:
    """Keeps the `keep` latest checkpoints of one run, and the best by its objective.

    Each process has one. Only the first reads or writes, unless the state is split among them.
    """

    def __init__(
        self, folder: Path, config: dict[str, Any], objective: str | None, keep: int
    ) -> None:
        self.folder, self.keep = folder, keep
        self._best: Chunk | None = None  # a whole run offers only its last chunk
        self.latest: Chunk | None = None  # that is worth saving
        self.identity = Identity()  # of the data
        self.weights: Declared = None
        self.donated = False  # whether the loop's next chunk uses up this one's state
        self._config, self._objective, self._checkpoints = config, objective, Checkpoints(folder)
        self._saved: set[int] = set()
        self._template: Any = None  # the shapes of the state that a resume would fill
        self._learned: Learned | None = None
        self._leaked = False
        self._released = 0  # the step of a best state that is only on disk

    @property
    def best(self) -> Chunk | None:
        """With its state, which may have to be read from its checkpoint."""
        if self._best and self._best.step == self._released:
            assert self.latest
            self._load_best(self.latest.state, self._best.step, together=False)
        return self._best

    def older_best(self) -> int | None:
        """The step of a best state that nothing but this keeps in memory."""
        step = self._best.step if self._best else None
        return (
            None if step == self._released or not self.latest or step == self.latest.step else step
        )

    def release_best(self) -> None:
        """From memory, if it has been saved."""
        if self._best and self._best.step in self._saved:
            self._best, self._released = replace(self._best, state=None), self._best.step

    def expect(self, state: Any) -> None:
        """The state that the recipe made, before anything is restored into it."""
        self._learned = Learned(state, self.weights)
        self._template = jax.tree.map(_without_values, state)

    def expect_donation(self) -> None:
        """From now on the loop uses up each state, and first the one that was resumed."""
        self.donated = True
        if self._best and self.latest and self._best.step == self.latest.step:
            self._best = replace(self._best, state=_copied(self._best.state))

    def require_resumable(self, state: Any) -> None:
        """Of the state that the loop begins with."""
        arrays = {name: as_plain(x) for name, x in named_arrays(state).items()}
        if self._learned is None:
            self.expect(state)
        elif fault := misfit(self._template, arrays):
            name, of_loop, of_restore = fault
            raise InputError(
                f"this run could not be resumed: {name} is {of_loop} in its loop, but {of_restore} "
                "in what run.restore got. Give run.restore the loop's whole state, or save no "
                "checkpoints (checkpoint.keep=0)."
            )

    def offer(self, chunk: Chunk) -> None:
        # A whole run's chunks have None for a state, and so do those of a loop that needs none.
        has_state = chunk.state is not None or (self._learned and self._template is None)
        if has_state and chunk.status is not Status.NON_FINITE:
            self.latest = chunk
            if self._score(chunk) < self._score(self._best):
                self._best = replace(chunk, state=_copied(chunk.state)) if self.donated else chunk

    def unsaved(self) -> list[int]:
        """The best is the earlier, and goes first, so no checkpoint names one that is missing."""
        chunks = (chunk for chunk in (self._best, self.latest) if chunk)
        return sorted({chunk.step for chunk in chunks if not is_donated(chunk.state)} - self._saved)

    def saving(self, step: int, rows: Sequence[Row], warnings: list[str]) -> Callable[[], None]:
        """A function that saves this step as it is now, and may be called in another thread."""
        chunks = (chunk for chunk in (self._best, self.latest) if chunk and chunk.step == step)
        if not (chunk := next(chunks, None)):
            raise InputError("the processes differ on the best step: give run.note the same in all")
        arrays = {name: as_plain(x) for name, x in named_arrays(chunk.state).items()}
        about = Metadata(
            step=step,
            status=chunk.status,
            best_step=self._best.step if self._best else None,
            report=scalars(chunk.report),
            timing=chunk.timing,
            rows=[row for row in rows if row["step"] <= step],
            config=self._config,
            data=self.identity.sample,
            parts=dict(self.identity.parts),
            trained=self.identity.some_trained,
            leaked=self._leaked,
            warnings=warnings,
            weights=self._learned.among(arrays) if self._learned else [],
        )

        def save() -> None:
            self._checkpoints.write(arrays, about, self.keep)
            self._saved.add(step)

        return save

    def warm_start(self, state: Any, source: Path, data: Any) -> Any:
        state, self._leaked = warm_start(state, self.weights, source, data, self.identity)
        return state

    def resume(self, template: Any, may_change: MayChange) -> Resumed:
        """From the newest sound checkpoint."""
        together, damaged = sharding.has_split(template), dict[int, Damaged]()

        def load(checkpoint: Checkpoint) -> tuple[Chunk, Metadata]:
            require_ahead(self._config["steps"], checkpoint.about.step)
            if jax.process_index() == 0:
                self._require_same_work(checkpoint.about, template, may_change)
            return _as_chunk(template, checkpoint), checkpoint.about

        resumed = Resumed(None, [], [], found_damage=False)
        for step in self._checkpoints.steps():
            try:
                chunk, about = loaded(self._checkpoints, step, load, together=together)
            except Damaged as damage:
                damaged[step] = damage
                continue
            chunk = replace(chunk, status=self._status_after(about, may_change))
            self._saved, self._leaked = {step}, about.leaked
            if about.best_step == step:
                self._best = chunk
            elif about.best_step:
                self._load_best(template, about.best_step, together)
                if jax.process_count() == 1 and size_of(template) > LARGE:
                    self.release_best()
            self.latest = chunk
            resumed = Resumed(chunk, about.rows, about.warnings, found_damage=False)
            break

        # Nothing was changed until now, so a refusal leaves the folder as it was.
        for step, reason in damaged.items() if jax.process_index() == 0 else ():
            place = self._checkpoints.set_aside(step)
            log.warning("Checkpoint %d is damaged (%s), and is now %s", step, reason, place)
        return resumed._replace(found_damage=bool(damaged))

    def _status_after(self, about: Metadata, may_change: MayChange) -> Status:
        new_rule = may_change.has_new_rule(about.config, self._config)
        if about.status is Status.CONVERGED and not new_rule:
            return Status.CONVERGED
        return Status.STEPS if about.step == self._config["steps"] else Status.RUNNING

    def _load_best(self, template: Any, step: int, together: bool) -> None:
        self._best, self._released = None, 0
        try:
            load = partial(_as_chunk, template)
            self._best = loaded(self._checkpoints, step, load, together=together)
            self._saved.add(step)
        except Damaged as damage:
            log.warning("The best checkpoint, %d, is damaged (%s)", step, damage)

    def _require_same_work(self, about: Metadata, template: Any, may_change: MayChange) -> None:
        """config.yaml may have been edited, so the checkpoint's own copy decides."""
        changes = may_change.refused(about.config, self._config, added=about.format > 1)
        changes += self.identity.changes_since(about.identity)
        if changes:
            cure = "Put it back as it was, or start a new run"
            if weights_of(template, self.weights):
                cure += f" from these weights, with init={shlex.quote(str(self.folder))}"
            raise InputError(
                f"the config or the data is not what the run in {self.folder} had: "
                f"{'; '.join(changes[:5])}. {cure}."
            )

    def _score(self, chunk: Chunk | None) -> float:
        values = scalars({**chunk.metrics, **chunk.report}) if chunk else {}
        score = objective_of(self._objective, values)
        return math.inf if score is None else score


def require_ahead(steps: int, stored: int) -> None:
    if steps < stored:
        raise InputError(f"steps={steps} is below the {stored:,} of the stored run")


def _as_chunk(template: Any, checkpoint: Checkpoint) -> Chunk:
    state, about = restore_into(template, checkpoint.arrays), checkpoint.about
    row = about.rows[-1] if about.rows else {}  # a recipe's results may be made from its metrics
    metrics = {name: x for name, x in row.items() if name not in ("step", *about.report)}
    return Chunk(about.step, state, metrics, None, about.report, about.status, about.timing)


def _without_values(leaf: Any) -> Any:
    if isinstance(leaf, jax.Array):
        return jax.ShapeDtypeStruct(leaf.shape, leaf.dtype)
    return leaf


def _copied(state: Any) -> Any:
    """On the host, as donation is there to spare the device. Shards stay where they are."""

    def copy(x: Any) -> Any:
        if not isinstance(x, jax.Array):
            return x
        return wrap_keys_like(x, np.array(to_numpy(x))) if x.is_fully_replicated else x.copy()

    return jax.tree.map(copy, state)

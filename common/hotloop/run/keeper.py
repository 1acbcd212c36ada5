"""Which of a run's chunks become checkpoints, and which checkpoint a resume goes on from."""

import logging
import math
import shlex
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax
import numpy as np

from hotloop.inputs import InputError, first_line
from hotloop.loop import Chunk, Status
from hotloop.loop.donation import is_donated
from hotloop.loop.keys import to_numpy, wrap_keys_like
from hotloop.run.array_store import Arrays
from hotloop.run.cautions import Cautions
from hotloop.run.changes import MayChange
from hotloop.run.checkpoints import About, Checkpoints, Damaged, restore_into
from hotloop.run.identity import Identity
from hotloop.run.metrics import Row, scalars
from hotloop.run.objective import objective_of
from hotloop.run.weights import has_weights

log = logging.getLogger(__name__)


class Keeper:
    """Keeps the `keep` latest checkpoints of one run, and the best by its objective."""

    def __init__(
        self,
        folder: Path,
        config: dict[str, Any],
        objective: str | None,
        keep: int,
        cautions: Cautions,
    ) -> None:
        self.best: Chunk | None = None  # a whole run offers only its last chunk
        self.identity = Identity()  # of the data
        self.donated = False  # whether the loop's next chunk uses up this one's state
        self.found_damage = False
        self._folder, self._config, self._objective, self._keep = folder, config, objective, keep
        self._checkpoints, self._cautions = Checkpoints(folder), cautions
        self._sound: Chunk | None = None  # the latest that is worth saving
        self._saved: set[int] = set()

    def offer(self, chunk: Chunk) -> None:
        if chunk.state is not None and chunk.status is not Status.NON_FINITE:
            self._sound = chunk
            if self._score(chunk) < self._score(self.best):
                self.best = self._lasting(chunk)

    def saving(self, rows: Sequence[Row]) -> Callable[[], None]:
        """A function that saves the run as it is now, and may be called in another thread."""
        best_step, rows = self.best.step if self.best else None, list(rows)
        chunks = {
            chunk.step: self._lasting(chunk)
            for chunk in (self.best, self._sound)
            if chunk and chunk.step not in self._saved and not is_donated(chunk.state)
        }

        def save() -> None:
            # The best is the earlier, and goes first, so no checkpoint names one that is missing.
            for step in sorted(set(chunks) - self._saved):
                chunk = chunks[step]
                about = About(
                    step=step,
                    status=chunk.status,
                    best_step=best_step,
                    report=scalars(chunk.report),
                    timing=chunk.timing,
                    rows=[row for row in rows if row["step"] <= step],
                    config=self._config,
                    data=self.identity.sample,
                    parts=dict(self.identity.parts),
                    trained=self.identity.some_trained,
                    warnings=self._cautions.messages,
                )
                try:
                    self._checkpoints.write(chunk.state, about)
                    self._saved.add(step)
                    self._checkpoints.prune(self._keep, best_step)
                except Exception as error:  # of many kinds, and none is worth ending a training
                    message = "Checkpoint %d of %s was not saved; the earlier ones are kept: %s"
                    concerns = {"folder": self._folder}
                    log.warning(message, step, self._folder, first_line(error), extra=concerns)
                    return

        return save

    def restore(self, template: Any, may_change: MayChange) -> tuple[Chunk, list[Row]] | None:
        """The newest sound checkpoint, with the rows of metrics.csv up to it."""
        damaged: dict[int, Damaged] = {}
        found = None
        for step in self._checkpoints.steps():
            try:
                found = self._adopt(template, *self._checkpoints.read(step), may_change)
                break
            except Damaged as damage:
                damaged[step] = damage

        # Nothing was changed until now, so a refusal leaves the folder as it was.
        for step, reason in damaged.items():
            place = self._checkpoints.set_aside(step)
            log.warning("Checkpoint %d is damaged (%s), and is now %s", step, reason, place)
        self.found_damage = bool(damaged)
        return found

    def _adopt(
        self, template: Any, arrays: Arrays, about: About, may_change: MayChange
    ) -> tuple[Chunk, list[Row]]:
        require_ahead(self._config["steps"], about.step)
        self._require_same_work(about, template, may_change)
        self._cautions.add(about.warnings)
        status = Status.STEPS if about.step == self._config["steps"] else Status.RUNNING
        new_rule = may_change.has_new_rule(about.config, self._config)
        if about.status is Status.CONVERGED and not new_rule:
            status = Status.CONVERGED
        chunk = replace(_as_chunk(template, arrays, about), status=status)
        self._saved = {about.step}
        if about.best_step == about.step:
            self.best = chunk
        elif about.best_step:
            try:
                self.best = _as_chunk(template, *self._checkpoints.read(about.best_step))
                self._saved.add(about.best_step)
            except Damaged as damage:
                log.warning("The best checkpoint, %d, is damaged (%s)", about.best_step, damage)
        return chunk, about.rows

    def _require_same_work(self, about: About, template: Any, may_change: MayChange) -> None:
        """config.yaml may have been edited, so the checkpoint's own copy decides."""
        changes = may_change.refused(about.config, self._config, added=about.format > 1)
        changes += self.identity.changes_since(about.identity)
        if changes:
            cure = "Put it back as it was, or start a new run"
            if has_weights(template):
                cure += f" from these weights, with init={shlex.quote(str(self._folder))}"
            raise InputError(
                f"the config or the data is not what the run in {self._folder} had: "
                f"{'; '.join(changes[:5])}. {cure}."
            )

    def _lasting(self, chunk: Chunk) -> Chunk:
        def copy(x: Any) -> Any:
            return wrap_keys_like(x, np.array(to_numpy(x))) if isinstance(x, jax.Array) else x

        return replace(chunk, state=jax.tree.map(copy, chunk.state)) if self.donated else chunk

    def _score(self, chunk: Chunk | None) -> float:
        score = objective_of(self._objective, scalars(chunk.report)) if chunk else None
        return math.inf if score is None else score


class Saver:
    """Writes checkpoints in a thread. Training never waits for one."""

    def __init__(self, savings: Sequence[Callable[[], Callable[[], None]]], seconds: float) -> None:
        self._savings, self._seconds = savings, seconds
        self._thread = ThreadPoolExecutor(1)
        self._under_way: Future[None] | None = None
        self._due = time.monotonic() + seconds

    def save_if_due(self) -> None:
        if time.monotonic() >= self._due and (not self._under_way or self._under_way.done()):
            self._save()

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, *_: object) -> None:
        """Save once more, even if a loader has failed or a peer has died."""
        if kind is not KeyboardInterrupt:
            self._save()
            self._thread.shutdown()

    def _save(self) -> None:
        self._due = time.monotonic() + self._seconds
        for saving in self._savings:
            self._under_way = self._thread.submit(saving())


def require_ahead(steps: int, stored: int) -> None:
    if steps < stored:
        raise InputError(f"steps={steps} is below the {stored:,} of the stored run")


def _as_chunk(template: Any, arrays: Arrays, about: About) -> Chunk:
    state = restore_into(template, arrays)
    row = about.rows[-1] if about.rows else {}  # a recipe's results may be made from its metrics
    metrics = {name: x for name, x in row.items() if name not in ("step", *about.report)}
    return Chunk(about.step, state, metrics, None, about.report, about.status, about.timing)

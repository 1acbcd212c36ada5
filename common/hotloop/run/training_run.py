"""A run that can be killed and continued."""

import itertools
import logging
import math
import shutil
import signal
from collections.abc import Callable, Mapping
from dataclasses import astuple, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from hotloop.inputs import InputError, first_line
from hotloop.loop import Chunk, NonFiniteError, Status, Timing
from hotloop.loop.donation import is_given_up
from hotloop.run.checkpoints import About, Arrays, Checkpoints, Damaged, filled
from hotloop.run.job import METRICS_FILE, RESULT_FILE, Job, read_config
from hotloop.run.metrics import MetricsFile
from hotloop.run.objective import objective_of
from hotloop.run.output import Run, scalars
from hotloop.run.results import read_result
from hotloop.run.resume import PLACES, STOPPING_RULES, changed_keys, is_among
from hotloop.run.utilization import Meter
from hotloop.sharding import as_numbers, like

if TYPE_CHECKING:
    from matplotlib.figure import Figure

BEST = "best"

log = logging.getLogger(__name__)


class TrainingRun(Run):
    writes = True  # of several processes, only the first does
    donates = False  # whether the loop's next chunk uses up this one's state

    def __init__(self, job: Job, meter: Meter, devices: list[Any]) -> None:
        super().__init__(job.checked.logger(), job, meter)
        self.cfg: Any = job.checked
        self.best: Chunk | None = None  # by the objective; a whole run offers only its last chunk
        self._used_devices = devices
        self._checkpoints = Checkpoints(job.folder)
        self._sound: Chunk | None = None  # the latest that is worth saving
        self._earlier = Timing(0.0, 0, 0.0, 0)
        self._saved: set[int] = set()
        self._fingerprint = 0

    @property
    def has_ended(self) -> bool:
        """False for a member whose turn had not come when its sweep was interrupted."""
        return hasattr(self, "last") and self.last.status is not Status.RUNNING

    def is_finished(self) -> bool:
        """Whether the stored run has reached the end that is now asked for."""
        if not (self.job.resumed and (self.folder / RESULT_FILE).exists()):
            return False
        record = read_result(self.folder)
        if not self.job.member:
            self._require_ahead(record.steps)
        if record.stopped == "non_finite":
            step = record.bad_step or 0
            message = f"the run in {self.folder} diverged at step {step}, and would do so again"
            self.failure = NonFiniteError(message, step, None)
        elif record.stopped == "interrupted" or (
            self._has_new_rule(read_config(self.folder))
            if record.stopped == "converged"
            else record.steps < self.cfg.steps
        ):
            return False
        self.objective = record.score
        return True

    def restore(self, state: Any, fingerprint: int) -> tuple[Any, int, Status]:
        """The state, step and status to go on from: the newest sound checkpoint's, if any."""
        self._fingerprint = fingerprint
        if not self.job.resumed:
            return state, 0, Status.RUNNING
        damaged: dict[int, Damaged] = {}
        found = None
        for step in self._checkpoints.steps():
            try:
                found = self._adopt(state, *self._checkpoints.read(step))
                break
            except Damaged as damage:
                damaged[step] = damage

        # Nothing was changed until now, so a refusal leaves the folder as it was.
        for step, reason in damaged.items():
            place = self._checkpoints.set_aside(step)
            log.warning("Checkpoint %d is damaged (%s), and is now %s", step, reason, place)
        self._set_aside_results(with_metrics=bool(damaged) or not found)
        if not found:
            log.warning("%s has no usable checkpoint, so it starts again from step 0", self.folder)
            return state, 0, Status.RUNNING
        (log.warning if damaged else log.info)("Resuming %s from step %d", self.folder, found.step)
        return found.state, found.step, found.status

    def log(self, chunk: Chunk) -> None:
        """Add a row to metrics.csv and the logger's, and note the chunk for the next checkpoint."""
        total = (a + b for a, b in zip(astuple(self._earlier), astuple(chunk.timing), strict=True))
        super().log(chunk := replace(chunk, timing=Timing(*total)))
        if chunk.state is not None and chunk.status is not Status.NON_FINITE:
            self._sound = chunk
            if self._score(chunk) < self._score(self.best):
                self.best = self._lasting(chunk)

    def saving(self) -> Callable[[], None]:
        """A function that saves the run as it is now, and may be called in another thread."""
        best_step, rows = self.best.step if self.best else None, self._metrics.rows.copy()
        # The best goes first, so that no checkpoint names one that is missing.
        chunks = {
            chunk.step: self._lasting(chunk)
            for chunk in (self.best, self._sound)
            if chunk and chunk.step not in self._saved and not is_given_up(chunk.state)
        }

        def save() -> None:
            for step in sorted(set(chunks) - self._saved):
                chunk = chunks[step]
                about = About(
                    step=step,
                    status=chunk.status,
                    best_step=best_step,
                    report=scalars(chunk.report),
                    timing=chunk.timing,
                    rows=[row for row in rows if row["step"] <= step],
                    config=self.job.config,
                    data=self._fingerprint,
                )
                try:
                    self._checkpoints.write(chunk.state, about)
                    self._saved.add(step)
                    self._checkpoints.prune(self.cfg.checkpoint.keep, best_step)
                except Exception as error:  # of many kinds, and none is worth ending a training
                    message = "Checkpoint %d of %s was not saved; the earlier ones are kept: %s"
                    log.warning(message, step, self.folder, first_line(error))
                    return

        return save

    def finish(self, result: Mapping[str, Any], **plots: "Figure") -> float | None:
        if self.last.status is Status.INTERRUPTED and signal.SIGTERM in self.signals:
            self._logger.preempted()
        return super().finish(result, **plots)

    def store(self, write: Callable[[Any, Path], None]) -> None:
        """Call `write(state, folder)` for the last state, and in best/ for the best one."""
        write(self.last.state, self.folder)
        if self.best:
            (self.folder / BEST).mkdir(exist_ok=True)
            write(self.best.state, self.folder / BEST)

    def _lasting(self, chunk: Chunk) -> Chunk:
        def copy(x: Any) -> Any:
            return like(x, np.array(as_numbers(x))) if isinstance(x, jax.Array) else x

        return replace(chunk, state=jax.tree.map(copy, chunk.state)) if self.donates else chunk

    def _adopt(self, template: Any, arrays: Arrays, about: About) -> Chunk:
        self._require_ahead(about.step)
        self._check_data(about)
        status = Status.STEPS if about.step == self.cfg.steps else Status.RUNNING
        if about.status is Status.CONVERGED and not self._has_new_rule(about.config):
            status = Status.CONVERGED
        self.last = replace(_as_chunk(template, arrays, about), status=status)
        self._metrics = MetricsFile(self.folder / METRICS_FILE, about.rows)
        self._earlier, self._saved = about.timing, {about.step}
        if about.best_step == about.step:
            self.best = self.last
        elif about.best_step:
            try:
                self.best = _as_chunk(template, *self._checkpoints.read(about.best_step))
                self._saved.add(about.best_step)
            except Damaged as damage:
                log.warning("The best checkpoint, %d, is damaged (%s)", about.best_step, damage)
        return self.last

    def _check_data(self, about: About) -> None:
        if about.data == self._fingerprint:
            return
        for key in changed_keys(about.config, self.job.config):
            if is_among(key, PLACES):
                raise InputError(f"{key} holds other data than the run in {self.folder} had")
        log.warning("The data is not exactly what the run in %s had before.", self.folder)

    def _require_ahead(self, step: int) -> None:
        if self.cfg.steps < step:
            raise InputError(f"steps={self.cfg.steps} is below the {step:,} of the stored run")

    def _has_new_rule(self, stored: dict[str, Any]) -> bool:
        return any(is_among(key, STOPPING_RULES) for key in changed_keys(stored, self.job.config))

    def _set_aside_results(self, *, with_metrics: bool) -> None:
        """Copy the files that this run would overwrite and could not make again."""
        result = self.folder / RESULT_FILE
        finished = result.exists() and read_result(self.folder).stopped != "interrupted"
        if finished or (with_metrics and (self.folder / METRICS_FILE).exists()):
            places = (self.folder / "earlier" / str(n) for n in itertools.count(1))
            place = next(place for place in places if not place.exists())
            place.mkdir(parents=True)
            for file in self.folder.glob("[!.]*"):
                if file.is_file():
                    shutil.copy2(file, place)
                elif file.name == BEST:
                    shutil.copytree(file, place / BEST)
            log.info("A copy of the files so far is in %s", place)
        result.unlink(missing_ok=True)

    def _score(self, chunk: Chunk | None) -> float:
        score = objective_of(self.cfg.objective, scalars(chunk.report)) if chunk else None
        return math.inf if score is None else score

    def _devices(self) -> list[Any]:
        return self._used_devices


class Follower(TrainingRun):
    """The run as any process but the first has it."""

    writes = False

    def log(self, chunk: Chunk) -> None:
        self.last = chunk

    def store(self, write: Callable[[Any, Path], None]) -> None:
        pass

    def finish(self, result: Any, **plots: "Figure") -> None:
        self.exit_unless_well()


def _as_chunk(template: Any, arrays: Arrays, about: About) -> Chunk:
    state = filled(template, arrays)
    return Chunk(about.step, state, {}, None, about.report, about.status, about.timing)

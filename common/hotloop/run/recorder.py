"""`Recorder`: one run's folder, from its first or a stored step to its results."""

import logging
import math
import operator
import os
import signal
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import astuple, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import jax
import numpy as np

from hotloop import sharding
from hotloop.files import expanded, save_json
from hotloop.inputs import InputError
from hotloop.loop import Chunk, Loop, NonFiniteError, Status, Timing
from hotloop.run import folder as files
from hotloop.run.cautions import Cautions
from hotloop.run.changes import MayChange
from hotloop.run.identity import Identity
from hotloop.run.keeper import Keeper, Saver, require_ahead
from hotloop.run.loggers import Console, Labels, Logger
from hotloop.run.media import is_number, save_media
from hotloop.run.metrics import MetricsFile, scalars
from hotloop.run.objective import objective_label, objective_of
from hotloop.run.plots import Plot, Plots
from hotloop.run.results import describe_run, read_result, strict_json
from hotloop.run.unlogged import Unlogged
from hotloop.run.utilization import Meter
from hotloop.run.watching import watching_all
from hotloop.run.weights import with_weights

LOADER_MATTERS_FROM = 0.1  # of the run's time

log = logging.getLogger(__name__)


class Recorder:
    """Use it in a `with` block. That ends with `NonFiniteError` if the run diverged.

    Args:
        steps: at which the run is to end.
        config: plain values for config.yaml. A resume must bring the same, but for `may_change`.
        objective: the metric or result that picks the best chunk, and ranks runs.
        resume: continue the run in `folder`, if there is one.
        init: a stored run, whose weights `restore` puts in a new run's state.
        keep, save_seconds: how many of the latest checkpoints, and the time between them.
        devices: that share each batch. Of several processes, only the first writes.
    """

    last: Chunk

    def __init__(
        self,
        folder: str | os.PathLike[str],
        steps: int,
        *,
        config: Mapping[str, Any] | None = None,
        objective: str | None = None,
        logger: Logger | None = None,
        resume: bool = False,
        init: str | os.PathLike[str] | None = None,
        may_change: MayChange | None = None,
        keep: int = 3,
        save_seconds: float = 60,
        utilization: bool = False,
        trace: bool = False,
        devices: Sequence[Any] = (),
        labels: Labels | None = None,
    ) -> None:
        self.folder, self.steps = expanded(folder), steps
        self.config = {**files.as_stored(config or {}), "steps": steps}
        self.objective, self.logger = objective, logger or Console()
        self.labels, self.devices = labels or Labels(), devices
        self.resumed = resume and (self.folder / files.CONFIG_FILE).exists()
        self.writes = jax.process_index() == 0
        self.failure: NonFiniteError | None = None
        self.signals: list[int] = []
        self.score: float | None = None  # the objective's value, once finished
        self.finished = False
        self.cautions, self.unlogged = Cautions(self.folder), Unlogged()

        self._init = expanded(init).absolute() if init else None
        self._may_change, self._keep, self._seconds = may_change or MayChange(), keep, save_seconds
        self._utilization, self._trace = utilization, trace
        self._keeper = Keeper(self.folder, self.config, objective, keep, self.cautions)
        self._metrics = MetricsFile(self.folder / files.METRICS_FILE)
        self._meter, self._saver = Meter(False, None), Saver([], math.inf)
        self._earlier = Timing(0.0, 0, 0.0, 0)  # before a resume
        self._restored = False
        self._plots = Plots(self.folder)
        self._write: Callable[[Callable[[], None]], object] = operator.call  # or put it off
        self._cleanup, self._deferral = ExitStack(), ExitStack()

    def __enter__(self) -> Self:
        self.open()
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        self.close()
        if self.failure and not kind:
            raise self.failure

    def open(self) -> None:
        """Take the folder, unless it holds another run."""
        if not self.writes:
            return
        self.folder.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            stack.enter_context(self.cautions.gathering())
            if self.labels.member:
                files.require_idle(self.folder)
            else:
                stack.enter_context(files.claimed(self.folder))
            if self.resumed:
                self._may_change.check(files.read_config(self.folder), self.config, self.folder)
            else:
                files.require_unused(self.folder)
                self._plots.spare_what_is_there()
            stack.callback(self.logger.close)
            self._cleanup = stack.pop_all()

    def close(self) -> None:
        self._deferral.close()
        self._cleanup.close()

    @property
    def best(self) -> Chunk | None:
        """By the objective, of all chunks so far."""
        return self._keeper.best

    @property
    def rows(self) -> Sequence[Mapping[str, Any]]:
        """Of metrics.csv."""
        return self._metrics.rows

    @property
    def has_ended(self) -> bool:
        """False for a member whose turn had not come when its sweep was interrupted."""
        return hasattr(self, "last") and self.last.status is not Status.RUNNING

    def finished_earlier(self) -> bool:
        """Whether the stored run has reached the end that is now asked for."""
        return bool(sharding.broadcast(np.array(self.writes and self._read_end())))

    def restore(self, state: Any, data: Any = None) -> tuple[Any, int]:
        """The state and step to go on from: `state` and 0, unless the run is resumed.

        A run that had ended gets `steps`, so no chunk is left. `data` must be what it was.
        """
        step, status, self._restored = 0, Status.RUNNING, True
        if self.writes:
            self._keeper.identity = Identity.of(data)
            if self.resumed and self._resume(state):
                state, step, status = self.last.state, self.last.step, self.last.status
            elif self._init:
                state = with_weights(state, self._keeper.identity, self._init, data)
        if jax.process_count() > 1:
            step, number = sharding.broadcast(np.array([step, status])).tolist()
            status = Status(number)
            if step or self._init:
                state = sharding.broadcast(state)
            if not self.writes:
                self.last = Chunk(step, state, {}, None, {}, status, self._earlier)
        if not self.labels.member:
            state = sharding.replicated(state, sharding.mesh_of(self.devices))
        return state, step if status is Status.RUNNING else self.steps

    @contextmanager
    def watching(self, loop: Loop) -> Iterator[None]:
        """Run the loop in this block. A signal or a non-finite loss ends it, with a checkpoint."""
        with watching_all([self], loop, self.folder):
            loop.observers.append(self.unlogged.offer)
            try:
                yield
            except NonFiniteError as failure:
                self.failure = failure
            finally:
                loop.observers.remove(self.unlogged.offer)

    def log(self, chunk: Chunk) -> None:
        """Add a row of the chunk's scalar metrics and report. The next checkpoint may take it."""
        self.unlogged.logged()
        total = map(operator.add, astuple(self._earlier), astuple(chunk.timing))
        self.last = chunk = replace(chunk, timing=Timing(*total))
        if self.writes:
            row = scalars({**chunk.metrics, **chunk.report}) | self._meter.read(chunk)
            self._metrics.add({"step": chunk.step, **row}, self._meter.columns)
            self.logger.log(chunk.step, row, chunk.timing)
            self._keeper.offer(chunk)

    def note(self, **values: Any) -> None:
        """Add numbers, text and images that the host has made to the last logged chunk."""
        if not hasattr(self, "last"):
            raise InputError("run.note adds to a chunk, so call run.log(chunk) first")
        if not self.writes:
            return
        step, numbers = self.last.step, scalars({k: x for k, x in values.items() if is_number(x)})
        self._metrics.amend(numbers)
        self.last = replace(self.last, report={**self.last.report, **numbers})
        self._keeper.offer(self.last)  # one of them may be the objective
        media = {
            k: save_media(self.folder, k, step, x) for k, x in values.items() if k not in numbers
        }
        self.logger.note(step, numbers, {name: path for name, path in media.items() if path})

    def save_if_due(self) -> None:
        """Start on a checkpoint of the last logged chunk, in a thread."""
        self._saver.save_if_due()

    def show(self, text: str) -> None:
        """Print, unless this is one of a sweep's members."""
        if self.writes and not self.labels.member:
            print(text, flush=True)

    def store(self, write: Callable[[Any, Path], None]) -> None:
        """Call `write(state, folder)` for the last state, and in best/ for the best one."""
        if self.writes:
            write(self.last.state, self.folder)
        if self.best:
            (self.folder / files.BEST).mkdir(exist_ok=True)
            write(self.best.state, self.folder / files.BEST)

    def finish(self, result: Mapping[str, Any], **plots: Plot) -> None:
        """Write result.json and the plots, and print the result's `warnings`."""
        self.finished = True
        if self.writes:
            self._write_results(result, plots)
        if not self.labels.member:
            self._deferral.close()

    def _write_results(self, result: Mapping[str, Any], plots: Mapping[str, Plot]) -> None:
        interrupted, timing = self.last.status is Status.INTERRUPTED, self.last.timing
        if interrupted and self._restored and signal.SIGTERM in self.signals:
            self.logger.preempted()
        if (share := timing.loader_wait_s / timing.run_s) > LOADER_MATTERS_FROM:
            log.warning("The device waited for the loader for %.0f%% of the run.", 100 * share)
        self._metrics.catch_up()
        self._plots.begin_curves(self._metrics.rows)
        self._plots.begin(plots)
        self._write(partial(self._write_files, self._record(result)))

    def _write_files(self, record: Mapping[str, Any]) -> None:
        self._plots.save()
        save_json(record, self.folder / files.RESULT_FILE)  # last, as the sign that all is there
        self.logger.finish(record)
        if not self.labels.member:
            log.info("Results are in %s", self.folder)
            for warning in record["result"].get("warnings", ()):
                print(f"warning: {warning}", file=sys.stderr)

    def _read_end(self) -> bool:
        if not (self.resumed and (self.folder / files.RESULT_FILE).exists()):
            return False
        record = read_result(self.folder)
        if not self.labels.member:
            require_ahead(self.steps, record.steps)
        if record.stopped == "non_finite":
            step = record.bad_step or 0
            message = f"the run in {self.folder} diverged at step {step}, and would do so again"
            self.failure, finished = NonFiniteError(message, step, None), True
        elif record.stopped == "converged":
            finished = not self._may_change.has_new_rule(
                files.read_config(self.folder), self.config
            )
        else:
            finished = record.stopped != "interrupted" and record.steps >= self.steps
        self.score = record.score if finished else None
        return finished

    def _resume(self, template: Any) -> bool:
        found, folder = self._keeper.restore(template, self._may_change), self.folder
        result, damage = folder / files.RESULT_FILE, self._keeper.found_damage
        had_ended = result.exists() and read_result(folder).stopped != "interrupted"
        loses_rows = (damage or not found) and (folder / files.METRICS_FILE).exists()
        unaccounted = not result.exists() and files.has_strays(folder)
        if had_ended or loses_rows or unaccounted:
            files.copy_to_earlier(folder)
        result.unlink(missing_ok=True)
        if not found:
            log.warning("%s has no usable checkpoint, so it starts again from step 0", folder)
            return False
        self.last, rows = found
        self._metrics = MetricsFile(folder / files.METRICS_FILE, rows)
        self._earlier = self.last.timing
        level = logging.WARNING if damage else logging.INFO
        log.log(level, "Resuming %s from step %d", folder, self.last.step)
        return True

    def _record(self, result: Mapping[str, Any]) -> dict[str, Any]:
        devices = self.devices or sharding.devices_of(self.last.state)
        record = describe_run(self.labels.recipe, self.config["loop"], devices, self.last)
        record |= {**self._meter.summary(), "result": strict_json(result)}
        values = self._metrics.rows[-1] | record["result"]
        self.score = objective_of(self.objective, values)
        if self.score is None and self.objective not in (None, self.labels.optional_objective):
            log.warning("objective=%s is none of this run's %s", self.objective, ", ".join(values))
        if self.failure:
            record["bad_step"], self.score = self.failure.step, math.inf
        if self.objective and self.score is not None:
            name, value = objective_label(self.objective), strict_json(self.score)
            record["objective"] = {"name": name, "value": value}
        return record | {
            "warnings": [*self.cautions.messages, *map(str, result.get("warnings", ()))]
        }

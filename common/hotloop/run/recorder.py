"""`Recorder`: one run's folder, from its first or a stored step to its results."""

import logging
import math
import operator
import os
import signal
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, astuple, replace
from pathlib import Path
from typing import Any, Self

import jax
import numpy as np

from hotloop import sharding
from hotloop.files import expanded
from hotloop.inputs import InputError
from hotloop.loop import Chunk, Loop, NonFiniteError, Observer, Status, Timing
from hotloop.run import folder as files
from hotloop.run.changes import MayChange
from hotloop.run.checkpointing.arrays import from_first_process
from hotloop.run.checkpointing.checkpointer import Checkpointer, require_ahead
from hotloop.run.checkpointing.identity import Identity
from hotloop.run.checkpointing.saver import Saved, Saver
from hotloop.run.checkpointing.warm_start import Remembering
from hotloop.run.checkpointing.weights import Declared
from hotloop.run.loggers import Console, Labels, Logger, RunInfo
from hotloop.run.objective import objective_label, objective_of
from hotloop.run.reporting.media import is_number, save_media
from hotloop.run.reporting.metrics import scalars
from hotloop.run.reporting.outputs import Outputs
from hotloop.run.reporting.plots import Plot
from hotloop.run.results import describe_run, read_result, strict_json
from hotloop.run.signals import deferring_signals
from hotloop.run.stored import as_stored, open_run
from hotloop.run.unlogged import Unlogged
from hotloop.run.utilization import Meter
from hotloop.run.warning_log import WarningLog
from hotloop.run.watching import Watch, Wishes, watching_all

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
        weights: the paths in the state that hold them. By default, all but optimizers, random
            keys, counters and settings.
        keep, save_seconds: how many of the latest checkpoints, and the time between them. By
            default that is a minute, or as long as keeps saving to 1% of the time.
        devices: that share each batch. Of several processes, only the first logs.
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
        weights: Declared = None,
        may_change: MayChange | None = None,
        keep: int = 3,
        save_seconds: float | None = None,
        utilization: bool = False,
        trace: bool = False,
        devices: Sequence[Any] = (),
        labels: Labels | None = None,
    ) -> None:
        self.folder, self.steps = expanded(folder), steps
        self.config = {**as_stored(config or {}), "steps": steps}
        self.objective, self.logger = objective, logger or Console()
        self.labels, self.devices = labels or Labels(), devices
        self.resumed = resume and (self.folder / files.CONFIG_FILE).exists()
        self.writes = jax.process_index() == 0
        self.failure: NonFiniteError | None = None
        self.score: float | None = None  # the objective's value, once finished
        self.finished = False
        self.warning_log = WarningLog(self.folder)
        self.wishes = Wishes(save_seconds, utilization, trace, self.labels.member)
        self.watch = Watch([], Meter(False, None), Saver([], None))

        self._init = expanded(init).absolute() if init else None
        self._may_change = may_change or MayChange()
        self._outputs, self._unlogged = Outputs(self.folder, self.resumed), Unlogged()
        self._checkpointer = Checkpointer(self.folder, self.config, objective, keep)
        self.declare_weights(weights)
        self._earlier = Timing(0.0, 0, 0.0, 0)  # before a resume
        self._restored = False
        self._source: Any = None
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
        with ExitStack() as stack:
            stack.enter_context(self.warning_log.gathering())
            self._outputs.claim(stack, member=self.labels.member)
            if self.resumed:
                self._may_change.check(open_run(self.folder).config, self.config, self.folder)
            stack.callback(self.logger.close)
            self._cleanup = stack.pop_all()

    def close(self) -> None:
        self._deferral.close()
        self._cleanup.close()

    @property
    def best(self) -> Chunk | None:
        """By the objective, of all chunks so far."""
        return self._checkpointer.best

    @property
    def rows(self) -> Sequence[Mapping[str, Any]]:
        """Of metrics.csv."""
        return self._outputs.metrics.rows

    @property
    def signals(self) -> list[int]:
        return self.watch.signals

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
        if not self.labels.member:
            state = sharding.spread(state, sharding.mesh_of(self.devices))
        self._checkpointer.expect(state)
        first, self._restored, self._source = state, True, data
        if self.writes:
            self._checkpointer.identity = Identity.of(data)
        if (is_split := sharding.has_split(state)) or self.writes:
            if self.resumed and self._resume(state):
                state = self.last.state
            elif self._init:
                state = self._checkpointer.warm_start(state, self._init, data)
        step, status = 0, Status.RUNNING
        if hasattr(self, "last"):
            step, status = self.last.step, self.last.status
        if jax.process_count() > 1 and not is_split:  # the first process has read it for all
            step, number = sharding.broadcast(np.array([step, status])).tolist()
            status = Status(number)
            if step or self._init:
                state = from_first_process(first, state)
            if step and not self.writes:
                self.last = Chunk(step, state, {}, None, {}, status, self._earlier)
        return state, step if status is Status.RUNNING else self.steps

    @contextmanager
    def watching(self, loop: Loop) -> Iterator[None]:
        """Run the loop in this block. A signal or a non-finite loss ends it, with a checkpoint."""
        with watching_all([self], loop, self.folder) as (_, _, saver):
            observer = Observer(lambda state: saver.require_ready([state]), self._unlogged.offer)
            loop.observers.append(observer)
            try:
                yield
            except NonFiniteError as failure:
                self.failure = failure
            finally:
                loop.observers.remove(observer)

    def log(self, chunk: Chunk) -> None:
        """Add a row of the chunk's scalar metrics and report. The next checkpoint may take it."""
        self._unlogged.logged()
        self.watch.saver.catch_up()
        total = map(operator.add, astuple(self._earlier), astuple(chunk.timing))
        self.last = chunk = replace(chunk, timing=Timing(*total))
        self._checkpointer.offer(chunk)
        if self.writes:
            meter = self.watch.meter
            row = scalars({**chunk.metrics, **chunk.report}) | meter.read(chunk)
            self._outputs.metrics.add({"step": chunk.step, **row}, meter.columns)
            self.logger.log(chunk.step, row, chunk.timing)
            self.watch.saver.make_room()

    def note(self, **values: Any) -> None:
        """Add numbers, text and images that the host has made to the last logged chunk."""
        if not hasattr(self, "last"):
            raise InputError("run.note adds to a chunk, so call run.log(chunk) first")
        step, numbers = self.last.step, scalars({k: x for k, x in values.items() if is_number(x)})
        if self.writes:
            self._outputs.metrics.amend(numbers)
            others = {name: x for name, x in values.items() if name not in numbers}
            media = {name: save_media(self.folder, name, step, x) for name, x in others.items()}
            self.logger.note(step, numbers, {name: path for name, path in media.items() if path})
        self.last = replace(self.last, report={**self.last.report, **numbers})
        self._checkpointer.offer(self.last)  # one of them may be the objective

    def save_if_due(self) -> None:
        """Start on a checkpoint of the last logged chunk, in a thread."""
        self.watch.saver.save_if_due()

    def part(self, name: str) -> "Recorder":
        """For a further training that the results need: a run in parts/NAME, resumed with this."""
        prints = isinstance(self.logger, Console)
        return Recorder(
            self.folder / files.PARTS / name,
            self.steps,
            config=self.config,
            logger=Console() if prints and not self.labels.member else Logger(),
            resume=self.resumed,
            may_change=self._may_change,
            keep=min(self._checkpointer.keep, 1),
            save_seconds=self.wishes.save_seconds,
        )

    def show(self, text: str) -> None:
        """Print, unless this is one of a sweep's members."""
        if self.writes and not self.labels.member:
            print(text, flush=True)

    def store(self, write: Callable[[Any, Path], None]) -> None:
        """Call `write(state, folder)` for the last state, and in best/ for the best one."""
        for chunk, folder in ((self.last, self.folder), (self.best, self.folder / files.BEST)):
            state = chunk and sharding.gathered(chunk.state)
            if chunk and self.writes:
                folder.mkdir(exist_ok=True)
                write(state, folder)

    def finish(self, result: Mapping[str, Any], **plots: Plot) -> None:
        """Write result.json and the plots, and print the result's `warnings`."""
        self.finished = True
        if self.writes:
            interrupted, timing = self.last.status is Status.INTERRUPTED, self.last.timing
            if interrupted and self._restored and signal.SIGTERM in self.signals:
                self.logger.preempted()
            if (share := timing.loader_wait_s / timing.run_s) > LOADER_MATTERS_FROM:
                log.warning("The device waited for the loader for %.0f%% of the run.", 100 * share)
            self._outputs.metrics.catch_up()
            self._outputs.plots.begin_curves(self._outputs.metrics.rows)
            self._outputs.plots.begin(plots)
            self.publish(self._record(result))
        if not self.labels.member:
            self._deferral.close()

    # The rest is for `watching_all` and the launcher, and not for a recipe.

    def declare_weights(self, weights: Declared) -> None:
        self._checkpointer.weights = weights

    def publish(self, record: dict[str, Any]) -> None:
        """Wait for the plots. result.json is last, as the sign that all is there."""
        self._outputs.plots.save()
        own = record["result"].get("warnings", ())
        record = record | {"warnings": [*self.warning_log.messages, *map(str, own)]}
        self._outputs.save_result(record)
        self.logger.finish(record)
        if not self.labels.member:
            log.info("Results are in %s", self.folder)
            for warning in own:
                print(f"warning: {warning}", file=sys.stderr)

    @property
    def saved(self) -> Saved | None:
        def saving(step: int) -> Callable[[], None]:
            rows = self._outputs.metrics.rows
            return self._checkpointer.saving(step, rows, self.warning_log.messages)

        return Saved(self._checkpointer, saving) if self._checkpointer.keep else None

    def recording(self, loop: Loop) -> ExitStack:
        self._deferral.close()
        if self.resumed and not self._restored and self._checkpointer.keep:
            raise InputError("a resumed run must call run.restore(state) before its loop")
        if self._init and not self._restored:
            raise InputError("init needs a recipe that calls run.restore(state)")
        if not isinstance(self.config.get("loop"), dict):
            self.config["loop"] = asdict(loop.settings)
        if loop.settings.donate and not self.labels.member:  # who gets a copy of its state
            self._checkpointer.expect_donation()
        with ExitStack() as stack:
            if self.writes:
                stack.enter_context(self._outputs.training(self.config, self.labels.origin))
                if isinstance(self._source, Remembering):
                    self._source.remember(self.folder)
                info = RunInfo(self.folder, self.config, self.resumed, self.labels)
                self.logger.open(info, self._outputs.metrics.rows.copy())
                self.logger.start(self.steps)
                stack.callback(self.logger.stop)
            return stack.pop_all()

    def end_of_training(self) -> None:
        for chunk in self._unlogged.after(self.last.step if hasattr(self, "last") else 0):
            self.log(chunk)
        self._outputs.plots.begin_curves(self._outputs.metrics.rows)  # during the last save

    def defer_signals(self) -> None:
        self._deferral.enter_context(deferring_signals(self.signals))

    def _read_end(self) -> bool:
        if not (self.resumed and (self.folder / files.RESULT_FILE).exists()):
            return False
        record = read_result(self.folder)
        if not self.labels.member:
            require_ahead(self.steps, record.steps)
        if record.stopped == "non_finite":
            step = record.bad_step or 0
            message = f"the run in {self.folder} diverged at step {step}, and would do so again"
            self.failure = NonFiniteError(message, step, None)
        new_rule = self._may_change.has_new_rule(open_run(self.folder).config, self.config)
        finished = record.is_final(self.steps, new_rule=new_rule)
        self.score = record.score if finished else None
        return finished

    def _resume(self, template: Any) -> bool:
        last, rows, warnings, damage = self._checkpointer.resume(template, self._may_change)
        if last:
            self.last, self._earlier = last, last.timing
        if not self.writes:
            return bool(last)
        self.warning_log.add(warnings)
        self._outputs.go_back(rows, loses_rows=damage or not last)
        if last:
            level = logging.WARNING if damage else logging.INFO
            log.log(level, "Resuming %s from step %d", self.folder, last.step)
        else:
            log.warning("%s has no usable checkpoint, so it starts again from step 0", self.folder)
        return bool(last)

    def _record(self, result: Mapping[str, Any]) -> dict[str, Any]:
        devices = self.devices or sharding.devices_of(self.last.state)
        record = describe_run(self.labels.recipe, self.config["loop"], devices, self.last)
        record |= {**self.watch.meter.summary(), "result": strict_json(result)}
        values = {**self.rows[-1], **record["result"]}
        self.score = objective_of(self.objective, values)
        if self.score is None and self.objective not in (None, self.labels.optional_objective):
            log.warning("objective=%s is none of this run's %s", self.objective, ", ".join(values))
        if self.failure:
            record["bad_step"], self.score = self.failure.step, math.inf
        if self.objective and self.score is not None:
            name, value = objective_label(self.objective), strict_json(self.score)
            record["objective"] = {"name": name, "value": value}
        return record

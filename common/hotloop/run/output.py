"""A run's folder: config.yaml, metrics.csv, plots and result.json."""

import logging
import math
import signal
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from hotloop.files import save_figure, save_json
from hotloop.loop import Chunk, Loop, NonFiniteError, Status
from hotloop.run.curves import plot_curves
from hotloop.run.job import (
    METRICS_FILE,
    RESULT_FILE,
    Job,
    RunFailed,
    current_job,
    require_unused,
    save_config,
)
from hotloop.run.loggers import Logger
from hotloop.run.metrics import MetricsFile, Row
from hotloop.run.objective import objective_label, objective_of
from hotloop.run.results import RESULT_FORMAT
from hotloop.run.utilization import Meter

if TYPE_CHECKING:
    from matplotlib.figure import Figure

LOADER_MATTERS_FROM = 0.1  # of the run's time

log = logging.getLogger(__name__)


class Run:
    """Records the job that `@recipe` started."""

    last: Chunk

    def __init__(self, logger: Logger, job: Job | None = None, meter: Meter | None = None) -> None:
        self.job = job or current_job.get()
        self.failure: NonFiniteError | None = None
        self.signals: list[int] = []
        self.objective: float | None = None  # once finished
        self._logger, self._meter = logger, meter or Meter.of(self.job)
        self._metrics = MetricsFile(self.folder / METRICS_FILE)

    @property
    def folder(self) -> Path:
        return self.job.folder

    @contextmanager
    def watching(self, loop: Loop) -> Iterator[None]:
        """A signal or a non-finite loss ends this block, not the program: results get written."""
        with self.recording(), loop.interruptible(signal.SIGTERM) as self.signals:
            try:
                with self._meter.running():
                    yield
            except NonFiniteError as failure:
                self.failure = failure

    @contextmanager
    def recording(self) -> Iterator[None]:
        if not self.job.resumed:
            require_unused(self.folder)
        save_config(self.job)
        self._metrics.rewrite()
        self.job.cleanup.callback(self._logger.close)
        self._logger.open(self.job, self._metrics.rows.copy())
        self._logger.start(self.job.checked.steps)
        try:
            yield
        finally:
            self._logger.stop()
            if not self._metrics.rows:
                (self.folder / METRICS_FILE).unlink()  # leave the folder free for another try

    def log(self, chunk: Chunk) -> None:
        """Add a row of the chunk's scalar metrics and report."""
        row = scalars({**chunk.metrics, **chunk.report}) | self._meter.read(chunk)
        self._metrics.add({"step": chunk.step, **row}, self._meter.columns)
        self.last = chunk
        self._logger.log(chunk.step, row, chunk.timing)

    def show(self, text: str) -> None:
        """Print, unless this is one of a sweep's members."""
        if not self.job.member:
            print(text, flush=True)

    def finish(self, result: Mapping[str, Any], **plots: "Figure") -> float | None:
        """Write the result and plots, and return the objective.

        The result's `warnings` are printed. A run that failed or was interrupted exits here.
        """
        record = self._record(result)
        self._metrics.catch_up()
        for name, figure in {"curves": plot_curves(self._metrics.rows), **plots}.items():
            save_figure(figure, self.folder / f"{name}.png")
        save_json(record, self.folder / RESULT_FILE)  # last, as the sign that all is there
        self._logger.finish(record)
        if not self.job.member:
            self._conclude(result.get("warnings", ()))
        return self.objective

    def _conclude(self, warnings: Iterable[str]) -> None:
        timing = self.last.timing
        if (share := timing.loader_wait_s / timing.run_s) > LOADER_MATTERS_FROM:
            log.warning("The device waited for the loader for %.0f%% of the run.", 100 * share)
        log.info("Results are in %s", self.folder)
        for warning in warnings:
            print(f"warning: {warning}", file=sys.stderr)
        self.exit_unless_well()

    def exit_unless_well(self) -> None:
        if self.failure:
            raise RunFailed(f"error: {self.failure}")
        if self.last.status is Status.INTERRUPTED:
            sys.exit(128 + next(iter(self.signals), signal.SIGTERM))

    def _record(self, result: Mapping[str, Any]) -> dict[str, Any]:
        cfg, last, devices = self.job.checked, self.last, self._devices()
        record: dict[str, Any] = {
            "format": RESULT_FORMAT,
            "recipe": self.job.recipe,
            "loop": cfg.loop.mode,
            "whole": cfg.loop.whole,
            "device": devices[0].device_kind,
            "devices": len(devices),
            "stopped": last.status.name.lower(),
            "steps": last.step,
            "timing": {
                "compile_s": last.timing.compile_s,
                "compilations": last.timing.compilations,
                "run_s": last.timing.run_s,
                "steps_per_s": last.timing.steps_per_s,
                "loader_wait_s": last.timing.loader_wait_s,
            },
            **self._meter.summary(),
            "result": _strict_json(result),
        }
        values = self._metrics.rows[-1] | record["result"]
        self.objective = objective_of(cfg.objective, values)
        if cfg.objective not in (*values, None, type(cfg).model_fields["objective"].default):
            log.warning("objective=%s is none of this run's %s", cfg.objective, ", ".join(values))
        if self.failure:
            record["bad_step"], self.objective = self.failure.step, math.inf
        if cfg.objective and self.objective is not None:
            name, value = objective_label(cfg.objective), _strict_json(self.objective)
            record["objective"] = {"name": name, "value": value}
        return record

    def _devices(self) -> list[Any]:
        return list({device for x in jax.tree.leaves(self.last.state) for device in x.devices()})


def scalars(values: Mapping[str, Any]) -> Row:
    return {name: _shortest(value) for name, value in values.items() if np.ndim(value) == 0}


def _shortest(number: Any) -> Any:
    """A float32 0.1 as the Python number 0.1, not as 0.10000000149."""
    scalar = np.asarray(number)[()]
    return float(str(scalar)) if isinstance(scalar, np.floating) else scalar.item()


def _strict_json(value: Any) -> Any:
    """Plain Python values. JSON has no NaN or infinity, so those become null."""
    if isinstance(value, Mapping):
        return {key: _strict_json(item) for key, item in value.items()}
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, list | tuple) or np.ndim(value):
        return [_strict_json(item) for item in value]
    number = _shortest(value)
    return number if math.isfinite(number) else None

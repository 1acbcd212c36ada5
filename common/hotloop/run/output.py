"""A run's folder: config.yaml, metrics.csv, plots and result.json."""

import csv
import logging
import math
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from hydra.core.hydra_config import HydraConfig
from matplotlib.figure import Figure
from omegaconf import OmegaConf

from hotloop.files import save_figure, save_json
from hotloop.inputs import InputError
from hotloop.loop import Chunk, Loop, NonFiniteError, Status
from hotloop.run.config import RunConfig
from hotloop.run.curves import plot_curves
from hotloop.run.loggers import Logger
from hotloop.run.utilization import Meter

RESULT_FORMAT = 1

log = logging.getLogger(__name__)


class Job(NamedTuple):
    """What the command line asked for."""

    recipe: str
    folder: Path
    config: dict[str, Any]
    checked: RunConfig

    @classmethod
    def from_hydra(cls, recipe_file: str, config: dict[str, Any], checked: RunConfig) -> Self:
        folder = Path(HydraConfig.get().runtime.output_dir)
        return cls(Path(recipe_file).stem, folder, config, checked)


current_job: ContextVar[Job] = ContextVar("current_job")


def require_unused(folder: Path) -> None:
    if (folder / "metrics.csv").exists() or (folder / "result.json").exists():
        raise InputError(f"{folder} already holds a run; choose another hydra.run.dir")


class Run:
    """Records the job that `@recipe` started."""

    def __init__(self, logger: Logger) -> None:
        self._job = current_job.get()
        self._logger = logger
        self._rows: list[dict[str, float]] = []
        self._failure: NonFiniteError | None = None
        cfg = self._job.checked
        self._meter = Meter(cfg.utilization, self._job.folder / "trace" if cfg.trace else None)

    @property
    def folder(self) -> Path:
        return self._job.folder

    @contextmanager
    def watching(self, loop: Loop) -> Iterator[None]:
        """Ctrl-C or a non-finite loss ends this block, not the program, so results get written."""
        folder = self._job.folder
        require_unused(folder)
        with (folder / "metrics.csv").open("x", newline="", encoding="utf-8") as self._csv:
            self._logger.start(self._job.checked.steps)
            try:
                # Hydra's own copy is overwritten even by a run that is then refused this folder.
                OmegaConf.save(OmegaConf.create(self._job.config), folder / "config.yaml")
                with loop.interruptible(), self._meter.running():
                    yield
            except NonFiniteError as failure:
                self._failure = failure
            finally:
                self._logger.stop()
                if not self._rows:
                    (folder / "metrics.csv").unlink()  # leave the folder free for another try

    def log(self, chunk: Chunk) -> None:
        """Add a row of the chunk's scalar metrics and report."""
        values = {**chunk.metrics, **chunk.report}
        row = {name: _shortest(value) for name, value in values.items() if np.ndim(value) == 0}
        writer = csv.writer(self._csv, lineterminator="\n")
        columns = [*row, *self._meter.columns]
        row |= self._meter.read(chunk)
        if not self._rows:
            writer.writerow(["step", *columns])
        writer.writerow([chunk.step, *(row.get(name, "") for name in columns)])
        self._csv.flush()
        self._rows.append({"step": chunk.step, **row})
        self._last = chunk
        self._logger.log(chunk.step, row, chunk.timing)

    def finish(self, result: Mapping[str, Any], **plots: Figure) -> None:
        """Write the result and plots. Exit with an error if the run failed or was interrupted."""
        folder, last = self._job.folder, self._last
        devices = {device for leaf in jax.tree.leaves(last.state) for device in leaf.devices()}
        record = {
            "format": RESULT_FORMAT,
            "recipe": self._job.recipe,
            "loop": self._job.checked.loop.mode,
            "whole": self._job.checked.loop.whole,
            "device": next(iter(devices)).device_kind,
            "devices": len(devices),
            "stopped": last.status.name.lower(),
            "steps": last.step,
            "timing": {
                "compile_s": last.timing.compile_s,
                "compilations": last.timing.compilations,
                "run_s": last.timing.run_s,
                "steps_per_s": last.timing.steps_per_s,
            },
            **self._meter.summary(),
            "result": _strict_json(result),
        }
        if self._failure:
            record["bad_step"] = self._failure.step
        save_json(record, folder / "result.json")
        for name, figure in {"curves": plot_curves(self._rows), **plots}.items():
            save_figure(figure, folder / f"{name}.png")
        self._logger.finish(record)
        log.info("Results are in %s", folder)

        if self._failure:
            sys.exit(f"error: {self._failure}")
        if last.status is Status.INTERRUPTED:
            sys.exit(130)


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

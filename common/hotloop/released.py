"""Adapters for recipes without a `build`, whose `main(cfg)` makes its own `Run` or `Runs`.

Users import these names from `hotloop.run`. Such a `main` is handed no job, so only here is there a
current one, and only here is a `Loop` taken over.
"""

import inspect
import runpy
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn
from unittest import mock

import jax
from omegaconf import OmegaConf

from hotloop import sharding
from hotloop.inputs import InputError
from hotloop.launch.arguments import quoted
from hotloop.launch.command import run_command
from hotloop.launch.composing import Configs
from hotloop.launch.config import Config, Factory, RunConfig
from hotloop.launch.ending import exit_unless_well, say_finished
from hotloop.launch.job import Job, opened_job
from hotloop.launch.members import Members
from hotloop.launch.resumable import Rates, TrainingKeys, devices_for, is_sweep
from hotloop.launch.worker import Loader, Use
from hotloop.loop import Chunk, Loop
from hotloop.loop.members import Group, Start
from hotloop.loop.schedule import Schedule
from hotloop.measure.workload import Workload
from hotloop.run.loggers import Logger
from hotloop.run.recorder import Recorder

if TYPE_CHECKING:
    from matplotlib.figure import Figure

__all__ = [
    "Factory",
    "Rates",
    "Run",
    "RunConfig",
    "Runs",
    "TrainingConfig",
    "TrainingRun",
    "recipe",
    "take_over",
]

_current_job: ContextVar[Job] = ContextVar("current_job")
_taken_over = ContextVar("taken_over", default=False)  # by a tool, which chooses the loop itself


class TrainingConfig(TrainingKeys):
    stopping_rules = "target_accuracy", "patience"
    data_keys = "data.path", "input"
    may_change = "data.stream", "data.download"


def recipe(
    schema: type[Config], *, config_path: str, config_name: str
) -> Callable[[Callable[[Config], Any]], Callable[[], None]]:
    """`hydra.main`, for a function that takes its config as a checked instance of `schema`."""

    def decorate(main: Callable[[Config], Any]) -> Callable[[], None]:
        file = Path(inspect.getfile(main)).absolute()
        run_job = partial(_run_job, schema, file, main)
        return partial(run_command, schema, Configs(file, config_path, config_name), main, run_job)

    return decorate


def _run_job(schema: Any, file: Path, main: Callable[[Any], Any], values: dict[str, Any]) -> Any:
    loader_for = None if _taken_over.get() else partial(_loader_for, file)
    with opened_job(schema, file, values, loader_for) as job:
        _current_job.set(job)
        try:
            return main(job.cfg)
        except _Finished as finished:
            return finished.objective


class _Finished(Exception):
    """The run to be resumed has nothing left to do, so `main` need not go on."""

    def __init__(self, objective: float | None) -> None:
        self.objective = objective


class Run:
    """The `Recorder` of the job that `@recipe` started, without checkpoints."""

    def __init__(self, logger: Logger) -> None:
        self._recorder = _current_job.get().recorder(logger)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._recorder, name)

    @property
    def objective(self) -> float | None:
        return self._recorder.score

    def log(self, chunk: Chunk) -> None:
        self._recorder.log(chunk)

    def finish(self, result: Mapping[str, Any], **plots: "Figure") -> float | None:
        """Returns the objective. A run that failed or was interrupted exits here."""
        self._recorder.finish(result, **plots)
        if not self._recorder.labels.member:
            exit_unless_well(self._recorder)
        return self._recorder.score


class TrainingRun(Run):
    def __init__(self, recorder: Recorder, cfg: Any) -> None:
        self._recorder, self.cfg = recorder, cfg


class Runs:
    """Iterating gives those that are still to be finished: usually one, or a sweep's members."""

    def __init__(self, cfg: TrainingConfig, *, data_parallel: bool = True) -> None:
        job, devices = _current_job.get(), devices_for(cfg, data_parallel)
        self._cfg, self._members = cfg, Members(job, devices) if is_sweep(cfg) else None
        self.mesh = None if self._members else sharding.mesh_of(devices)
        if self._members:
            configs, unfinished = self._members.configs, self._members.unfinished
        else:
            configs = {job.recorder(job.cfg.logger(), devices, cfg.checkpoint): job.cfg}
            unfinished = [run for run in configs if not run.finished_earlier()]
        self._first = next(iter(configs))
        self._open = {run: TrainingRun(run, configs[run]) for run in unfinished}
        if not unfinished:
            say_finished(job.folder, self._first)
            raise _Finished(self.objective())

    def __iter__(self) -> Iterator[TrainingRun]:
        return iter(self._open.values())

    def chunks(
        self, loop: Loop, start_of: Callable[[TrainingRun], Start], source: Any = None
    ) -> Iterator[tuple[TrainingRun, Chunk]]:
        """`loop.run` for each run, from `start_of(run)` or from its checkpoint."""
        starts = [start_of(run) for run in self]
        if self._members:
            for run, chunk in self._members.chunks(loop, starts, source):
                yield self._open[run], chunk
        else:
            cfg, run, (state, data, key) = self._cfg, self._first, starts[0]
            state, step = run.restore(state, data if source is None else source)
            with run.watching(loop):
                for chunk in loop.run(
                    state, data, key, steps=cfg.steps, every=cfg.every, start=step
                ):
                    yield self._open[run], chunk
                    run.save_if_due()
        self._open = {run: adapter for run, adapter in self._open.items() if run.has_ended}

    def objective(self) -> float | None:
        """Of the run, or of a sweep's best member. Call it last: it also ranks a sweep."""
        if self._members:
            return self._members.conclude()
        if self._first.failure:
            exit_unless_well(self._first)
        return self._first.score


def take_over(file: Path, arguments: Sequence[str], folder: Path, use: Use) -> NoReturn:
    """Run a recipe up to its first `Loop.run`, `Loop.solve` or sweep, and call `use` in its place.

    `use` therefore runs inside whatever the recipe has set up, such as a float64 scope.
    """

    def intercept(
        loop: Loop,
        state: Any,
        data: Any,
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
        use(Workload.of(loop, Start(state, data, key), steps, every, group))

    def intercept_sweep(loop: Loop, group: Group, schedule: Schedule) -> NoReturn:
        intercept(loop, *group.starts[0], steps=schedule.steps, every=schedule.every, group=group)

    patches = ExitStack()
    patches.enter_context(mock.patch.multiple(Loop, run=intercept, solve=intercept))
    patches.enter_context(mock.patch("hotloop.sweep.training.run_members", intercept_sweep))
    _taken_over.set(True)
    sys.argv = [str(file), *arguments, f"hydra.run.dir={quoted(str(folder))}"]
    sys.path.insert(0, str(file.parent))  # as `python RECIPE` would
    runpy.run_path(str(file), run_name="__main__")
    raise InputError(f"{file} ended without running a hotloop Loop")


def _loader_for(file: Path, values: dict[str, Any]) -> Loader:
    return partial(_take_over_candidate, file, values)


def _take_over_candidate(file: Path, values: dict[str, Any], folder: Path, use: Use) -> NoReturn:
    """With the run's own values as its config file, but for those that would log or resume."""
    silent: dict[str, Any] = {"logger": {"_target_": "hotloop.run.loggers.Logger"}, "resume": None}
    silent |= {"utilization": False, "trace": False}
    values = {key: silent.get(key, value) for key, value in values.items()}
    literal = jax.tree.map(lambda x: x.replace("${", r"\${") if isinstance(x, str) else x, values)
    OmegaConf.save(OmegaConf.create(literal), folder / "candidate.yaml")
    take_over(file, [f"--config-path={folder}", "--config-name=candidate"], folder, use)

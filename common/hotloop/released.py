"""Adapters for recipes without a `build`, whose `main(cfg)` makes its own `Run` or `Runs`.

Users import these names from `hotloop.run`. Such a `main` is handed no job, so only here is there a
current one, and only here is a `Loop` taken over.
"""

import inspect
import runpy
import sys
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn
from unittest import mock

import jax
from jax.sharding import Mesh
from omegaconf import OmegaConf

from hotloop import sharding
from hotloop.inputs import InputError
from hotloop.launch.arguments import quoted
from hotloop.launch.builds import Builds
from hotloop.launch.command import run_command
from hotloop.launch.composing import Configs
from hotloop.launch.config import Config, Factory, RunConfig
from hotloop.launch.ending import exit_unless_well, say_finished
from hotloop.launch.job import Job, opened_job
from hotloop.launch.members import Members
from hotloop.launch.objectives import require_objective, scalars_of
from hotloop.launch.resumable import Rates, TrainingKeys, devices_for, is_sweep
from hotloop.launch.turns import Turns
from hotloop.launch.worker import Loader, Use
from hotloop.loop import Chunk, Loop
from hotloop.loop.members import Group, Start
from hotloop.loop.schedule import Schedule
from hotloop.measure.workload import Workload
from hotloop.run.loggers import Logger
from hotloop.run.recorder import Recorder
from hotloop.run.task import Task
from hotloop.run.watching import writing_last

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

Chunks = Generator[tuple[Recorder, Chunk], None, None]

_current_job: ContextVar[Job] = ContextVar("current_job")
_current_thread: ContextVar["_MainThread | None"] = ContextVar("current_thread", default=None)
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
            if is_sweep(cfg := job.cfg) and (cfg.sweep.links or cfg.sweep.axes.keys() - cfg.swept):
                return _sweep_by_setting(job, main)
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
        self._job = job = _current_job.get()
        self._cfg, self._thread, self._members = cfg, _current_thread.get(), None
        self.mesh: Mesh | None = None
        if self._thread:
            self._open = self._thread.runs
        elif is_sweep(cfg):
            self._members = _members_of(job)
            self._open = _adapters(self._members)
        else:
            devices = devices_for(cfg, data_parallel)
            self._run = job.recorder(job.cfg.logger(), devices, cfg.checkpoint)
            self._open = {self._run: TrainingRun(self._run, job.cfg)}
            self.mesh = sharding.mesh_of(devices)
            if self._run.finished_earlier():
                say_finished(job.folder, self._run)
                raise _Finished(self.objective())

    def __iter__(self) -> Iterator[TrainingRun]:
        return iter(self._open.values())

    def chunks(
        self, loop: Loop, start_of: Callable[[TrainingRun], Start], source: Any = None
    ) -> Iterator[tuple[TrainingRun, Chunk]]:
        """`loop.run` for each run, from `start_of(run)` or from its checkpoint."""
        scope = partial(jax.enable_x64, jax.config.values["jax_enable_x64"])  # of this thread

        def start(cfg: Any) -> Start:
            own = (run for run in self if run.cfg is cfg)
            with scope():  # a sweep also tries settings that have no run
                return start_of(next(own, None) or TrainingRun(self._any_recorder, cfg))

        task = Task(loop, start, lambda run: None, source=source, scope=scope)
        if self._thread:
            chunks = self._thread.chunks(task)
        elif self._members:
            configs = self._members.configs
            chunks = self._members.chunks(Builds(lambda cfg: task, configs, configs.declared))
        else:
            chunks = self._alone(task)
        with closing(chunks):
            for run, chunk in chunks:
                yield self._open[run], chunk
        self._open = {run: adapter for run, adapter in self._open.items() if run.has_ended}

    def objective(self) -> float | None:
        """Of the run, or of a sweep's best member. Call it last: it also ranks a sweep."""
        if self._thread:
            return None
        if self._members:
            return self._members.conclude()
        if self._run.failure:
            exit_unless_well(self._run)
        return self._run.score

    @property
    def _any_recorder(self) -> Recorder:
        return self._thread.stand_in if self._thread else next(iter(self._open))

    def _alone(self, task: Task) -> Chunks:
        cfg, run, loop = self._cfg, self._run, task.loop
        state, data, key = start = task.start(self._job.cfg)
        schedule = Schedule(cfg.steps, cfg.every, 0)
        require_objective(self._job, lambda: scalars_of(task, start, schedule))
        state, step = run.restore(state, data if task.source is None else task.source)
        with run.watching(loop):
            for chunk in loop.run(state, data, key, steps=cfg.steps, every=cfg.every, start=step):
                yield run, chunk
                run.save_if_due()


def _members_of(job: Job) -> Members:
    members = Members(job, devices_for(job.cfg))
    if not members.unfinished:
        say_finished(job.folder, next(iter(members.settings)))
        raise _Finished(members.conclude())
    return members


def _adapters(members: Members) -> dict[Recorder, TrainingRun]:
    return {r: TrainingRun(r, members.configs.of(members.settings[r])) for r in members.unfinished}


def _sweep_by_setting(job: Job, main: Callable[[Any], Any]) -> float | None:
    """Only `main` makes a loop and finishes its runs, so each setting gets a `main` of its own."""
    members, threads = _members_of(job), list[_MainThread]()
    configs, adapters = members.configs, _adapters(members)

    def build(cfg: Any) -> Task:
        own = {r: a for r, a in adapters.items() if builds.config_for(members.settings[r]) is cfg}
        threads.append(thread := _MainThread(job, partial(main, cfg), own, members.unfinished[0]))
        if not isinstance(task := thread.turns.give(None), Task):
            raise InputError("a sweep needs a recipe that calls Runs.chunks: use --multirun")
        return task

    builds = Builds(build, configs, configs.declared)
    try:
        with closing(members.chunks(builds)) as chunks:
            for run, chunk in chunks:
                next(thread for thread in threads if run in thread.runs).turns.give((run, chunk))
        with writing_last(members.unfinished):
            for thread in threads:
                if thread.runs:
                    thread.turns.give(None)  # it goes on to its end
    finally:
        for thread in threads:
            thread.turns.close()
    return members.conclude()


class _MainThread:
    """A `main`, which waits in `Runs.chunks` for each chunk of its own `runs`."""

    def __init__(
        self,
        job: Job,
        main: Callable[[], Any],
        runs: dict[Recorder, TrainingRun],
        stand_in: Recorder,
    ) -> None:
        def work() -> None:
            _current_job.set(job)
            _current_thread.set(self)
            main()

        self.runs, self.stand_in, self.turns = runs, stand_in, Turns(work)

    def chunks(self, task: Task) -> Chunks:
        while given := self.turns.wait(task):
            yield given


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
    patches.enter_context(mock.patch("hotloop.sweep.training.Stack", intercept_sweep))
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

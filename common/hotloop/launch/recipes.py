"""`@recipe`: a config, a `build` and a `main`, as a command."""

import gc
import inspect
import logging
import runpy
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf

from hotloop import sharding
from hotloop.files import expanded
from hotloop.inputs import InputError
from hotloop.launch import device
from hotloop.launch.auto.choice import without_auto
from hotloop.launch.builds import Builds, MemberConfigs
from hotloop.launch.command_line.command import for_hydra, run_command
from hotloop.launch.completion import completed, with_init
from hotloop.launch.composing import Configs, resolved, share_configs
from hotloop.launch.config import Config, RunConfig, parse_config
from hotloop.launch.ending import exit_on_failure, say_finished
from hotloop.launch.job import Job, opened_job, without_resumable_keys
from hotloop.launch.members import Members
from hotloop.launch.objectives import require_objective, scalars_of
from hotloop.launch.resumable import ResumableConfig, declared_swept, devices_for, is_sweep
from hotloop.launch.worker import Loader, Use
from hotloop.launch.workload import Workload
from hotloop.loop import Schedule
from hotloop.run import Recorder, RunFailed, Task

_LOADED = "hotloop_recipe"  # the `__name__` of a file that `load_recipe` runs

log = logging.getLogger(__name__)


def recipe(
    schema: type[Config], build: Callable[[Config], Task], *, config_path: str, config_name: str
) -> Callable[[Callable[[Config, Task, Recorder], object]], "Recipe"]:
    """Like `hydra.main`. `main` gets the checked config, `build(cfg)`, and its run's recorder."""

    def decorate(main: Callable[[Config, Task, Recorder], object]) -> Recipe:
        file = Path(inspect.getfile(main)).absolute()
        return Recipe(schema, build, main, Configs(file, config_path, config_name))

    return decorate


@dataclass(frozen=True)
class Recipe:
    """Call it to run the command line, or take its task: `build(configure("seed=1"))`."""

    schema: type[RunConfig]
    build: Callable[[Any], Task]
    main: Callable[[Any, Task, Recorder], object]
    configs: Configs

    def __call__(self) -> None:
        if self.main.__module__ != _LOADED:
            run_command(self.schema, self.configs, self.main, self._run_job)

    def compose(self, *overrides: str) -> DictConfig:
        share_configs()
        try:
            return self.configs.compose(for_hydra(list(overrides), self.schema, self.configs))
        except HydraException as error:
            raise InputError(str(error).strip()) from error

    def configure(self, *overrides: str) -> Any:
        """The checked config for these overrides."""
        return parse_config(self.schema, self.values(*overrides))

    def values(self, *overrides: str) -> dict[str, Any]:
        composed = self.compose(*overrides)
        HydraConfig.instance().set_config(composed)  # for a value such as ${hydra:runtime.cwd}
        own = OmegaConf.masked_copy(composed, [str(key) for key in composed if key != "hydra"])
        values = completed(self.schema, resolved(own, declared_swept(self.schema)), overrides)
        values = with_init(self.schema, values, overrides, self.configs)
        values = without_resumable_keys(self.schema, values, overrides)
        return without_auto(values, None)[0]

    def _run_job(self, values: dict[str, Any]) -> float | None:
        file = self.configs.recipe
        with opened_job(self.schema, self.configs, values, partial(_loader_for, file)) as job:
            return self._run_sweep(job) if is_sweep(job.cfg) else self._run_alone(job)

    def _run_alone(self, job: Job) -> float | None:
        cfg = job.cfg
        saving = cfg.checkpoint if isinstance(cfg, ResumableConfig) else None
        run = job.recorder(cfg.logger(), devices_for(cfg), saving)
        if run.finished_earlier():
            say_finished(job.folder, run)
        else:
            try:
                task, schedule = self.build(cfg), Schedule(cfg.steps, cfg.every, 0)
                require_objective(job, lambda: scalars_of(task, task.start(cfg), schedule))
                self._train(cfg, task, run)
            except RunFailed:
                exit_on_failure(run)  # a signal or a NaN is the cause of whatever followed
                raise
            if not (run.finished or run.has_ended):
                log.warning(
                    "There are no results: main must run its loop to the end within "
                    "`with run.watching(task.loop)`, or call `task.finish(run)`."
                )
        exit_on_failure(run)
        return run.score

    def _run_sweep(self, job: Job) -> float | None:
        members = Members(job, devices_for(job.cfg))
        if members.unfinished:
            members.train(Builds(self.build, members.configs), self._train)
        else:
            say_finished(job.folder, next(iter(members.settings)))
        return members.conclude()

    def _train(self, cfg: Any, task: Task, run: Recorder) -> None:
        run.declare_weights(task.weights)
        self.main(cfg, task, run)
        if not run.finished and run.has_ended:
            task.finish(run)


def load_recipe(file: str | Path) -> Recipe:
    """The recipe in a file, which does not run."""
    return recipe_among(names_in(file := expanded(file).absolute()), file)


def recipe_among(names: dict[str, Any], file: Path) -> Recipe:
    for value in names.values():
        if isinstance(value, Recipe):
            return value
    raise InputError(f"{file} has no function under hotloop.launch's @recipe")


def names_in(file: Path) -> dict[str, Any]:
    """All that a recipe's file defines."""
    if (folder := str(file.absolute().parent)) not in sys.path:
        sys.path.insert(0, folder)  # as `python FILE` would
    return runpy.run_path(str(file.absolute()), run_name=_LOADED)


def _loader_for(file: Path, values: dict[str, Any]) -> Loader:
    return partial(load_work, file, values)


def load_work(
    file: Path, settings: Sequence[str] | dict[str, Any], folder: Path, use: Use
) -> NoReturn:
    """A worker's `Loader`, for overrides or for a config's values. It needs no folder."""
    loaded = load_recipe(file)
    gc.freeze()  # as in a run
    values = settings if isinstance(settings, dict) else loaded.values(*settings)
    cfg: Any = parse_config(loaded.schema, values)
    if isinstance(cfg, ResumableConfig) and cfg.cluster:
        raise InputError("cluster= starts several processes: give the settings of one machine")
    device.set_up(cfg.compilation_cache)
    if is_sweep(cfg):
        task, group = Builds(loaded.build, MemberConfigs(cfg, values)).first_group(devices_for(cfg))
        start = group.starts[0]
    else:
        task, group = loaded.build(cfg), None
        start, mesh = task.start(cfg), sharding.mesh_of(devices_for(cfg))
        start = start._replace(state=sharding.spread(start.state, mesh))
    with task.scope():
        use(Workload.of(task.loop, start, cfg.steps, cfg.every, group))

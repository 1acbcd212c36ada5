"""A recipe's process: from the command line to its jobs, and from their errors to one message."""

import atexit
import functools
import gc
import logging
import math
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from hotloop.files import shipped
from hotloop.inputs import InputError
from hotloop.launch import device
from hotloop.launch.command_line.arguments import accepting_any_key, from_agent, key_of, normalized
from hotloop.launch.command_line.help import shows_help
from hotloop.launch.command_line.places import without_overwriting
from hotloop.launch.command_line.texts import as_typed
from hotloop.launch.composing import Configs, resolved, share_configs
from hotloop.launch.config import RunConfig, declared
from hotloop.launch.resumable import ResumableConfig, declared_swept
from hotloop.plots import painter
from hotloop.run import RunFailed
from hotloop.run.changes import is_among
from hotloop.run.folder import flattened
from hotloop.run.objective import as_shown
from hotloop.terminal import ending_on_ctrl_c, one_message, outliving_the_reader

RunJob = Callable[[dict[str, Any]], Any]  # from a config's values to the objective

log = logging.getLogger(__name__)


def run_command(
    schema: type[RunConfig], configs: Configs, main: Callable[..., Any], run_job: RunJob
) -> None:
    """Call `run_job` once, or for each job of a multirun. Hydra finds the configs from `main`."""

    @hydra.main(config_path=configs.path, config_name=configs.name, version_base="1.3")
    @functools.wraps(main)
    def run_jobs(composed: DictConfig) -> Any:
        return _outcome(schema, run_job, composed)  # submitit pickles this function: keep it bare

    logging.raiseExceptions = False  # on a full disk, each line would bring a traceback
    with outliving_the_reader(), ending_on_ctrl_c(), _sparing_the_collector():
        device.note_visible_gpus()
        share_configs()
        with one_message():
            arguments = for_hydra(sys.argv[1:], schema, configs)
            sys.argv[1:] = without_overwriting(arguments, issubclass(schema, ResumableConfig))
            if not shows_help(configs):
                painter.start()
                run_jobs()


def for_hydra(arguments: list[str], schema: type[RunConfig], configs: Configs) -> list[str]:
    def with_groups_chosen(arguments: list[str]) -> DictConfig:
        roots = configs.folder, shipped("conf")
        groups = (each for each in arguments if any((r / key_of(each)).is_dir() for r in roots))
        return configs.compose([each.partition(",")[0] for each in groups])

    arguments = from_agent(arguments, schema.model_fields)
    arguments = normalized(as_typed(arguments, schema, with_groups_chosen))
    return accepting_any_key(arguments, configs.folder, configs.name)


def _outcome(schema: type[RunConfig], run_job: RunJob, composed: DictConfig) -> Any:
    """What a sweeper gets from a job."""
    settings = HydraConfig.get()
    with one_message(lambda: _what_to_lower(schema, composed)), device.restoring_jax_config():
        try:
            objective = run_job(resolved(composed, declared_swept(schema)))
        except RunFailed as failure:
            if settings.mode is not RunMode.MULTIRUN:
                raise
            log.warning("The sweep goes on after this %s", failure)
            objective = math.inf
        if objective is None and "optuna" in settings.sweeper._target_:
            raise InputError("a search needs an objective, and this run has no validation score")
        maximizes = "maximize" in str(settings.sweeper.get("direction"))
        if maximizes and objective is not None:  # it wants the reward, and not minus the reward
            name = str(composed.get("objective"))
            return -math.inf if objective == math.inf else as_shown(name, objective)
        return objective


@contextmanager
def _sparing_the_collector() -> Iterator[None]:
    """Python would search all that the imports made for garbage, again and again, and at exit."""
    gc.freeze()
    atexit.register(gc.freeze)
    try:
        yield
    finally:
        gc.unfreeze()


def _what_to_lower(schema: type[RunConfig], composed: DictConfig) -> str:
    """The keys that the recipe declares, and any count that the command line has set."""
    values: Any = OmegaConf.to_container(composed)
    typed = {key_of(each) for each in HydraConfig.get().overrides.task}
    typed -= {key for key in typed if is_among(key, ResumableConfig.model_fields)}
    sizes = [
        f"{key}={value}".replace(" ", "")
        for key, value in flattened(values).items()
        if value and (key in declared(schema, "size_keys") or (key in typed and type(value) is int))
    ]
    return f"Lower {' or '.join(reversed(sizes))}." if sizes else ""

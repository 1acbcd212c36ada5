"""`@recipe`: from the command line to a recipe's `main`, and from its errors to one message."""

import atexit
import functools
import gc
import inspect
import logging
import math
import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, cast

import hydra
import jax
from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.plugins.search_path_plugin import SearchPathPlugin
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from hotloop.files import shipped
from hotloop.inputs import InputError
from hotloop.loop import LoopError
from hotloop.run import cluster, device
from hotloop.run.arguments import key_of, mended, quoted_if_needed, with_unknown_keys_added
from hotloop.run.auto.choice import with_winner, without_auto
from hotloop.run.config import Config, parse_config
from hotloop.run.help import shows_help
from hotloop.run.job import (
    CONFIG_FILE,
    Finished,
    Job,
    RunFailed,
    claimed,
    current_job,
    require_unused,
    taken_over,
)
from hotloop.run.resume import continued_config, stored_folder

__all__ = ["quoted_if_needed", "recipe"]

_OF_TRAINING = "resume", "checkpoint", "sweep", "devices", "cluster"

log = logging.getLogger(__name__)


def recipe(
    schema: type[Config], *, config_path: str, config_name: str
) -> Callable[[Callable[[Config], Any]], Callable[[], None]]:
    """`hydra.main`, for a function that takes its config as a checked instance of `schema`."""

    def decorate(main: Callable[[Config], Any]) -> Callable[[], None]:
        file = Path(inspect.getfile(main))

        @hydra.main(config_path=config_path, config_name=config_name, version_base="1.3")
        @functools.wraps(main)
        def run_job(composed: DictConfig) -> Any:
            return _outcome(schema, main, composed)  # submitit pickles this function: keep it bare

        def run_command() -> None:
            logging.raiseExceptions = False  # on a full disk, each line would bring a traceback
            with _ending_on_ctrl_c(), _sparing_the_collector():
                device.note_visible_gpus()
                Plugins.instance().register(SharedConfigs)
                configs = (file.parent / config_path).resolve()
                with _ending_on_bad_input():
                    arguments = mended(sys.argv[1:], schema.resumable)
                    sys.argv[1:] = with_unknown_keys_added(arguments, configs, config_name)
                if not shows_help(file, configs, config_name):
                    run_job()

        return run_command

    return decorate


class SharedConfigs(SearchPathPlugin):
    """Lets a recipe anywhere name `run`, `loop` and our other configs. Its own come first."""

    def manipulate_search_path(self, search_path: Any) -> None:
        search_path.append("hotloop", f"file://{shipped('conf')}")


def _outcome(schema: type[Config], main: Callable[[Config], Any], composed: DictConfig) -> Any:
    """What a sweeper gets from a job."""
    settings = HydraConfig.get()
    with _ending_on_bad_input(), device.restoring_jax_config():
        try:
            objective = _run(schema, main, composed)
        except RunFailed as failure:
            if settings.mode is not RunMode.MULTIRUN:
                raise
            log.warning("The sweep goes on after this %s", failure)
            return math.inf
        if objective is None and "optuna" in settings.sweeper._target_:
            raise InputError("a search needs an objective, and this run has no validation score")
        return objective


def _run(schema: type[Config], main: Callable[[Config], Any], composed: DictConfig) -> Any:
    settings = HydraConfig.get()
    folder, values, resumed = Path(settings.runtime.output_dir), _resolved(composed), False
    file, overrides = Path(inspect.getfile(main)).absolute(), list(settings.overrides.task)
    name, named = file.stem, list(map(key_of, overrides))
    if schema.resumable:
        folder, values, resumed = _destination(name, folder, values, named)
    else:  # a plain recipe may use a training recipe's config, as long as it asks for none of these
        asked = {*schema.model_fields, *(key.split(".")[0] for key in named)}
        values = {k: v for k, v in values.items() if k in asked or k not in _OF_TRAINING}
    values, race_s = without_auto(values, folder if resumed else None)
    config = parse_config(schema, values)
    device.restore_visible_gpus()
    with (
        cluster.joined(getattr(config, "cluster", None) if schema.resumable else None),
        ExitStack() as cleanup,
    ):
        if jax.process_index() == 0:
            cleanup.enter_context(claimed(folder))
            if not resumed:
                require_unused(folder)
        device.set_compilation_cache(config.compilation_cache and device.can_use_cache())
        device.warn_if_gpu_is_unused()
        if race_s and not taken_over.get():
            values = with_winner(file, values, config, race_s)
            config = parse_config(schema, values)
        choices = {k: v for k, v in settings.runtime.choices.items() if not k.startswith("hydra/")}
        current_job.set(Job(name, folder, values, config, overrides, choices, cleanup, resumed))
        try:
            return main(config)
        except Finished as finished:
            return finished.objective
        except KeyboardInterrupt:
            cleanup.pop_all()  # wait for no upload
            raise


def _destination(
    recipe: str, folder: Path, values: dict[str, Any], named: list[str]
) -> tuple[Path, dict[str, Any], bool]:
    """The job's folder and config, and whether it continues a run that is stored there."""
    resume, settings = values.get("resume"), HydraConfig.get()
    timestamped = "${now:" in str(OmegaConf.to_container(settings.run))
    if resume == "auto" and settings.mode is RunMode.RUN and timestamped:
        log.warning("resume=auto needs hydra.run.dir=DIR, or each start gets a new folder.")
    if "submitit" in settings.launcher._target_:
        resume = resume or "auto"  # a requeued job comes back with the same command and folder
    if resume == "auto" and (folder / CONFIG_FILE).exists():
        return folder, continued_config(recipe, folder, values, named=None), True
    if resume in ("auto", None):
        return folder, values, False
    folder = stored_folder(str(resume))
    return folder, continued_config(recipe, folder, values, named), True


@contextmanager
def _sparing_the_collector() -> Iterator[None]:
    """Python would search all that the imports made for garbage, again and again, and at exit."""
    gc.freeze()
    atexit.register(gc.freeze)
    try:
        yield
    finally:
        gc.unfreeze()


@contextmanager
def _ending_on_bad_input() -> Iterator[None]:
    try:
        yield
    except (InputError, LoopError, OSError) as error:
        if os.environ.get("HYDRA_FULL_ERROR"):
            raise
        sys.exit(f"error: {error}")


@contextmanager
def _ending_on_ctrl_c() -> Iterator[None]:
    def end() -> None:
        print("\ninterrupted", file=sys.stderr, flush=True)
        # A normal exit would wait for the compiled program that is still running.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(signal.SIGINT)

    # An interrupt that lands in JAX's garbage-collector hook cannot be raised, and comes here.
    usual_hook = sys.unraisablehook
    sys.unraisablehook = lambda lost: (
        end() if lost.exc_type is KeyboardInterrupt else usual_hook(lost)
    )
    try:
        yield
    except KeyboardInterrupt:
        end()
    finally:
        sys.unraisablehook = usual_hook


def _resolved(composed: DictConfig) -> dict[str, Any]:
    try:
        values = OmegaConf.to_container(composed, resolve=True, throw_on_missing=True)
    except MissingMandatoryValue as error:
        raise InputError(f"{error.full_key} needs a value: add {error.full_key}=...") from error
    except OmegaConfBaseException as error:
        raise InputError(f"{error.full_key}: {str(error).splitlines()[0]}") from error
    return cast(dict[str, Any], values)

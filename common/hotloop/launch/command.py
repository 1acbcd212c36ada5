"""A recipe's process: from the command line to its jobs, and from their errors to one message."""

import atexit
import functools
import gc
import logging
import math
import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from hotloop.inputs import InputError
from hotloop.launch import device
from hotloop.launch.arguments import accepting_any_key, normalized
from hotloop.launch.composing import Configs, resolved, share_configs
from hotloop.launch.config import RunConfig
from hotloop.launch.help import shows_help
from hotloop.launch.resumable import ResumableConfig
from hotloop.loop import LoopError
from hotloop.run import RunFailed

RunJob = Callable[[dict[str, Any]], Any]  # from a config's values to the objective

log = logging.getLogger(__name__)


def run_command(
    schema: type[RunConfig], configs: Configs, main: Callable[..., Any], run_job: RunJob
) -> None:
    """Call `run_job` once, or for each job of a multirun. Hydra finds the configs from `main`."""

    @hydra.main(config_path=configs.path, config_name=configs.name, version_base="1.3")
    @functools.wraps(main)
    def run_jobs(composed: DictConfig) -> Any:
        return _outcome(run_job, composed)  # submitit pickles this function: keep it bare

    logging.raiseExceptions = False  # on a full disk, each line would bring a traceback
    with ending_on_ctrl_c(), _sparing_the_collector():
        device.note_visible_gpus()
        share_configs()
        with _ending_on_bad_input():
            arguments = normalized(sys.argv[1:], issubclass(schema, ResumableConfig))
            sys.argv[1:] = accepting_any_key(arguments, configs.folder, configs.name)
        if not shows_help(configs):
            run_jobs()


def _outcome(run_job: RunJob, composed: DictConfig) -> Any:
    """What a sweeper gets from a job."""
    settings = HydraConfig.get()
    with _ending_on_bad_input(), device.restoring_jax_config():
        try:
            objective = run_job(resolved(composed))
        except RunFailed as failure:
            if settings.mode is not RunMode.MULTIRUN:
                raise
            log.warning("The sweep goes on after this %s", failure)
            return math.inf
        if objective is None and "optuna" in settings.sweeper._target_:
            raise InputError("a search needs an objective, and this run has no validation score")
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


@contextmanager
def _ending_on_bad_input() -> Iterator[None]:
    try:
        yield
    except (InputError, LoopError, OSError) as error:
        if os.environ.get("HYDRA_FULL_ERROR"):
            raise
        sys.exit(f"error: {error}")


@contextmanager
def ending_on_ctrl_c() -> Iterator[None]:
    def end() -> None:
        print("\ninterrupted", file=sys.stderr, flush=True)
        # A normal exit would wait for the compiled program that is still running.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(signal.SIGINT)

    def on_unraisable(lost: Any) -> None:
        """An interrupt that lands in JAX's garbage-collector hook comes here."""
        if lost.exc_type is KeyboardInterrupt:
            end()
        usual_hook(lost)

    usual_hook, sys.unraisablehook = sys.unraisablehook, on_unraisable
    try:
        yield
    except KeyboardInterrupt:
        end()
    finally:
        sys.unraisablehook = usual_hook

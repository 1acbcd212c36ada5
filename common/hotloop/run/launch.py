"""`@recipe`: from the command line to a recipe's `main`, and from its errors to one message."""

import functools
import inspect
import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, cast

import hydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import OverrideParseException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from hotloop.inputs import InputError
from hotloop.loop import LoopError
from hotloop.run.config import Config, parse_config
from hotloop.run.device import set_compilation_cache, warn_if_gpu_is_unused
from hotloop.run.output import Job, current_job, require_unused


def recipe(
    schema: type[Config], *, config_path: str, config_name: str
) -> Callable[[Callable[[Config], Any]], Callable[[], None]]:
    """`hydra.main`, for a function that takes its config as a checked instance of `schema`."""

    def decorate(main: Callable[[Config], Any]) -> Callable[[], None]:
        @hydra.main(config_path=config_path, config_name=config_name, version_base="1.3")
        @functools.wraps(main)
        def run_job(composed: DictConfig) -> Any:
            try:
                values = _resolved(composed)
                config = parse_config(schema, values)
                job = Job.from_hydra(inspect.getfile(main), values, config)
                require_unused(job.folder)
                set_compilation_cache(config.compilation_cache)
                warn_if_gpu_is_unused()
                current_job.set(job)
                return main(config)
            except (InputError, LoopError, OSError) as error:
                if os.environ.get("HYDRA_FULL_ERROR"):
                    raise
                sys.exit(f"error: {error}")

        def run_command() -> None:
            sys.argv[1:] = map(quoted_if_needed, sys.argv[1:])
            with _ending_on_ctrl_c():
                run_job()

        return run_command

    return decorate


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


def quoted_if_needed(argument: str) -> str:
    """Hydra's grammar refuses `~/data`, `train[:10%]`, `café` and more without inner quotes."""
    key, equals, value = argument.partition("=")
    if not equals or key.startswith("-"):
        return argument
    try:
        OverridesParser.create().parse_overrides([argument])
    except OverrideParseException:
        return f"{key}={QuotedString(value, Quote.single).with_quotes()}"
    return argument


def _resolved(composed: DictConfig) -> dict[str, Any]:
    try:
        values = OmegaConf.to_container(composed, resolve=True, throw_on_missing=True)
    except MissingMandatoryValue as error:
        raise InputError(f"{error.full_key} needs a value: add {error.full_key}=...") from error
    except OmegaConfBaseException as error:
        raise InputError(f"{error.full_key}: {str(error).splitlines()[0]}") from error
    return cast(dict[str, Any], values)

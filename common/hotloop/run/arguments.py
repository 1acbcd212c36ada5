"""Mend the command line before Hydra reads it."""

import ast
import importlib.util
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import hydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import MissingConfigException, OverrideParseException

from hotloop.files import shipped
from hotloop.inputs import InputError
from hotloop.run.resume import stored_folder

_PLUGINS = {"search": ("optuna", "sweeper"), "launcher": ("submitit", "launcher")}
_MULTIRUN = "-m", "--multirun"


def mended(arguments: list[str], resumable: bool) -> list[str]:
    if os.environ.get("WANDB_SWEEP_ID"):
        arguments = [each for argument in arguments for each in from_wandb_agent(argument)]
    arguments = list(map(quoted_if_needed, arguments))
    given = dict(argument.partition("=")[::2] for argument in arguments)
    for group, (extra, role) in _PLUGINS.items():
        ours = (shipped("conf") / group / f"{given.get(group)}.yaml").is_file()
        if ours and not importlib.util.find_spec(extra):
            raise InputError(f"{group}= needs a plugin: pip install 'hydra-{extra}-{role}<1.4'")
    # Hydra refuses overrides on both sides of a flag.
    if flags := [argument for argument in arguments if argument in _MULTIRUN]:
        return flags + [argument for argument in arguments if argument not in flags]
    if resumable and (resume := given.get("resume", "null")) not in ("null", "auto"):
        place = arguments.index(f"resume={resume}")
        arguments[place:place] = [o for o in _in_place(resume) if key_of(o) not in given]
    return arguments


def with_unknown_keys_added(arguments: list[str], folder: Path, config_name: str) -> list[str]:
    """Hydra would advise a `+` before a misspelt key. With one, our check finds the key meant."""
    if not arguments or any(argument.startswith("-") for argument in arguments):
        return arguments
    try:
        with hydra.initialize_config_dir(str(folder), version_base="1.3"):
            hydra.compose(config_name, arguments)
    except MissingConfigException as error:
        raise InputError(str(error).partition("Config search path")[0].strip()) from error
    except Exception as error:  # any other is left for Hydra to meet again, and report
        advice = re.search(r"To append to your config use \+(?!hydra\.)([^=\s]+)=", str(error))
        added = [f"+{a}" if advice and a.startswith(f"{advice[1]}=") else a for a in arguments]
        if added != arguments:
            return with_unknown_keys_added(added, folder, config_name)
    return arguments


def quoted_if_needed(argument: str) -> str:
    """Hydra's grammar refuses `~/data`, `train[:10%]`, `café` and more without inner quotes."""
    key, equals, value = argument.partition("=")
    if not equals or key.startswith("-"):
        return argument
    try:
        OverridesParser.create().parse_overrides([argument])
    except OverrideParseException:
        return f"{key}={quoted(value)}"
    return argument


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def from_wandb_agent(argument: str) -> Iterator[str]:
    """The agent writes values as Python prints them, so null is `None`, and groups are dicts."""
    key, _, text = argument.partition("=")
    try:
        value = ast.literal_eval(text)
    except (SyntaxError, ValueError):
        value = text
    if isinstance(value, dict):
        for name, item in value.items():
            yield from from_wandb_agent(f"++{key.lstrip('+')}.{name}={item!r}")
    else:
        yield f"{key}={_spelled(value)}" if value is None or isinstance(value, list) else argument


def _spelled(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_spelled, value))}]"
    return "null" if value is None else quoted(value) if isinstance(value, str) else str(value)


def _in_place(resume: str) -> list[str]:
    """Keep Hydra from making a new folder, and from overwriting its files in the old one."""
    (override,) = OverridesParser.create().parse_overrides([f"resume={resume}"])
    folder = stored_folder(resume if override.is_sweep_override() else str(override.value()))
    return [f"hydra.run.dir={quoted(str(folder))}", "hydra.output_subdir=null"]


def quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()

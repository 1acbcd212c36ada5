"""Mend the command line before Hydra reads it."""

import ast
import importlib.util
import os
from collections.abc import Iterator
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import OverrideParseException

from hotloop.files import shipped
from hotloop.inputs import InputError
from hotloop.run.resume import stored_folder

_EXTRA_OF_GROUP = {"search": "optuna", "launcher": "submitit"}
_MULTIRUN = "-m", "--multirun"


def mended(arguments: list[str], resumable: bool) -> list[str]:
    if os.environ.get("WANDB_SWEEP_ID"):
        arguments = [each for argument in arguments for each in from_wandb_agent(argument)]
    arguments = list(map(quoted_if_needed, arguments))
    given = dict(argument.partition("=")[::2] for argument in arguments)
    for group, extra in _EXTRA_OF_GROUP.items():
        ours = (shipped("conf") / group / f"{given.get(group)}.yaml").is_file()
        if ours and not importlib.util.find_spec(extra):
            raise InputError(f"{group}= needs hotloop's extra `{extra}`, which is not installed")
    # Hydra refuses overrides on both sides of a flag.
    if flags := [argument for argument in arguments if argument in _MULTIRUN]:
        return flags + [argument for argument in arguments if argument not in flags]
    if resumable and (resume := given.get("resume", "null")) not in ("null", "auto"):
        place = arguments.index(f"resume={resume}")
        arguments[place:place] = [o for o in _in_place(resume) if key_of(o) not in given]
    return arguments


def quoted_if_needed(argument: str) -> str:
    """Hydra's grammar refuses `~/data`, `train[:10%]`, `café` and more without inner quotes."""
    key, equals, value = argument.partition("=")
    if not equals or key.startswith("-"):
        return argument
    try:
        OverridesParser.create().parse_overrides([argument])
    except OverrideParseException:
        return f"{key}={_quoted(value)}"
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
    return "null" if value is None else _quoted(value) if isinstance(value, str) else str(value)


def _in_place(resume: str) -> list[str]:
    """Keep Hydra from making a new folder, and from overwriting its files in the old one."""
    (override,) = OverridesParser.create().parse_overrides([f"resume={resume}"])
    folder = stored_folder(resume if override.is_sweep_override() else str(override.value()))
    return [f"hydra.run.dir={_quoted(str(folder))}", "hydra.output_subdir=null"]


def _quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()

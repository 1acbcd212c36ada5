"""The command line, as users and W&B agents type it, in Hydra's grammar."""

import ast
import importlib.util
import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import hydra
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import OverrideParseException

from hotloop.files import shipped
from hotloop.inputs import InputError
from hotloop.sweep.search import RANGE

_PLUGINS = {"search": ("optuna", "sweeper"), "launcher": ("submitit", "launcher")}
_MULTIRUN = "-m", "--multirun"
# Hydra's settings to which a `++` would matter, or that bring groups of their own.
_READS_OVERRIDES = re.compile("override_dirname|sweeper|searchpath")


def from_agent(arguments: list[str], keys: Collection[str] = ()) -> list[str]:
    """A sweep's parameters, or the whole config that a run logged, as when it is requeued."""
    if {"recipe", "logger._target_"} <= set(map(key_of, arguments)):
        # These say how that run was launched, which is for this command line to say.
        spare = {"recipe", *_PLUGINS}.difference(keys)
        arguments = [a for a in arguments if key_of(a) not in spare and a != "resume=None"]
    elif not os.environ.get("WANDB_SWEEP_ID"):
        return arguments
    return [each for argument in arguments for each in from_wandb_agent(argument)]


def normalized(arguments: list[str]) -> list[str]:
    arguments = [quoted_if_needed(_as_sweep_key(argument)) for argument in arguments]
    given = dict(argument.partition("=")[::2] for argument in arguments)
    for group, (extra, role) in _PLUGINS.items():
        ours = (shipped("conf") / group / f"{given.get(group)}.yaml").is_file()
        if ours and not importlib.util.find_spec(extra):
            raise InputError(f"{group}= needs a plugin: pip install 'hydra-{extra}-{role}<1.4'")
    # Hydra refuses overrides on both sides of a flag.
    if flags := [argument for argument in arguments if argument in _MULTIRUN]:
        # It checks a sweep with each swept group at its default, which may lack a key of theirs.
        swept = tuple(f"{key}." for key, value in given.items() if "," in value or "(" in value)
        rest = (argument for argument in arguments if argument not in flags)
        return flags + [f"++{each}" if each.startswith(swept) else each for each in rest]
    return arguments


def _as_sweep_key(argument: str) -> str:
    """Any key may be swept, so no YAML file has them all. To Hydra, a range would be a function."""
    key, equals, value = argument.partition("=")
    if not (equals and key.lstrip("+").startswith("sweep.")):
        return argument
    return f"++{key.lstrip('+')}={quoted(value) if RANGE.fullmatch(value) else value}"


def accepting_any_key(arguments: list[str], folder: Path, config_name: str) -> list[str]:
    """With `++` before each key, so that the recipe's schema judges it, and finds the key meant."""
    if not arguments or any(each.startswith(("-", "search=")) for each in arguments):
        return arguments
    own = folder / f"{config_name.removesuffix('.yaml')}.yaml"
    if not own.is_file() or _READS_OVERRIDES.search(" ".join([own.read_text("utf-8"), *arguments])):
        return arguments
    with hydra.initialize_config_dir(str(folder), version_base="1.3"):
        loader = GlobalHydra.instance().config_loader()
        named = {key_of(each) for each in arguments} & set(loader.list_groups(""))
        groups = {group: loader.get_group_options(group) for group in named}

    accepted = []
    for argument in arguments:
        key, equals, value = argument.partition("=")
        if key in groups and re.fullmatch(r"[\w-]+", value) and value not in (*groups[key], "null"):
            raise InputError(f"Could not find '{key}/{value}'. There are: {', '.join(groups[key])}")
        if key in groups and value == "null":  # Hydra takes that for no choice only in YAML
            argument = f"~{key}"
        is_key = equals and re.fullmatch(r"(?!hydra\.)[\w.]+", key) and key not in groups
        accepted.append(f"++{argument}" if is_key else argument)
    return accepted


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


def quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()

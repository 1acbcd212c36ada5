"""`--help`: every key with its value, and with the comment that its config file has on it."""

import ast
import itertools
import json
import re
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hydra.errors import HydraException
from omegaconf import OmegaConf

from hotloop.launch.composing import Configs
from hotloop.run.folder import flattened

_KEY = re.compile(r"(?P<indent> *)(?P<key>\w+):.*?(?:  # (?P<comment>.*))?")
_WIDTH, _MARGIN = 100, 36


def shows_help(configs: Configs) -> bool:
    """Print the help if that is what was asked. Other flags, and errors, are left to Hydra."""
    overrides = [argument for argument in sys.argv[1:] if argument not in ("-h", "--help")]
    if overrides == sys.argv[1:] or any(argument.startswith("-") for argument in overrides):
        return False
    try:
        config = configs.compose(overrides)
    except HydraException:
        return False
    print(ast.get_docstring(ast.parse(configs.recipe.read_bytes())) or configs.recipe.name)
    print("\n".join(_lines(config, configs.name)))
    return True


def comments_for(config: Any, config_name: str) -> dict[str, str]:
    """By key. Later files win, and a key that a group's choices share needs one in only one."""
    choices = _choices(config)
    patterns = [f"{group}/*" for group in choices] + ["run", "resumable", "training", config_name]
    patterns += [f"{group}/{name}" for group, name in choices.items() if name]
    comments: dict[str, str] = {}
    for pattern, folder in itertools.product(patterns, reversed(_folders(config))):
        for file in sorted(folder.glob(f"{pattern}.yaml")):
            comments.update(_comments(file, group=pattern.rpartition("/")[0]))
    return comments


def _folders(config: Any) -> list[Path]:
    sources = config.hydra.runtime.config_sources
    return [Path(source.path) for source in sources if source.schema == "file"]


def _choices(config: Any) -> dict[str, str | None]:
    choices = config.hydra.runtime.choices
    return {group: name for group, name in choices.items() if "hydra/" not in group}


def _lines(config: Any, config_name: str) -> Iterator[str]:
    folders, choices = _folders(config), _choices(config)
    comments = comments_for(config, config_name)

    yield "\nGroups, chosen as in loop=jit. Add one to --help to see its keys.\n"
    for group, chosen in sorted(choices.items()):
        names = {file.stem for folder in folders for file in folder.glob(f"{group}/*.yaml")}
        yield _entry(f"{group}={chosen or 'null'}", " ".join(sorted(names)))

    yield "\nKeys, set as in seed=1.\n"
    values: Any = OmegaConf.to_container(config)
    del values["hydra"]
    for key, value in flattened(values).items():
        if not key.endswith("_target_") and key not in choices:
            spelled = value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
            yield _entry(f"{key}={spelled}", comments.get(key, ""))
    yield "\nhydra.run.dir=DIR names the run's folder. --hydra-help has Hydra's own flags."


def _comments(file: Path, group: str) -> Iterator[tuple[str, str]]:
    text = file.read_text(encoding="utf-8")
    path = [(-1, group)] if group and "@package _global_" not in text else []
    for match in filter(None, map(_KEY.fullmatch, text.splitlines())):
        depth = len(match["indent"])
        path = [*(part for part in path if part[0] < depth), (depth, match["key"])]
        if match["comment"]:
            yield ".".join(key for _, key in path), match["comment"]


def _entry(setting: str, text: str) -> str:
    first = f"  {setting}  ".ljust(_MARGIN)
    return (
        textwrap.fill(text, _WIDTH, initial_indent=first, subsequent_indent=" " * _MARGIN) or first
    )

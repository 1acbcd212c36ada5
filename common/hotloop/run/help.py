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

import hydra
from hydra.errors import HydraException
from omegaconf import OmegaConf

from hotloop.run.job import flattened

_KEY = re.compile(r"(?P<indent> *)(?P<key>\w+):.*?(?:  # (?P<comment>.*))?")
_WIDTH, _MARGIN = 100, 36


def shows_help(recipe: Path, folder: Path, config_name: str) -> bool:
    """Print the help if that is what was asked. Other flags, and errors, are left to Hydra."""
    overrides = [argument for argument in sys.argv[1:] if argument not in ("-h", "--help")]
    if overrides == sys.argv[1:] or any(argument.startswith("-") for argument in overrides):
        return False
    try:
        with hydra.initialize_config_dir(str(folder), version_base="1.3"):
            config = hydra.compose(config_name, overrides, return_hydra_config=True)
    except HydraException:
        return False
    print(ast.get_docstring(ast.parse(recipe.read_bytes())) or recipe.name)
    print("\n".join(_lines(config, config_name)))
    return True


def _lines(config: Any, config_name: str) -> Iterator[str]:
    runtime = config.hydra.runtime
    folders = [Path(source.path) for source in runtime.config_sources if source.schema == "file"]
    choices = {group: name for group, name in runtime.choices.items() if "hydra/" not in group}

    yield "\nGroups, chosen as in loop=jit. Add one to --help to see its keys.\n"
    for group, chosen in sorted(choices.items()):
        names = {file.stem for folder in folders for file in folder.glob(f"{group}/*.yaml")}
        yield _entry(f"{group}={chosen or 'null'}", " ".join(sorted(names)))

    # Later files win. A key that several choices of a group share needs a comment in only one.
    patterns = [f"{group}/*" for group in choices] + ["run", "training", config_name]
    patterns += [f"{group}/{name}" for group, name in choices.items() if name]
    comments: dict[str, str] = {}
    for pattern, folder in itertools.product(patterns, reversed(folders)):
        for file in sorted(folder.glob(f"{pattern}.yaml")):
            comments.update(_comments(file, group=pattern.rpartition("/")[0]))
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

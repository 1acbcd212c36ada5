"""`resume=DIR`: the stored config, and what the command line may change in it."""

import copy
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from hotloop.files import expanded
from hotloop.inputs import InputError
from hotloop.launch.composing import Configs
from hotloop.launch.config import RunConfig
from hotloop.launch.gate import admitted
from hotloop.launch.resumable import ResumableConfig
from hotloop.run.changes import MayChange
from hotloop.run.folder import CONFIG_FILE, RESULT_FILE, flattened
from hotloop.run.migrations import keep_stored_split
from hotloop.run.results import read_result
from hotloop.run.stored import Origin, StoredRun, open_run

# These describe one launch, so they are never taken from the stored run.
OF_THE_LAUNCH = "resume", "cluster", "devices", "trace"
# None of these changes what a step computes.
FREE = (
    *OF_THE_LAUNCH,
    *("every", "logger", "checkpoint", "compilation_cache", "utilization", "sweep.method"),
)

log = logging.getLogger(__name__)


def may_change_in(schema: type[RunConfig]) -> MayChange:
    if not issubclass(schema, ResumableConfig):
        return MayChange(others=FREE)
    return MayChange(schema.stopping_rules, schema.data_keys, (*FREE, *schema.may_change))


def stored_folder(resume: str) -> Path:
    folder = expanded(resume).absolute()
    if not (folder / CONFIG_FILE).is_file():
        problem = f"has no {CONFIG_FILE}" if folder.is_dir() else "is not a folder"
        above = [place for place in folder.parents[:3] if (place / CONFIG_FILE).is_file()]
        hint = f"; did you mean {above[0]}?" if above else ""
        raise InputError(f"resume={resume}: there is no run to continue, as that {problem}{hint}")
    return folder


def continued_config(
    schema: type[RunConfig],
    configs: Configs,
    folder: Path,
    composed: dict[str, Any],
    named: Sequence[str],
    *,
    take_all: bool,
) -> dict[str, Any]:
    """The stored config, with the composed values of the keys that are `named`, or of all."""
    run = open_run(folder).for_keys(composed)
    _require_same_recipe(run, schema, configs.recipe, composed)
    # A key that is newer than the run keeps its default.
    stored = composed | run.config

    config = copy.deepcopy(stored)
    # A name that is no key, such as `experiment`, may have set anything.
    take_all = take_all or any(name.split(".")[0] not in composed for name in named)
    typed = [*(composed if take_all else named), *OF_THE_LAUNCH]
    if "links" in (composed.get("sweep") or {}):
        typed.append("sweep.links")
    for name in typed:
        _carry_over(name.split("."), composed, config)
    keep_stored_split(stored, config, named)

    may_change_in(schema).check(_with_unswept_keys(stored, config), config, folder)
    return admitted(config, run, composed, typed, schema, configs)


def _require_same_recipe(
    run: StoredRun, schema: type[RunConfig], file: Path, composed: Mapping[str, Any]
) -> None:
    folder, then, now = run.folder, run.recipe, Origin.of(file)
    foreign = [key for key in run.config if key not in {*composed, *schema.model_fields}]
    # The name alone does not tell, as a copy of a recipe may have been renamed.
    if foreign or composed.keys() - run.config.keys():
        ended = (folder / RESULT_FILE).exists()
        name = then.name if then else read_result(folder).recipe if ended else now.name
        if name != now.name:
            raise InputError(f"{folder} holds a run of another recipe, {name}")
    if foreign:
        raise InputError(f"{folder} holds a run of another recipe, with the key {foreign[0]}")
    if then and then.digest != now.digest:
        if now.shipped and not then.shipped:
            raise InputError(
                f"{folder} holds a run of another recipe, a {then.name}.py of your own: resume it "
                "with that"
            )
        log.warning("%s is not as it was when it made the run in %s.", file, folder)


def _with_unswept_keys(stored: dict[str, Any], config: Mapping[str, Any]) -> dict[str, Any]:
    """A key that the stored sweep lacks is no newer than the run: it was not swept."""
    if not isinstance(config.get("sweep"), dict):
        return stored
    asked = {key: None for key in flattened(config["sweep"]) if key not in ("grid", "method")}
    return stored | {"sweep": asked | flattened(stored["sweep"] or {})}


def _carry_over(path: list[str], source: Mapping[str, Any], target: dict[str, Any]) -> None:
    key, *rest = path
    if key not in source:
        target.pop(key, None)
    elif rest and isinstance(source[key], dict) and isinstance(target.get(key), dict):
        _carry_over(rest, source[key], target[key])
    else:
        target[key] = copy.deepcopy(source[key])

"""`resume=DIR`: the stored config, and what the command line may change in it."""

import copy
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from hydra.utils import get_object

from hotloop.files import expanded
from hotloop.inputs import InputError
from hotloop.launch import migrations
from hotloop.launch.config import RunConfig
from hotloop.launch.resumable import ResumableConfig
from hotloop.run.changes import MayChange
from hotloop.run.folder import CONFIG_FILE, RESULT_FILE, flattened, read_config
from hotloop.run.results import read_result

# These describe one launch, so they are never taken from the stored run.
OF_THE_LAUNCH = "resume", "cluster", "devices", "trace"
# None of these changes what a step computes.
FREE = (
    *OF_THE_LAUNCH,
    *("every", "logger", "checkpoint", "compilation_cache", "utilization", "sweep.method"),
    "start_from",  # a stored run's name for `init`
)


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
    recipe: str,
    folder: Path,
    composed: dict[str, Any],
    named: Collection[str],
    may_change: MayChange,
    *,
    take_all: bool,
) -> dict[str, Any]:
    """The stored config, with the composed values of the keys that are `named`, or of all."""
    stored = read_config(folder)
    migrations.migrate(stored)
    # A recipe's own YAML files may be older than this key.
    composed = {"init": None} | composed if "init" in stored else composed
    # The name alone does not tell, as a copy of a recipe may have been renamed.
    if stored.keys() != composed.keys() and (other := _recipe_of(folder)) not in (None, recipe):
        raise InputError(f"{folder} holds a run of another recipe, {other}")
    if foreign := [key for key in stored if key not in composed]:
        raise InputError(f"{folder} holds a run of another recipe, with the key {foreign[0]}")
    # A key that is newer than the run keeps its default.
    stored = composed | migrations.earlier_defaults(stored, composed) | stored

    config = copy.deepcopy(stored)
    # A name that is no key, such as `experiment`, may have set anything.
    take_all = take_all or any(name.split(".")[0] not in composed for name in named)
    for name in (*(composed if take_all else named), *OF_THE_LAUNCH):
        _carry_over(name.split("."), composed, config)
    migrations.keep_stored(stored, config, named)

    may_change.check(_with_unswept_keys(stored, config), config, folder)
    _require_trusted(flattened(config), flattened(composed), folder)
    return config


def _with_unswept_keys(stored: dict[str, Any], config: Mapping[str, Any]) -> dict[str, Any]:
    """A key that the stored sweep lacks is no newer than the run: it was not swept."""
    if not isinstance(config.get("sweep"), dict):
        return stored
    asked = {key: None for key in flattened(config["sweep"]) if key not in ("grid", "method")}
    return stored | {"sweep": asked | flattened(stored["sweep"] or {})}


def _recipe_of(folder: Path) -> str | None:
    return read_result(folder).recipe if (folder / RESULT_FILE).exists() else None


def _carry_over(path: list[str], source: Mapping[str, Any], target: dict[str, Any]) -> None:
    key, *rest = path
    if key not in source:
        target.pop(key, None)
    elif rest and isinstance(source[key], dict) and isinstance(target.get(key), dict):
        _carry_over(rest, source[key], target[key])
    else:
        target[key] = copy.deepcopy(source[key])


def _require_trusted(config: Mapping[str, Any], composed: Mapping[str, Any], folder: Path) -> None:
    """A `_target_` gets called, so a folder from elsewhere must not choose it freely."""
    for key, target in config.items():
        if key.endswith("._target_") and target != composed.get(key) and not _is_ours(target):
            group = key.removesuffix("._target_")
            raise InputError(
                f"the run in {folder} calls {target}. If that is yours, repeat the {group}= or "
                f"{key}= that it was started with."
            )


def _is_ours(target: Any) -> bool:
    """Defined in one of these packages, and not merely imported there."""
    packages = "hotloop.vision.", "hotloop.run."
    try:
        return str(target).startswith(packages) and get_object(target).__module__.startswith(
            packages
        )
    except (ImportError, AttributeError, ValueError):
        return False

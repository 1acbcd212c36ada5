"""`init=RUN`: the model's keys come from the run whose weights a new one begins with."""

import copy
import logging
from collections.abc import Collection, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from hotloop.files import expanded
from hotloop.inputs import InputError
from hotloop.launch.composing import Configs
from hotloop.launch.gate import TARGET, admitted
from hotloop.launch.resumable import ResumableConfig, TrainingConfig, declared_model_keys
from hotloop.run.changes import is_among
from hotloop.run.folder import CONFIG_FILE, flattened
from hotloop.run.stored import Origin, StoredRun, open_run, run_folder_of

_OF_THE_LAUNCH = "hydra", "search", "launcher"

log = logging.getLogger(__name__)


def with_stored_model(
    values: dict[str, Any], typed: Collection[str], schema: type[ResumableConfig], configs: Configs
) -> dict[str, Any]:
    """`typed` are the keys and groups that the command line sets."""
    if (run := _donor(source := expanded(values["init"]), schema)) is None:
        return values
    run = run.for_keys(values)
    if run.recipe and not run.recipe.shipped and Origin.of(configs.recipe).shipped:
        log.warning("%s was trained by a recipe of your own, whose model may differ.", source)

    keys = declared_model_keys(schema)
    if keys is None:
        keys = ["model"]
        _require_nothing_in_doubt(run, values, typed, schema)
    config = copy.deepcopy(values)
    for key in (key for key in keys if key in values and key in run.config):
        ours, stored = values[key], run.config[key]
        if isinstance(ours, dict) and isinstance(stored, dict):
            config[key] = _group(key, ours, stored, typed, schema, configs, source)
        elif key in typed and key in schema.tunable_keys:
            config[key] = ours
        elif key in typed and ours != stored:
            raise _conflict(key, ours, stored, source)
        else:
            config[key] = stored
    _require_not_swept(config, keys, schema, source)

    before = flattened(values)
    if taken := [_spelled(k, x) for k, x in flattened(config).items() if before.get(k) != x]:
        log.info("From %s: %s", source, " ".join(taken))
    # All else is the command line's.
    others = [key for key in config if key not in keys]
    return admitted(config, run, values, [*typed, *others], schema, configs)


def _donor(source: Path, schema: type[ResumableConfig]) -> StoredRun | None:
    if ((folder := run_folder_of(source)) / CONFIG_FILE).is_file():
        return open_run(folder)
    if not source.exists():
        return None  # restoring will say so
    if (config := schema.config_of_saved(source)) is not None:
        return StoredRun(folder, config, None, is_own=False)
    if source.is_file():
        log.warning("%s comes without its run's config: repeat its model's keys.", source)
    return None


def _group(
    name: str,
    ours: dict[str, Any],
    stored: dict[str, Any],
    typed: Collection[str],
    schema: type[ResumableConfig],
    configs: Configs,
    source: Path,
) -> dict[str, Any]:
    own = {key: value for key, value in ours.items() if f"{name}.{key}" in typed}
    for key, value in own.items():
        if stored.get(key, value) != value and f"{name}.{key}" not in schema.tunable_keys:
            raise _conflict(f"{name}.{key}", value, stored[key], source)

    if not configs.has_group(name) and TARGET in ours and TARGET not in own:
        # The recipe's file names the class, as in a thin copy, and that code is what is wanted.
        shared = {key: x for key, x in stored.items() if key in ours and key != TARGET}
        return ours | shared | own
    # A name that is no key, such as `experiment`, may have chosen the group too.
    others = {key.partition(".")[0] for key in typed} - {*schema.model_fields, *_OF_THE_LAUNCH}
    chosen = name in typed or others
    likeness = partial(_likeness, stored)
    nearest = max(configs.choices_of(name).values(), key=likeness, default=ours)
    if chosen and likeness(nearest) > likeness(ours | {k: stored[k] for k in own if k in stored}):
        shown = " ".join(_spelled(f"{name}.{key}", value) for key, value in stored.items())
        raise InputError(
            f"init={source}: its weights do not fit this model. Choose the {name}= that it had, or "
            f"none. It had {shown}"
        )
    same_class = ours.get(TARGET) == stored.get(TARGET)
    return (ours if same_class else {}) | stored | own


def _likeness(stored: Mapping[str, Any], choice: Mapping[str, Any]) -> tuple[bool, int]:
    """How near a group's choice is to the stored one, whose run may have changed some keys."""
    same = [key for key, value in choice.items() if stored.get(key) == value]
    return TARGET in same, len(same)


def _require_nothing_in_doubt(
    run: StoredRun, values: dict[str, Any], typed: Collection[str], schema: type[ResumableConfig]
) -> None:
    """Any key of a recipe that declares none may be the model's."""
    declared = *schema.swept, *schema.stopping_rules, *schema.data_keys, *schema.may_change
    swept = [key.removeprefix("sweep.") for key in typed]
    settled = *TrainingConfig.model_fields, *declared, *schema.tunable_keys, *swept, "model"
    ours = flattened(values)
    for key, stored in flattened(run.config).items():
        if ours.get(key, stored) != stored and not is_among(key, settled):
            raise InputError(
                f"init={run.folder} had {_spelled(key, stored)}, and this run would have "
                f"{_spelled(key, ours[key])}. Give the one that you mean, or list the model's keys "
                "in the recipe's Config, as in model_keys = ('layers', 'width')."
            )


def _require_not_swept(
    config: dict[str, Any], keys: Collection[str], schema: type[ResumableConfig], source: Path
) -> None:
    settings = flattened(config)
    for key, axis in flattened(config.get("sweep") or {}).items():
        fixed = is_among(key, keys) and key not in schema.tunable_keys
        if fixed and axis not in (None, [settings.get(key)]):
            raise _conflict(f"sweep.{key}", axis, settings.get(key), source)


def _conflict(key: str, ours: Any, stored: Any, source: Path) -> InputError:
    return InputError(
        f"init={source}: its weights do not fit this model, as {_spelled(key, ours)} conflicts "
        f"with its {_spelled(key.removeprefix('sweep.'), stored)}. Leave that key out."
    )


def _spelled(key: str, value: Any) -> str:
    return f"{key}={'null' if value is None else value}".replace(" ", "")

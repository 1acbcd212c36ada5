"""What a command line implies, beyond the keys that it sets."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hotloop.inputs import InputError
from hotloop.launch.command_line.arguments import key_of
from hotloop.launch.composing import Configs
from hotloop.launch.config import RunConfig
from hotloop.launch.factories import annotations_of, imported
from hotloop.launch.inheriting import with_stored_model
from hotloop.launch.resumable import ResumableConfig, has_our_init

_LOWER_IS_BETTER = "valid_loss", "valid_nll", "iterations"


def completed(
    schema: type[RunConfig], values: dict[str, Any], overrides: Sequence[str]
) -> dict[str, Any]:
    """These go into the run's config.yaml, so a resume does not need the line."""
    named = set(map(key_of, overrides))
    _require_right_direction(values.get("objective"), schema)
    values = {
        key: _for_its_target(value, key, named) if f"{key}._target_" in named else value
        for key, value in values.items()
    }
    return schema.implied(values, named)


def with_init(
    schema: type[RunConfig],
    values: dict[str, Any],
    overrides: Sequence[str],
    configs: Configs,
    resumed: Path | None = None,
) -> dict[str, Any]:
    """With the keys that come with the weights of `init`. A `resumed` run has its own copy."""
    source = values.get("init")
    if not (issubclass(schema, ResumableConfig) and has_our_init(schema)):
        return values
    if not (source and isinstance(source, str)):
        return values
    values = values | {"init": str(resumed or source)}
    values = with_stored_model(values, list(map(key_of, overrides)), schema, configs)
    return schema.inherited(values) | {"init": source}


def _require_right_direction(objective: Any, schema: type[RunConfig]) -> None:
    """Of the results that our recipes rank by."""
    default = schema.model_fields["objective"].default
    if default in _LOWER_IS_BETTER and objective == f"-{default}":
        raise InputError(
            f"objective={objective} would rank the worst run first, as a lower {default} is "
            "better. Leave out the minus."
        )


def _for_its_target(group: dict[str, Any], name: str, named: set[str]) -> dict[str, Any]:
    """A target that lacks one of the group's keys is of another kind, so it gets none of them."""
    try:
        taken = dict(annotations_of(imported(group["_target_"])))
    except (ImportError, ValueError, TypeError):
        return group  # the schema will say what is wrong
    typed = {key.split(".")[1] for key in named if key.startswith(f"{name}.")}
    if group.keys() - typed <= taken.keys():
        return group
    return {key: value for key, value in group.items() if key in typed}

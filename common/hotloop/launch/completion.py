"""What a command line implies, beyond the keys that it sets."""

from collections.abc import Sequence
from typing import Any

from hotloop.launch.arguments import key_of
from hotloop.launch.config import RunConfig
from hotloop.launch.factories import annotations_of, imported
from hotloop.launch.resumable import ResumableConfig, has_our_init


def completed(
    schema: type[RunConfig], values: dict[str, Any], overrides: Sequence[str]
) -> dict[str, Any]:
    """These go into the run's config.yaml, so a resume needs neither the line nor the other run."""
    named = set(map(key_of, overrides))
    values = {
        key: _for_its_target(value, key, named) if f"{key}._target_" in named else value
        for key, value in values.items()
    }
    has_init = issubclass(schema, ResumableConfig) and has_our_init(schema)
    if has_init and values.get("init") and isinstance(values["init"], str):
        values = schema.inherited(values)
    return values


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

"""The gate between a stored config and a recipe. A stored folder may come from anyone.

So it chooses no code but a group's own choices. Unless this user wrote it, it also has no say in
where results go, or in what is fetched.
"""

import copy
import logging
import shlex
from collections.abc import Callable, Collection, Mapping
from typing import Any

from hotloop.inputs import InputError
from hotloop.launch.composing import Configs
from hotloop.launch.config import RunConfig
from hotloop.run.changes import is_among
from hotloop.run.stored import StoredRun

TARGET = "_target_"
_LOCAL_LOGGERS = (
    {TARGET: "hotloop.run.loggers.Console"},
    {TARGET: "hotloop.run.loggers.Logger"},
)

log = logging.getLogger(__name__)


def admitted(
    config: Mapping[str, Any],
    run: StoredRun,
    composed: Mapping[str, Any],
    typed: Collection[str],
    schema: type[RunConfig],
    configs: Configs,
) -> dict[str, Any]:
    """`config`, which has values of `run`, made safe to parse.

    Args:
        composed: what the command line and the recipe's files give.
        typed: the keys and groups that the command line sets.
    """
    require_known_targets(config, run, composed, configs)
    config = copy.deepcopy(dict(config))
    if run.is_own:
        return config
    if config.get("logger") not in (composed["logger"], *_LOCAL_LOGGERS):
        message = (
            "Nothing shows that you chose the logger in %s, so it is not used. To use one, name it "
            "and its keys, as in logger=wandb logger.project=NAME."
        )
        log.warning(message, run.folder)
        config["logger"] = composed["logger"]

    def offline(key: str, value: Any) -> Any:
        is_typed = is_among(key, typed) or f"sweep.{key}" in typed
        return value if is_typed else schema.offline(key, value)

    sweep = config.get("sweep")
    if isinstance(sweep, dict) and isinstance(sweep.get("links"), dict) and "sweep" not in typed:
        sweep["links"] = {
            member: {k: x for k, x in dict(links).items() if not is_among(k, ["logger"])}
            for member, links in sweep["links"].items()
        }
    return dict(_mapped(offline, config))


def require_known_targets(
    config: Mapping[str, Any], run: StoredRun, composed: Mapping[str, Any], configs: Configs
) -> None:
    asked = _targets(composed)
    for group, target in _targets(config):
        choices = (choice.get(TARGET) for choice in configs.choices_of(group).values())
        if (group, target) not in asked and target not in choices:
            override = shlex.quote(f"{group}.{TARGET}={target}")
            raise InputError(
                f"the run in {run.folder} calls {target}. If that is yours, repeat the {group}= or "
                f"the {override} that it was started with."
            )


def _targets(config: Mapping[str, Any]) -> list[tuple[str, Any]]:
    """Each, with the group that it is for."""
    found: list[tuple[str, Any]] = []

    def note(key: str, value: Any) -> None:
        group, _, name = key.rpartition(".")
        if name == TARGET:
            found.append((group, value))

    _mapped(note, config)
    return found


def _mapped(function: Callable[[str, Any], Any], value: Any, *path: str) -> Any:
    """`function(key, value)` for each plain value. A sweep's is under the key that it sets."""
    if isinstance(value, Mapping):
        return {k: _mapped(function, x, *path, *str(k).split(".")) for k, x in value.items()}
    if isinstance(value, list | tuple):
        return [_mapped(function, item, *path) for item in value]
    own = path[3:] if path[:2] == ("sweep", "links") else path[1:] if path[0] == "sweep" else path
    return function(".".join(own), value)

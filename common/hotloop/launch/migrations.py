"""Stored configs: renamed keys, and new arguments whose defaults would change a run's data."""

from collections.abc import Collection, Iterator
from typing import Any

# The first of each marks a config as new. Then come its default, and what a run without it had.
_SPLIT = {"split": ("content", "count")}
_GAINED: dict[str, dict[str, tuple[Any, Any]]] = {
    "hotloop.vision.data.load_idx": _SPLIT,
    "hotloop.vision.data.load_tfds": _SPLIT,
    "hotloop.vision.data.load_folder": {
        **_SPLIT,
        "splits": ("auto", "by_word"),
        "labels": ("auto", "folders"),
        "range": (None, [0, 65535]),
    },
}
# What a flow's run had, if it is older than these keys.
_EARLIER_FLOWS = {"bounds": "probit", "grow": False, "temperature": 1}


def mark_as_new(config: dict[str, Any]) -> None:
    """A user's own YAML file may be older than the argument."""
    for _, group, gained in _groups(config):
        key, (default, _) = next(iter(gained.items()))
        group.setdefault(key, default)


def migrate(stored: dict[str, Any]) -> None:
    if "start_from" in stored:
        stored.setdefault("init", stored.pop("start_from"))
    for _, group, gained in _groups(stored):
        if next(iter(gained)) not in group:
            group |= {key: earlier for key, (_, earlier) in gained.items()}


def earlier_defaults(stored: dict[str, Any], composed: dict[str, Any]) -> dict[str, Any]:
    """For keys that are newer than the run, where today's default would change it."""
    is_early_flow = "test_chains" in stored and "bounds" not in stored
    return {key: x for key, x in _EARLIER_FLOWS.items() if is_early_flow and key in composed}


def keep_stored(stored: dict[str, Any], config: dict[str, Any], named: Collection[str]) -> None:
    """Naming the group on a resume, as in `data=folder`, does not bring in today's defaults."""
    for name, group, gained in _groups(config):
        for key, (default, _) in gained.items():
            asked = f"{name}.{key}" in named or group.get(key, default) != default
            if not asked and isinstance(stored.get(name), dict) and key in stored[name]:
                group[key] = stored[name][key]


def _groups(config: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any], dict[str, Any]]]:
    for name, group in config.items():
        if isinstance(group, dict) and (gained := _GAINED.get(str(group.get("_target_")))):
            yield name, group, gained

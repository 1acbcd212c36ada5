"""What an earlier format of a stored run lacks, or has under another name.

config.yaml, format 1: it has no number, may call `init` `start_from`, may lack the keys below, and
has a sweep's links as interpolations.
about.json, formats 1 and 2: its config is of format 1, it lists no weights, and a leak is only
among its warnings.
"""

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any

# By a data group's target, what a run had for a key that it lacks.
_EARLIER_DATA: dict[str, dict[str, Any]] = {
    "hotloop.vision.data.load_idx": {"split": "count", "upright": False},
    "hotloop.vision.data.load_tfds": {"split": "count", "upright": False},
    "hotloop.vision.data.load_folder": {
        "split": "count",
        "splits": "by_word",
        "labels": "folders",
        "range": [0, 65535],
        "split_column": "by_name",
    },
}
_TODAYS_DATA = {
    "split": "picture",
    "splits": "auto",
    "labels": "auto",
    "range": None,
    "split_column": "auto",
    "upright": True,
}
# What a flow's run had, if it lacks the key `bounds`.
_EARLIER_FLOW = {"bounds": "probit", "grow": False, "temperature": 1}
# What a language model's run had, if it lacks the key `positions`.
_EARLIER_LANGUAGE_MODEL = {
    **{"valid_input": None, "field": None, "valid_bytes": 2**16, "split": "unchecked"},
    **{"tokenizer": "bytes", "vocabulary": None, "pretrained": None},
    **{"positions": "learned", "perceptron": "relu", "tied": True, "norm_epsilon": 1e-6},
    **{"kv_heads": None, "hidden": None, "rope_base": 10_000.0, "precision": "float32"},
    **{"warmup": 0.05, "cooldown": None, "clip": None, "ngrams": 1, "slide": 1},
    "optimizer": {"_target_": "optax.adamw", "b1": 0.9, "b2": 0.99},
}
# The fields of a state that were its weights, and the end of the warning of a leak.
_WEIGHT_FIELDS = "params", "frozen", "batch_stats", "smoothed", "model"
_LEAK = "this run's scores are too good."


def current_config(stored: Mapping[str, Any]) -> dict[str, Any]:
    """From format 1. `with_linked_values` does the rest for a sweep's own config."""
    config = copy.deepcopy(dict(stored))
    if "start_from" in config:
        config.setdefault("init", config.pop("start_from"))
    for group in config.values():
        if isinstance(group, dict):
            group |= _EARLIER_DATA.get(str(group.get("_target_")), {}) | group
    if "test_chains" in config and "bounds" not in config:
        config = _EARLIER_FLOW | config
    return config


def earlier_values(config: Mapping[str, Any]) -> dict[str, Any]:
    """A copy of the recipe may lack these keys as its runs do, so they are no part of a config."""
    is_earlier = {"context", "prompt"} <= config.keys() and "positions" not in config
    return copy.deepcopy(_EARLIER_LANGUAGE_MODEL) if is_earlier else {}


def with_linked_values(
    config: dict[str, Any], members: Callable[[], Mapping[str, Mapping[str, Any]]]
) -> dict[str, Any]:
    """Format 1 had the links' interpolations. The members' flat configs have what those gave."""
    sweep = config.get("sweep")
    if not (isinstance(sweep, dict) and isinstance(texts := sweep.get("links"), dict)):
        return config
    links = {
        number: {key: member[key] for key in texts if key in member}
        for number, member in members().items()
    }
    return config | {"sweep": sweep | {"links": links}}


def current_about(record: dict[str, Any], names: Sequence[str]) -> dict[str, Any]:
    """`names` are those of the checkpoint's arrays."""
    if record["format"] >= 3:
        return record
    return record | {
        "config": current_config(record["config"]),
        "weights": [
            name for name in names if name.partition(".")[2].split(".")[0] in _WEIGHT_FIELDS
        ],
        "leaked": any(_LEAK in warning for warning in record.get("warnings", ())),
    }


def keep_stored_split(
    stored: Mapping[str, Any], config: dict[str, Any], typed: Sequence[str]
) -> None:
    """Naming the group on a resume, as in `data=folder`, does not bring in today's defaults."""
    for name, group in config.items():
        if not (isinstance(group, dict) and isinstance(stored.get(name), dict)):
            continue
        for key in _EARLIER_DATA.get(str(group.get("_target_")), {}):
            default = _TODAYS_DATA[key]
            asked = f"{name}.{key}" in typed or group.get(key, default) != default
            if not asked and key in stored[name]:
                group[key] = stored[name][key]

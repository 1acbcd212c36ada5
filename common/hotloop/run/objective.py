"""The one number by which runs are compared: a score, of which lower is better.

An objective is the name of a metric or a result. `-reward` is minus the reward, so it maximizes.
"""

import math
from collections.abc import Mapping
from typing import Any


def objective_of(name: str | None, values: Mapping[str, Any]) -> float | None:
    """None if `values` lack it, and infinite if it is no number."""
    if name is None or metric_of(name) not in values:
        return None
    value = values[metric_of(name)]
    if value is None or not math.isfinite(value):
        return math.inf
    if is_maximized(name):
        return -float(value)
    return 1 - float(value) if _is_accuracy(name) else float(value)


def objective_label(name: str) -> str:
    """The score as a formula."""
    return f"1 - {name}" if _is_accuracy(name) and not is_maximized(name) else name


def metric_of(name: str) -> str:
    return name.removeprefix("-")


def is_maximized(name: str) -> bool:
    return name.startswith("-")


def as_shown(name: str, score: float) -> float:
    """People read the reward itself, and not minus it."""
    return -score if is_maximized(name) else score


def with_direction(label: str) -> str:
    return f"{metric_of(label)} ({'higher' if is_maximized(label) else 'lower'} is better)"


def _is_accuracy(name: str) -> bool:
    return name.endswith("accuracy")

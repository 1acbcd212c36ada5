"""The one number by which runs are compared. Lower is better."""

import math
from collections.abc import Mapping
from typing import Any


def objective_of(name: str | None, values: Mapping[str, Any]) -> float | None:
    """None if `values` lack it, and infinite if it is no number."""
    if name is None or name not in values:
        return None
    if values[name] is None or not math.isfinite(values[name]):
        return math.inf
    return 1 - float(values[name]) if _is_accuracy(name) else float(values[name])


def objective_label(name: str) -> str:
    return f"1 - {name}" if _is_accuracy(name) else name


def _is_accuracy(name: str) -> bool:
    return name.endswith("accuracy")

"""Measuring what code costs, and finding out why."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hotloop.measure.diagnosis.diagnose import Diagnosis, diagnose
    from hotloop.measure.timing import Times, race
    from hotloop.measure.watching.activity import Activity
    from hotloop.measure.watching.watcher import watch

__all__ = ["Activity", "Diagnosis", "Times", "diagnose", "race", "watch"]
_HOMES = {
    "Activity": "watching.activity",
    "watch": "watching.watcher",
    "Diagnosis": "diagnosis.diagnose",
    "diagnose": "diagnosis.diagnose",
    "Times": "timing",
    "race": "timing",
}


def __getattr__(name: str) -> Any:
    """They load on first use, as every run imports this package and needs none of them."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)

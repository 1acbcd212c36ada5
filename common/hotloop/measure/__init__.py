"""Measuring what code costs, and finding out why."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hotloop.measure.diagnosis.diagnose import Diagnosis, diagnose
    from hotloop.measure.timing import Times, race
    from hotloop.measure.watching.activity import Activity, watch

__all__ = ["Activity", "Diagnosis", "Times", "diagnose", "race", "watch"]


def __getattr__(name: str) -> Any:
    """They load on first use, as every run imports this package and needs none of them."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    homes = {"Activity": "watching", "watch": "watching", "Times": "timing", "race": "timing"}
    return getattr(importlib.import_module(f"{__name__}.{homes.get(name, 'diagnosis')}"), name)

"""A run, made of plain arguments: its folder, loggers and checkpoints. Nothing here needs Hydra."""

import importlib
from typing import TYPE_CHECKING, Any

from hotloop.inputs import InputError
from hotloop.loop.members import Start
from hotloop.run.changes import MayChange
from hotloop.run.recorder import Recorder
from hotloop.run.restoring import restore
from hotloop.run.results import RunFailed
from hotloop.run.task import Task

if TYPE_CHECKING:
    from hotloop.released import (
        Factory,
        Rates,
        Run,
        RunConfig,
        Runs,
        TrainingConfig,
        TrainingRun,
        recipe,
    )

__all__ = [
    "Factory",
    "InputError",
    "MayChange",
    "Rates",
    "Recorder",
    "Run",
    "RunConfig",
    "RunFailed",
    "Runs",
    "Start",
    "Task",
    "TrainingConfig",
    "TrainingRun",
    "recipe",
    "restore",
]


def __getattr__(name: str) -> Any:
    """The names for recipes without a `build`. They need Hydra, so they load on first use."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module("hotloop.released"), name)

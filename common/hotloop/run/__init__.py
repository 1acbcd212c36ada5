"""A run, made of plain arguments: its folder, loggers and checkpoints. Nothing here needs Hydra."""

from hotloop.inputs import InputError
from hotloop.loop import Start
from hotloop.run.changes import MayChange
from hotloop.run.checkpointing.restoring import restore
from hotloop.run.model_file import save_model
from hotloop.run.recorder import Recorder
from hotloop.run.results import RunFailed
from hotloop.run.task import Task

__all__ = [
    "InputError",
    "MayChange",
    "Recorder",
    "RunFailed",
    "Start",
    "Task",
    "restore",
    "save_model",
]

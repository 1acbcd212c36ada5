"""What surrounds a run: its command line, config, output folder, loggers and checkpoints."""

from hotloop.inputs import InputError
from hotloop.run.config import Factory, RunConfig
from hotloop.run.job import RunFailed
from hotloop.run.launch import recipe
from hotloop.run.output import Run
from hotloop.run.runs import Runs
from hotloop.run.settings import Rates, TrainingConfig
from hotloop.run.together import Start
from hotloop.run.training_run import TrainingRun

__all__ = [
    "Factory",
    "InputError",
    "Rates",
    "Run",
    "RunConfig",
    "RunFailed",
    "Runs",
    "Start",
    "TrainingConfig",
    "TrainingRun",
    "recipe",
]

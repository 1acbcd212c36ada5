"""What surrounds a run: its command line, config, output folder and loggers."""

from hotloop.run.config import Factory, RunConfig
from hotloop.run.launch import recipe
from hotloop.run.output import Run

__all__ = ["Factory", "Run", "RunConfig", "recipe"]

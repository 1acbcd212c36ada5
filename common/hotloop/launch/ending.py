"""How a run's end becomes its process's."""

import logging
import signal
import sys
from pathlib import Path

from hotloop.loop import Status
from hotloop.run import Recorder, RunFailed

log = logging.getLogger(__name__)


def exit_on_failure(run: Recorder) -> None:
    if run.failure:
        raise RunFailed(f"error: {run.failure}")
    if run.signals or (run.has_ended and run.last.status is Status.INTERRUPTED):
        sys.exit(128 + (run.signals[0] if run.signals else signal.SIGTERM))


def say_finished(folder: Path, run: Recorder) -> None:
    """Of a stored run, or of a sweep that `run` is in."""
    if run.writes and not run.failure:
        advice = "To extend it, raise steps, or change the rule that ended it."
        log.info("The run in %s is finished. %s", folder, advice)

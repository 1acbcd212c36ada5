import io
import itertools
import logging
import runpy
import signal
import sys

import absl.logging
import pytest

from hotloop.run.device import set_compilation_cache
from support import RECIPE


@pytest.fixture(autouse=True)
def interruptible_children():
    """Tests started in the background ignore SIGINT, and their children would inherit that."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


@pytest.fixture
def command(tmp_path, monkeypatch):
    """Run a recipe's command line in this process, and return the folder that it wrote."""
    numbers = itertools.count()
    monkeypatch.chdir(tmp_path)
    # Hydra closes all logging handlers, and absl's would close pytest's captured stream with it.
    monkeypatch.setattr(logging.root, "handlers", [])
    monkeypatch.setattr(logging, "raiseExceptions", True)
    monkeypatch.setattr(absl.logging.get_absl_handler().python_handler, "stream", io.StringIO())

    def run(*overrides, folder=None, recipe=RECIPE):
        folder = folder or tmp_path / f"run{next(numbers)}"
        monkeypatch.setattr(sys, "argv", [str(recipe), f"hydra.run.dir={folder}", *overrides])
        runpy.run_path(str(recipe), run_name="__main__")
        return folder

    yield run
    set_compilation_cache(False)

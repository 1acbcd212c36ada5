import itertools
import logging
import runpy
import sys

import pytest

from hotloop.run.device import set_compilation_cache
from support import RECIPE


@pytest.fixture
def command(tmp_path, monkeypatch):
    """Run the recipe's command line in this process, and return the folder that it wrote."""
    numbers = itertools.count()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(logging.root, "handlers", [])  # Hydra replaces them

    def run(*overrides, folder=None):
        folder = folder or tmp_path / f"run{next(numbers)}"
        monkeypatch.setattr(sys, "argv", [str(RECIPE), f"hydra.run.dir={folder}", *overrides])
        runpy.run_path(str(RECIPE), run_name="__main__")
        return folder

    yield run
    set_compilation_cache(False)

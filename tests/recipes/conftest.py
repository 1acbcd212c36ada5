import hashlib
import io
import itertools
import logging
import runpy
import shutil
import signal
import sys
from contextlib import ExitStack

import absl.logging
import filelock
import pytest
import wandb

from forking import patches_against_drawing
from hotloop import cli
from hotloop.compilation import set_compilation_cache
from support import RECIPE
from wandb_server import serving


@pytest.fixture(autouse=True)
def interruptible_children():
    """Tests started in the background ignore SIGINT, and their children would inherit that."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


@pytest.fixture(autouse=True)
def plots_only_where_seen(request, monkeypatch):
    with ExitStack() as stack:
        if not request.node.get_closest_marker("plots"):
            monkeypatch.setenv("TESTS_DRAW_NOTHING", "1")
            more = "hotloop.flows.results.plots.plot_corner", "hotloop.mbar.report.plots.drawings"
            for patch in patches_against_drawing(*more):
                stack.enter_context(patch)
        yield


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


@pytest.fixture
def tool(tmp_path, monkeypatch, capsys):
    """Run `hotloop ARGUMENTS` in this process, and return what it printed."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["hotloop", *map(str, arguments)])
        cli.main()
        return capsys.readouterr().out

    yield run
    set_compilation_cache(False)


@pytest.fixture
def stored(command, shared_folder, tmp_path):
    """Like `command`, but a run is made once for all tests, and each gets a copy of its own."""
    numbers = itertools.count()

    def copy(*overrides, recipe=RECIPE):
        name = hashlib.sha256(repr((recipe, sorted(overrides))).encode()).hexdigest()[:16]
        original = shared_folder / f"stored-{name}"
        with filelock.FileLock(f"{original}.lock"):
            if not original.exists():
                command(*overrides, recipe=recipe).rename(original)
        return shutil.copytree(original, tmp_path / f"stored{next(numbers)}")

    return copy


@pytest.fixture
def server(monkeypatch):
    """W&B's, on loopback."""
    with serving() as server:
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        yield server
        wandb.teardown()  # it reads the environment once

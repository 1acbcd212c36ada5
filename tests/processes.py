"""Recipes as real processes."""

import os
import socket
import subprocess
import time
from contextlib import contextmanager

import psutil

from forking import Forked
from support import RECIPE

PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
PATIENCE_S = 300


@contextmanager
def started(folder, *overrides, recipe=RECIPE, env=None, **streams):
    arguments = [recipe, f"hydra.run.dir={folder}", *overrides]
    with Forked(arguments, os.environ | (env or {}), **streams) as process:
        try:
            yield process
        finally:
            process.kill()


def completed(folder, *overrides, status=0, **options):
    """Run to the end, and return what it printed on standard error."""
    with started(folder, *overrides, **options, **PIPES) as process:
        _, errors = process.communicate(timeout=PATIENCE_S)
    assert process.returncode == status, errors
    assert "Traceback" not in errors, errors
    return errors


def wait_for(condition, *processes):
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        assert all(process.poll() is None for process in processes), "it ended too soon"
        assert time.monotonic() < deadline
        time.sleep(0.002)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def has_ended(pid):
    """Soon. A container may have nothing that reaps an orphan, so a zombie counts."""

    def gone():
        try:
            return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    deadline = time.monotonic() + 30
    while not gone() and time.monotonic() < deadline:
        time.sleep(0.01)
    return gone()


def living_workers():
    """Those of `compare`, `plan` and `auto` that this process has started."""
    children = (c for c in psutil.Process().children() if c.status() != psutil.STATUS_ZOMBIE)
    return [child for child in children if "hotloop.launch.worker" in " ".join(child.cmdline())]

"""What logging costs the default image run: metrics.csv, the printed lines and a progress bar."""

import argparse
import os
import pty
import subprocess
import tempfile
import termios
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from functools import partial
from typing import Any, TextIO

import numpy as np

from harness import built
from hotloop.loop import on_device
from hotloop.measure import race
from hotloop.run import Recorder, Task


@contextmanager
def terminal() -> Iterator[TextIO]:
    """A pseudo-terminal, so that the bar is drawn, and another process that reads it."""
    screen, device = pty.openpty()
    termios.tcsetwinsize(device, (24, 160))
    quiet = subprocess.DEVNULL
    reader = subprocess.Popen(["cat"], stdin=screen, stdout=quiet, stderr=quiet)
    with reader, os.fdopen(device, "w", buffering=1) as file:
        yield file


def measure(cfg: Any, task: Task, rounds: int, folder: str) -> None:
    loop, (state, data, key) = task.loop, task.start(cfg)
    chunks = partial(loop.run, state, on_device(data), key, steps=cfg.steps, every=cfg.every)
    run_s = {"silent": list[float](), "logged": list[float]()}

    def silent() -> None:
        *_, last = chunks()
        run_s["silent"].append(last.timing.run_s)

    def logged() -> None:
        run = Recorder(tempfile.mkdtemp(dir=folder), cfg.steps, keep=0)
        with run, redirect_stdout(screen), redirect_stderr(screen), run.watching(loop):
            for chunk in chunks():
                run.log(chunk)
        run_s["logged"].append(chunk.timing.run_s)

    with terminal() as screen:
        race({"silent": silent, "logged": logged}, rounds)
    ratios = np.divide(run_s["logged"], run_s["silent"])[1:]
    low, ratio, high = np.percentile(ratios, [25, 50, 75])
    print(
        f"A logged run takes {ratio:.3f} of a silent one's time (quartiles {low:.3f} to "
        f"{high:.3f}, {rounds} rounds, a row every {cfg.every:,} steps)."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*", metavar="key=value")
    parser.add_argument("--rounds", type=int, choices=range(1, 1000), default=200, metavar="N")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        measure(*built("image_classif", *args.overrides), args.rounds, folder)


if __name__ == "__main__":
    main()

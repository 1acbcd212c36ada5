"""A `Contestant` in a process of its own, so that modes share no compilation and no memory peak."""

import multiprocessing
import os
import signal
import sys
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NoReturn

from hotloop.compare.contestant import Contestant
from hotloop.compare.workload import Workload, take_over
from hotloop.inputs import InputError
from hotloop.loop import LoopError, NonFiniteError
from hotloop.measure.timeline import Unavailable
from hotloop.run.device import set_compilation_cache


class WorkerFailed(Exception):
    """The process has ended. Its message is what it printed, if the user has not seen that."""


class Worker:
    """Starts at once. `folder` takes the recipe's run folder and, if `quiet`, its output."""

    def __init__(
        self, mode: str, recipe: Path, overrides: list[str], folder: Path, *, quiet: bool
    ) -> None:
        folder.mkdir()
        self._mode, self._log = mode, folder / "output" if quiet else None
        arguments = [*overrides, "logger=none", f"hydra.run.dir='{folder}'"]
        context = multiprocessing.get_context("spawn")
        self._pipe, far_end = context.Pipe()
        self._process = context.Process(
            target=_work, args=(far_end, mode, recipe, arguments, self._log)
        )
        self._process.start()
        far_end.close()

    def wait_until_loaded(self) -> None:
        self._reply()

    def call(self, method: str, *args: Any) -> Any:
        """Call a method of the contestant, and wait. `Unavailable` is returned, not raised."""
        self._pipe.send((method, args))
        return self._reply()

    def close(self) -> None:
        self._process.kill()
        self._process.join()
        self._pipe.close()

    def _reply(self) -> Any:
        try:
            return self._pipe.recv()
        except (EOFError, ConnectionError):
            self._process.join()
            message = self._log.read_text(errors="replace") if self._log else ""
            if (code := self._process.exitcode) and code < 0:
                name = signal.Signals(-code).name
                message += f"error: the {self._mode} process got {name}; is memory short?"
            raise WorkerFailed(message.strip()) from None


def _work(
    pipe: Connection, mode: str, recipe: Path, arguments: list[str], log: Path | None
) -> None:
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # or the first would take the whole GPU
    if log:
        os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT), 2)
    os.dup2(2, 1)  # standard output is for the table

    def serve(work: Workload) -> NoReturn:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent answers Ctrl-C, and ends us
        set_compilation_cache(False)
        try:
            _answer(pipe, Contestant(mode, work))
        except (LoopError, NonFiniteError) as error:
            print(f"error: {error}", file=sys.stderr, flush=True)
        os._exit(1)  # the recipe must not go on as though its loop had run

    try:
        take_over(recipe, arguments, serve)
    except InputError as error:
        sys.exit(f"error: {error}")


def _answer(pipe: Connection, contestant: Contestant) -> None:
    reply = None
    while True:
        try:
            pipe.send(reply)
            method, args = pipe.recv()
        except (EOFError, ConnectionError):
            return
        try:
            reply = getattr(contestant, method)(*args)
        except Unavailable as reason:
            reply = reason

"""A recipe's workload in a process of its own, which shares no compilation, memory or crash."""

import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NoReturn

from hotloop.launch.workload import Workload
from hotloop.loop import NonFiniteError
from hotloop.measure.watching.timeline import Unavailable
from hotloop.terminal import one_message

Use = Callable[[Workload], NoReturn]
Loader = Callable[[Path, Use], NoReturn]  # hands a recipe's work to `use`; may write in the folder


class WorkerFailed(Exception):
    """The process has ended. Its message is what it printed, if the user has not seen that."""


class Worker:
    """Starts at once, and calls `load` within `scope()` for a workload.

    Its first reply says that it has built `make(workload)`. The methods of that can then be called.
    `folder` is the loader's, and takes the output too if `quiet`.
    """

    def __init__(
        self,
        make: Callable[[Workload], object],
        load: Loader,
        folder: Path,
        *,
        quiet: bool,
        scope: Callable[[], AbstractContextManager[Any]] = nullcontext,
        env: Mapping[str, str] | None = None,
    ) -> None:
        folder.mkdir()
        self._log = folder / "output" if quiet else None
        self._pipe, far_end = multiprocessing.Pipe()
        environment = {
            **os.environ,
            "XLA_PYTHON_CLIENT_PREALLOCATE": "false",  # or the first would take the whole GPU
            "PYTHONPATH": os.pathsep.join(sys.path),
            **(env or {}),
        }
        with far_end, self._log.open("wb") if self._log else nullcontext(2) as output:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", f"import {__name__} as w; w.work({far_end.fileno()})"],
                stdin=subprocess.DEVNULL,
                stdout=output,  # our own standard output is for results
                stderr=output,
                env=environment,
                pass_fds=[far_end.fileno()],
                process_group=0,  # we answer Ctrl-C, and end it
            )
        self._send(make, scope, load, folder)

    def call(self, method: str, *args: Any) -> Any:
        self.ask(method, *args)
        return self.reply()

    def ask(self, method: str, *args: Any) -> None:
        self._send(method, args)

    def reply(self) -> Any:
        """Waits for it. `Unavailable` is returned, not raised."""
        try:
            return self._pipe.recv()
        except (EOFError, OSError):
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(timeout=10)
            message = self._log.read_text(errors="replace") if self._log else ""
            if (code := self._process.returncode) and code < 0:
                hint = "; is memory short?" if -code == signal.SIGKILL else ""
                message += f"\nerror: its process got {signal.Signals(-code).name}{hint}"
            raise WorkerFailed(message.strip()) from None

    def fileno(self) -> int:
        """Readable once there is a reply, or the process has ended."""
        return self._pipe.fileno()

    def close(self) -> None:
        if self._process.returncode is None:
            with suppress(ProcessLookupError, PermissionError):  # the latter on macOS, if dead
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
        self._pipe.close()

    def _send(self, *message: Any) -> None:
        with suppress(ConnectionError):  # the next reply says why
            self._pipe.send(message)


def work(descriptor: int) -> None:
    """The worker's process."""
    pipe = Connection(descriptor)
    make, scope, load, folder = pipe.recv()
    threading.Thread(target=_end_with_parent, args=[os.getppid()], daemon=True).start()

    def serve(workload: Workload) -> NoReturn:
        try:
            with one_message():
                _answer(pipe, make(workload))
        except NonFiniteError as error:
            print(f"error: {error}", file=sys.stderr, flush=True)
        except SystemExit as message:
            print(message, file=sys.stderr, flush=True)
        os._exit(1)  # the recipe must not go on as though its loop had run

    with one_message(), scope():
        load(folder, serve)


def _end_with_parent(parent: int) -> None:
    """A program that hangs would otherwise outlive a killed run, and keep its device."""
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(1)


def _answer(pipe: Connection, server: object) -> None:
    reply = None
    while True:
        try:
            pipe.send(reply)
            method, args = pipe.recv()
        except (EOFError, ConnectionError):
            return
        try:
            reply = getattr(server, method)(*args)
        except Unavailable as reason:
            reply = reason

"""How a command bears with Ctrl-C and a closed pipe, and ends with one message."""

import os
import re
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO

from hotloop.startup import end_at_once

from hotloop import startup
from hotloop.inputs import InputError, first_line
from hotloop.loop import LoopError, OutOfMemory, spelled

_NO_MEMORY = re.compile(
    "RESOURCE_EXHAUSTED|Out of memory|bad_alloc|start new thread|failed to map segment"
)


@contextmanager
def one_message(advice: Callable[[], str] = lambda: "") -> Iterator[None]:
    """In place of a traceback, for bad input or too little memory. `advice` is for the latter."""
    startup.end()
    try:
        yield
    except Exception as error:
        if os.environ.get("HYDRA_FULL_ERROR"):
            raise
        if shortage := _shortage(error):
            sys.exit(f"error: {shortage}. {advice()}".strip())
        if isinstance(error, InputError | LoopError | OSError):
            cure = " (raise `ulimit -n`)" if "Too many open files" in str(error) else ""
            sys.exit(f"error: {error}{cure}")
        raise


def _shortage(error: Exception) -> str | None:
    if isinstance(error, OutOfMemory):
        return str(error)
    if isinstance(error, InputError):
        return None
    if isinstance(error, MemoryError) or _NO_MEMORY.search(str(error)):
        if size := re.search(r"allocating (\d+) bytes", str(error)):
            return f"there is too little memory for another {spelled(int(size[1]))}"
        return f"there is too little memory ({first_line(error)})"
    return None


@contextmanager
def ending_on_ctrl_c() -> Iterator[None]:
    pressed = []

    def on_ctrl_c(*_: object) -> None:
        pressed.append(True)
        raise KeyboardInterrupt

    def on_unraisable(lost: Any) -> None:
        """An interrupt that lands in JAX's garbage-collector hook comes here."""
        if lost.exc_type is KeyboardInterrupt:
            end_at_once()
        usual_hook(lost)

    usual_hook, sys.unraisablehook = sys.unraisablehook, on_unraisable
    if (before := signal.getsignal(signal.SIGINT)) in (signal.default_int_handler, end_at_once):
        signal.signal(signal.SIGINT, on_ctrl_c)
    try:
        yield
    except BaseException as error:  # an import that is cut short may raise anything
        if pressed or isinstance(error, KeyboardInterrupt):
            sys.stdout.flush()
            end_at_once()
        raise
    finally:
        sys.unraisablehook = usual_hook
        if signal.getsignal(signal.SIGINT) is on_ctrl_c:
            signal.signal(signal.SIGINT, before)


@contextmanager
def outliving_the_reader() -> Iterator[None]:
    """After `| head`, or a `| tee` that Ctrl-C has ended, the work goes on without its output."""
    out: Any = _Outliving(sys.stdout)
    err: Any = _Outliving(sys.stderr)
    with redirect_stdout(out), redirect_stderr(err):
        try:
            yield
        finally:
            out.flush()


class _Outliving:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        with self._guarded():
            try:
                self._stream.write(text)
            except UnicodeEncodeError:  # a file's name need not be text
                self._stream.write(text.encode("ascii", "backslashreplace").decode())
        return len(text)

    def flush(self) -> None:
        with self._guarded():
            self._stream.flush()

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except OSError:
            discard_output(self._stream)


def discard_output(stream: TextIO) -> None:
    with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
        os.dup2(nowhere.fileno(), stream.fileno())

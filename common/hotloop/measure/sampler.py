"""Look at a thread's Python stack a thousand times a second, from another thread."""

import dis
import inspect
import re
import sys
import sysconfig
import threading
import time
from pathlib import Path
from types import FrameType
from typing import NamedTuple

from hotloop.measure.tracer import mark

LOOK = "hotloop: a look at the stack"  # its mark in the trace, which puts both on one clock
PERIOD_S = 1e-3
# Python hands over its lock every 5 ms, or when a call gives it up, as JAX's do. The looks would
# then all land on those calls, and none on the plain Python before them.
SWITCH_S = 1e-5

_LIBRARIES = (
    sysconfig.get_path("stdlib"),
    str(Path(__file__).parents[1]),
)
_AFTER_A_CALL = re.compile(r"CACHE|POP_TOP|UNPACK_SEQUENCE|STORE_(FAST|NAME|GLOBAL|DEREF)")


class Look(NamedTuple):
    """The innermost line of the user's code, and the library functions that it was in."""

    file: str
    line: int
    instruction: int  # tells apart the calls on one line
    calls: tuple[tuple[str, str], ...]  # module and function, outermost first


class Sampler:
    """Of the thread that makes it. There is a `LOOK` in the trace for each of `looks`."""

    def __init__(self) -> None:
        self.looks: list[Look | None] = []  # None where no code of the user's is on the stack
        self._watched = threading.get_ident()
        self._package = _calling_package()
        self._is_users: dict[str, bool] = {}
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._ended = False

    def start(self) -> None:
        self._usual_switch_s = sys.getswitchinterval()
        sys.setswitchinterval(SWITCH_S)
        self._thread.start()

    def stop(self) -> None:
        self._ended = True
        self._thread.join()
        if sys.getswitchinterval() < 2 * SWITCH_S < self._usual_switch_s:
            sys.setswitchinterval(self._usual_switch_s + 1e-7)  # it is rounded down to microseconds

    def _run(self) -> None:
        began = time.perf_counter()
        seen: dict[Look | None, Look | None] = {}  # so that a long trace keeps each only once
        while not self._ended:
            mark(LOOK)
            look = self._look(sys._current_frames().get(self._watched))
            self.looks.append(seen.setdefault(look, look))
            time.sleep(PERIOD_S - (time.perf_counter() - began) % PERIOD_S)

    def _look(self, frame: FrameType | None) -> Look | None:
        calls: list[tuple[str, str]] = []
        while frame:
            code, module = frame.f_code, str(frame.f_globals.get("__name__"))
            if self._belongs_to_user(frame, module):
                line = frame.f_lineno or code.co_firstlineno
                return Look(code.co_filename, line, _instruction(frame), tuple(reversed(calls)))
            calls.append((module, code.co_name))
            frame = frame.f_back
        return None

    def _belongs_to_user(self, frame: FrameType, module: str) -> bool:
        file = frame.f_code.co_filename
        if file.startswith("<"):  # typed at a prompt, or generated, as a dataclass's methods are
            return module.partition(".")[0] == self._package
        if file not in self._is_users:
            self._is_users[file] = module.partition(".")[0] == self._package or not (
                any(map(Path(file).is_relative_to, _LIBRARIES))
                or {"site-packages", "dist-packages"} & set(Path(file).parts)
            )
        return self._is_users[file]


def _instruction(frame: FrameType) -> int:
    """To store a result frees the arrays that it replaces. That counts as part of the call."""
    code, offset = frame.f_code.co_code, frame.f_lasti
    while offset > 0 and _AFTER_A_CALL.match(dis.opname[code[offset]]):
        offset -= 2
    return offset


def _calling_package() -> str:
    """Whoever watches is the user, even from a package that is installed like a library."""
    frame, package = inspect.currentframe(), "hotloop"
    while frame and package in ("hotloop", "contextlib"):
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        frame = frame.f_back
    return package

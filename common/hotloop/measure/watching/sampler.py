"""Look at a thread's Python stack from another thread: in a trace, a thousand times a second."""

import dis
import re
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from types import FrameType
from typing import NamedTuple

from hotloop.measure.watching.stacks import Line, UsersCode, module_of, outward
from hotloop.measure.watching.tracer import mark

LOOK = "hotloop: a look at the stack"  # its mark in the trace, which puts both on one clock
PERIOD_S, UNTRACED_PERIOD_S = 1e-3, 1e-2
# Python hands over its lock every 5 ms, or when a call gives it up, as JAX's do. The looks would
# then all land on those calls, and none on the plain Python before them.
SWITCH_S = 1e-5

_AFTER_A_CALL = re.compile(r"CACHE|POP_TOP|UNPACK_SEQUENCE|STORE_(FAST|NAME|GLOBAL|DEREF)")


class Look(NamedTuple):
    """The innermost line of the user's code, and the library functions that it was in."""

    file: str
    line: int
    instruction: int  # tells apart the calls on one line
    calls: tuple[tuple[str, str], ...]  # module and function, outermost first


@dataclass
class Stay:
    """When the thread was seen in one loop."""

    first_s: float
    last_s: float
    before: list[tuple[Line, float]]  # the lines that had taken longest until then, in seconds
    seconds: float = 0.0


class Sampler:
    """Throughout, it notes which loop the thread is in. While `tracing`, it keeps each look."""

    def __init__(self, users: UsersCode, thread: int, now: Callable[[], float]) -> None:
        self.loop: Line | None = None
        self.stays: dict[Line, Stay] = {}
        self._users, self._watched, self._now = users, thread, now
        self._lines: Counter[Line] = Counter()  # microseconds
        self._looks: list[Look | None] | None = None
        self._lock, self._ended = threading.Lock(), False
        self._thread = threading.Thread(target=self._run, daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._ended = True
        self._thread.join()

    def begin_looks(self) -> None:
        self._usual_switch_s = sys.getswitchinterval()
        sys.setswitchinterval(SWITCH_S)
        self._looks = []

    def end_looks(self) -> list[Look | None]:
        """One for each `LOOK` in the trace. It is None where no code of the user's was running."""
        with self._lock:
            looks, self._looks = self._looks, None
        if sys.getswitchinterval() < 2 * SWITCH_S < self._usual_switch_s:
            sys.setswitchinterval(self._usual_switch_s + 1e-7)  # it is rounded down to microseconds
        return looks or []

    def _run(self) -> None:
        seen: dict[Look | None, Look | None] = {}  # so that a long trace keeps each only once
        last_s = self._now()
        while not self._ended:
            with self._lock:
                if (looks := self._looks) is not None:
                    mark(LOOK)
                frames = outward(sys._current_frames().get(self._watched))
                look, self.loop = self._look(frames), self._users.loop_in(frames)
                del frames  # or their arrays would outlive their calls
                if looks is not None:
                    looks.append(seen.setdefault(look, look))
            before_s, last_s = last_s, self._now()
            self._count(look, last_s, last_s - before_s)
            period = UNTRACED_PERIOD_S if looks is None else PERIOD_S
            time.sleep(period - self._now() % period)

    def _count(self, look: Look | None, now_s: float, seconds: float) -> None:
        if self.loop and self.loop not in self.stays:
            longest = [(line, taken / 1e6) for line, taken in self._lines.most_common(3)]
            self.stays[self.loop] = Stay(now_s, now_s, longest)
        elif self.loop:
            self.stays[self.loop].last_s = now_s
            self.stays[self.loop].seconds += seconds
        if look:
            self._lines[Line(look.file, look.line)] += round(seconds * 1e6)

    def _look(self, frames: list[FrameType]) -> Look | None:
        for depth, frame in enumerate(frames):
            if self._users.owns(frame):
                code = frame.f_code
                calls = tuple((module_of(f), f.f_code.co_name) for f in reversed(frames[:depth]))
                line = frame.f_lineno or code.co_firstlineno
                return Look(code.co_filename, line, _instruction(frame), calls)
        return None


def _instruction(frame: FrameType) -> int:
    """To store a result frees the arrays that it replaces. That counts as part of the call."""
    code, offset = frame.f_code.co_code, frame.f_lasti
    while offset > 0 and _AFTER_A_CALL.match(dis.opname[code[offset]]):
        offset -= 2
    return offset

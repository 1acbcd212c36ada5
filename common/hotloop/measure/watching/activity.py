"""What `watch` saw, and its report, which begins with the largest cause."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from hotloop.measure.watching import compiles, idle
from hotloop.measure.watching.compiles import Recompilation
from hotloop.measure.watching.idle import Cause, Kind
from hotloop.measure.watching.stacks import Line

IDLE_BELOW = 0.7
BRIEF_S = 0.05  # a loop is seen only some milliseconds after it began


class Phase(NamedTuple):
    seconds: float = 0.0
    compile_s: float = 0.0
    programs: int = 0

    def __str__(self) -> str:
        compiling = f"{self.compile_s:.2f} s of compilation ({self.programs:,} programs)"
        return f"{self.seconds:.2f} s, with {compiling}"


@dataclass
class Activity:
    """Filled in when the block ends. `busy` and the causes are of `loop`, or else of all."""

    wall_s: float = 0.0
    compile_s: float = 0.0  # tracing, lowering and compiling
    compilations: Counter[str] = field(default_factory=Counter)  # by the function's name
    recompilations: list[Recompilation] = field(default_factory=list)
    loop: Line | None = None
    setup: Phase = field(default_factory=Phase)  # before the loop
    setup_lines: list[tuple[Line, float]] = field(default_factory=list)  # the slowest, in seconds
    in_loop: Phase = field(default_factory=Phase)
    busy: float | None = None  # of the traced time that was not compilation
    traced_s: float = 0.0
    why_no_busy: str = ""
    causes: list[Cause] = field(default_factory=list)  # of the idle time, largest first
    blocking_read: Cause | None = None  # its share is of the busy time

    @property
    def lost_s(self) -> dict[Kind | Literal["recompilation"], float]:
        """By cause, largest first. The traced idle time stands for all of the loop's."""
        lost: dict[Kind | Literal["recompilation"], float] = {}
        if self.recompilations:
            lost["recompilation"] = sum(each.seconds for each in self.recompilations)
        if self.busy is not None and self.busy < IDLE_BELOW:
            idle_s = (1 - self.busy) * (self.in_loop.seconds - self.in_loop.compile_s)
            for kind, share in idle.shares_by_kind(self.causes).items():
                lost[kind] = share * idle_s
        return dict(sorted(lost.items(), key=lambda pair: -pair[1]))

    def __str__(self) -> str:
        sections = [self._idle_time(), compiles.describe(self.recompilations)]
        lines = []
        for cause, seconds in list(self.lost_s.items())[:1]:
            title = "compiling again" if cause == "recompilation" else idle.title_of(cause)
            lines.append(f"The largest cause of lost time is {title}: {seconds:.2f} s.")
            if cause == "recompilation":
                sections.reverse()
        lines += [line for section in (*sections, self._phases()) for line in section]
        return "\n".join(lines)

    def _idle_time(self) -> Iterator[str]:
        if self.busy is None:
            yield f"No busy fraction: {self.why_no_busy}."
            return
        yield (
            f"The device was busy for {self.busy:.0%} of {self.traced_s:.2f} s "
            f"{'of the loop, ' if self.loop else ''}outside compilation (profiler trace)."
        )
        if self.busy >= IDLE_BELOW:
            return
        if not self.causes:
            yield "It waits for the host, but too briefly to say where. Watch more steps."
            return
        yield "It waits for the host, which spent that idle time on:"
        yield from idle.describe(self.causes)
        if read := self.blocking_read:
            yield "The host cannot work ahead, as it spends the busy time waiting for each result:"
            yield f"     {read.share:4.0%} {read}"

    def _phases(self) -> Iterator[str]:
        if self.loop:
            yield f"The loop took {self.in_loop}."
            yield f"     {self.loop}"
        if self.setup.seconds >= BRIEF_S:
            yield f"Set-up, before it, took {self.setup}."
            for line, seconds in self.setup_lines:
                if seconds >= self.setup.seconds / 10:
                    yield f"     {seconds:.2f} s {line}"
        yield f"In all: {Phase(self.wall_s, self.compile_s, self.compilations.total())}."

"""Where a run's numbers go as it runs, besides metrics.csv."""

import re
import sys
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tqdm import tqdm

from hotloop.loop import Timing
from hotloop.run.reporting.metrics import Row
from hotloop.run.stored import Origin


class Labels(NamedTuple):
    """What a run's command line says of it."""

    recipe: str = "run"
    overrides: Sequence[str] = ()  # those that change the work
    choices: Mapping[str, str | None] = {}  # of each config group, as in model: cnn
    member: bool = False  # of a sweep in one program
    optional_objective: str | None = None  # the recipe's default, which a run may lack
    origin: Origin | None = None


class RunInfo(NamedTuple):
    folder: Path
    config: dict[str, Any]
    resumed: bool
    labels: Labels


class Logger:
    """Does nothing. A logger overrides what it needs, and is called between chunks."""

    def open(self, run: RunInfo, rows: Sequence[Row]) -> None:
        """The run has its folder. A resumed one has logged these rows already."""

    def start(self, steps: int) -> None:
        """The loop is about to compile."""

    def log(self, step: int, row: Mapping[str, float], timing: Timing) -> None:
        """A chunk has ended."""

    def note(self, step: int, numbers: Mapping[str, float], media: Mapping[str, Path]) -> None:
        """The host has added to that chunk. `media` are .txt and .png files."""

    def stop(self) -> None:
        """The loop has ended, well or not."""

    def preempted(self) -> None:
        """SIGTERM has ended a run that can be resumed."""

    def finish(self, record: Mapping[str, Any]) -> None:
        """`record` has been written to result.json."""

    def close(self) -> None:
        """The run is over, well or not."""


class Console(Logger):
    """A line a chunk and the result, and a progress bar if standard error is a terminal."""

    _quiet = False

    def open(self, run: RunInfo, rows: Sequence[Row]) -> None:
        self._quiet = run.labels.member  # its sweep prints one line for all

    def start(self, steps: int) -> None:
        self._steps = steps
        waiting = "compiling, then running the first chunk"
        self._bar = tqdm(total=steps, disable=self._quiet or None, leave=False, bar_format=waiting)

    def log(self, step: int, row: Mapping[str, float], timing: Timing) -> None:
        if self._quiet:
            return
        width = len(str(self._steps))
        self._bar.n = step
        # The engine's rate, since tqdm's own would count compilation as slow steps.
        left = tqdm.format_interval((self._steps - step) / timing.steps_per_s)
        self._bar.bar_format = "{percentage:3.0f}% |{bar:12}| {desc}"
        self._bar.desc = f"{timing.steps_per_s:,.1f} steps/s, {left} left  {_pairs(row)}"
        tqdm.write(f"step {step:>{width}}  {_pairs(row)}")  # redraws the bar below the line
        sys.stdout.flush()

    def note(self, step: int, numbers: Mapping[str, float], media: Mapping[str, Path]) -> None:
        if self._quiet:
            return
        lines = [_pairs(numbers)] if numbers else []
        for name, path in media.items():
            shown = printable(path.read_text("utf-8")) if path.suffix == ".txt" else path
            lines.append(f"{name}: {shown}")
        tqdm.write(textwrap.indent("\n".join(lines), "    "))
        sys.stdout.flush()

    def stop(self) -> None:
        self._bar.close()

    def finish(self, record: Mapping[str, Any]) -> None:
        if self._quiet:
            return
        timing = record["timing"]
        numbers = {k: v for k, v in record["result"].items() if type(v) in (int, float)}
        if numbers:
            print(_pairs(numbers))
        print(
            f"{record['steps']:,} steps in {timing['run_s']:.2f} s "
            f"({timing['steps_per_s']:,.1f} steps/s) on {record['device']}, "
            f"after {timing['compile_s']:.2f} s of compilation; stopped: {record['stopped']}"
        )


def printable(text: str) -> str:
    """An untrained model may write control codes, or letters that the terminal lacks."""
    text, encoding = re.sub(r"[\0-\b\v-\x1f\x7f-\x9f]", "?", text), sys.stdout.encoding or "utf-8"
    return text.encode(encoding, "replace").decode(encoding)


def _pairs(row: Mapping[str, float]) -> str:
    return "  ".join(f"{name} {_number(value)}" for name, value in row.items())


def _number(value: float) -> str:
    if isinstance(value, int):
        return f"{value:,}"
    return f"{value:.4f}" if 1e-3 <= abs(value) < 1e4 else f"{value:.1e}"

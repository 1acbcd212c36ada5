"""A run's PNG files."""

import itertools
import logging
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from hotloop.files import save_png
from hotloop.plots import painter
from hotloop.plots.curves import plot_curves
from hotloop.run.reporting.metrics import Row
from hotloop.run.utilization import NVML_COLUMN, TRACE_COLUMN

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Plot: TypeAlias = "Figure | painter.Drawing"

log = logging.getLogger(__name__)


class Plots:
    def __init__(self, folder: Path) -> None:
        self._folder, self._taken = folder, set[str]()
        self._begun: dict[str, Callable[[], bytes]] = {}
        self._rows_drawn = 0

    def spare_what_is_there(self) -> None:
        """A recipe's own plots have names that are not known until the run has ended."""
        self._taken = {entry.name for entry in self._folder.iterdir()}

    def begin_curves(self, rows: Sequence[Row]) -> None:
        if len(rows) > self._rows_drawn:
            self.begin({"curves": partial(plot_curves, list(rows), (TRACE_COLUMN, NVML_COLUMN))})
            self._rows_drawn = len(rows)

    def begin(self, plots: Mapping[str, Plot]) -> None:
        self._begun |= {name: painter.begin(plot) for name, plot in plots.items()}

    def save(self) -> None:
        """Wait for those that were begun."""
        for name, png in self._begun.items():
            save_png(png, self._folder / self._free(name), about=self._folder)
        self._begun, self._rows_drawn = {}, 0

    def _free(self, name: str) -> str:
        names = itertools.chain([f"{name}.png"], (f"{name}-{n}.png" for n in itertools.count(2)))
        if (free := next(each for each in names if each not in self._taken)) != f"{name}.png":
            log.warning("There was a %s.png already, so this run's is %s", name, free)
        return free

"""One umbrella window's time series: a line `time x [y]` for each sample."""

import itertools
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hotloop.inputs import InputError
from hotloop.mbar.energies import Floats
from hotloop.reading import open_text

NUMBER = r"[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?"


class Series(NamedTuple):
    rows: Floats
    periods: dict[int, float]  # by column, as far as the file declares them

    @property
    def time(self) -> Floats:
        """WHAM ignores the first column, so people put anything there. Then rows are counted."""
        rises = np.diff(self.rows[:, 0]) > 0
        is_time = rises.sum() >= 0.9 * len(rises)
        return self.rows[:, 0] if is_time else np.arange(len(self.rows), dtype=float)


def read_series(path: Path) -> Series:
    with open_text(path) as text:
        lines = list(text)
    heading = list(itertools.takewhile(lambda line: not re.match(rf"\s*{NUMBER}", line), lines))
    if len(heading) == len(lines):
        raise InputError(f"{path.name} holds no samples")
    try:
        rows = np.loadtxt(lines[len(heading) :], comments=["#", "@", "&"], ndmin=2)
    except ValueError as error:
        raise InputError(f"{path.name} needs numbers with spaces between them: {error}") from error
    if not np.isfinite(rows).all():
        raise InputError(
            f"sample {np.isfinite(rows).all(axis=1).argmin()} of {path.name} is not finite"
        )
    return Series(rows, _declared_periods("".join(heading)))


def _declared_periods(heading: str) -> dict[int, float]:
    """PLUMED names the columns in `#! FIELDS`, and gives a periodic one `#! SET min_phi -pi`."""
    fields = re.search(r"^#!\s*FIELDS\s(.*)", heading, re.MULTILINE)
    ends = {
        key: float(f"{sign}{factor or 1}") * (np.pi if pi else 1)
        for key, sign, factor, pi in re.findall(
            rf"^#!\s*SET\s+(\S+)\s+([-+]?)(?![-+\s])({NUMBER})?\*?(pi)?\s*$", heading, re.MULTILINE
        )
    }
    return {
        column: ends[f"max_{name}"] - ends[f"min_{name}"]
        for column, name in enumerate(fields[1].split() if fields else [])
        if ends.get(f"max_{name}", -np.inf) > ends.get(f"min_{name}", np.inf)
    }

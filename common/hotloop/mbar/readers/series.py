"""One umbrella window's time series, with what GROMACS or PLUMED says of its columns."""

import itertools
import re
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from hotloop.inputs import InputError
from hotloop.mbar.energies import Floats
from hotloop.reading import open_text

NUMBER = r"[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?"


class Series(NamedTuple):
    name: str
    rows: Floats
    titles: list[str]  # of the columns; their numbers from 1 where the file gives none
    periods: dict[int, float]  # by column, as far as the file declares them
    program: Literal["GROMACS", "PLUMED"] | None = None
    has_degrees: bool = False  # GROMACS says so, but not in which column
    has_forces: bool = False  # in place of the coordinates

    @property
    def time(self) -> Floats:
        """WHAM ignores the first column, so people put anything there. Then rows are counted."""
        rises = np.diff(self.rows[:, 0]) > 0
        is_time = rises.sum() >= 0.9 * len(rises)
        return self.rows[:, 0] if is_time else np.arange(len(self.rows), dtype=float)

    @property
    def candidates(self) -> list[int]:
        """The columns that could be a biased coordinate."""
        columns = range(1, len(self.titles))
        if self.program == "GROMACS":  # "1 ref" and "1 dZ" stand beside the coordinate "1"
            return [c for c in columns if " " not in self.titles[c]] or list(columns)
        return list(columns)


def read_series(path: Path) -> Series:
    with open_text(path) as text:
        lines = list(text)
    heading = list(itertools.takewhile(lambda line: not re.match(rf"\s*{NUMBER}", line), lines))
    body, header = lines[len(heading) :], "".join(heading)
    if not body:
        raise InputError(f"{path.name} holds no samples")
    if (
        len(body) > 1
        and not body[-1].endswith("\n")
        and len(body[-1].split()) < len(body[0].split())
    ):
        body.pop()  # the run was killed
    try:
        rows = np.loadtxt(body, comments=["#", "@", "&"], ndmin=2)
    except ValueError as error:
        raise InputError(f"{path.name} needs numbers with spaces between them: {error}") from error
    if not np.isfinite(rows).all():
        raise InputError(
            f"sample {np.isfinite(rows).all(axis=1).argmin()} of {path.name} is not finite"
        )
    plain = Series(path.name, rows, [str(c + 1) for c in range(rows.shape[1])], {})
    return _of_plumed(plain, header) or _of_gromacs(plain, header) or plain


def _of_plumed(series: Series, header: str) -> Series | None:
    """It names the columns in `#! FIELDS`, and gives a periodic one `#! SET min_phi -pi`."""
    if not (fields := re.search(r"^#!\s*FIELDS\s(.*)", header, re.MULTILINE)):
        return None
    if len(titles := fields[1].split()) != len(series.titles):
        raise InputError(f"{series.name} names {len(titles)} columns, but has {len(series.titles)}")
    ends = {
        key: float(f"{sign}{factor or 1}") * (np.pi if pi else 1)
        for key, sign, factor, pi in re.findall(
            rf"^#!\s*SET\s+(\S+)\s+([-+]?)(?![-+\s])({NUMBER})?\*?(pi)?\s*$", header, re.MULTILINE
        )
    }
    periods = {
        column: ends[f"max_{name}"] - ends[f"min_{name}"]
        for column, name in enumerate(titles)
        if ends.get(f"max_{name}", -np.inf) > ends.get(f"min_{name}", np.inf)
    }
    return series._replace(titles=titles, periods=periods, program="PLUMED")


def _of_gromacs(series: Series, header: str) -> Series | None:
    """Its pullx.xvg and pullf.xvg."""
    if not (title := re.search(r'^@\s*title\s+"Pull (.*)"', header, re.MULTILINE)):
        return None
    if "average" in title[1].lower():
        raise InputError(f"{series.name} holds averages over time, which are no samples")
    legends = re.findall(r'^@\s*s\d+ legend\s+"(.*)"', header, re.MULTILINE)
    if len(legends) != len(series.titles) - 1:
        legends = [str(c) for c in range(1, len(series.titles))]
    return series._replace(
        titles=["time", *legends],
        program="GROMACS",
        has_degrees=bool(re.search(r'^@\s*yaxis\s+label\s+".*(deg|rad)\)"', header, re.MULTILINE)),
        has_forces="force" in title[1].lower(),
    )

"""Which columns of the windows' files were biased, and which of those are angles."""

from collections.abc import Sequence

import numpy as np

from hotloop.inputs import InputError
from hotloop.mbar.energies import Floats
from hotloop.mbar.frames.simulation import wrapped
from hotloop.mbar.readers.series import Series

FOLLOWS = 0.5  # of the centres' own spread, by which a biased coordinate misses them at most
PER_SQUARE_DEGREE = np.radians(1) ** 2


def biased_columns(
    series: list[Series], centres: Floats, periods: Sequence[float], named: Sequence[str | int]
) -> list[int]:
    first = series[0]
    for each in series:
        if each.program != first.program or (each.program and each.titles != first.titles):
            raise InputError(f"{first.name} and {each.name} have different columns")
        if each.rows.shape[1] <= centres.shape[1]:
            raise InputError(
                f"{each.name} needs a time and {centres.shape[1]} coordinates on each line"
            )
    titles = first.titles[: min(len(each.titles) for each in series)]
    if named:
        return [_column(name, titles) for name in named]
    left = [column for column in first.candidates if column < len(titles)]
    if first.has_forces and len(left) > centres.shape[1]:
        raise InputError(f"it has several forces: add umbrella.column={left[0] + 1}, or another")
    chosen = []
    for centre, period in zip(centres.T, periods, strict=True):
        chosen.append(left[0] if first.has_forces else _follower(series, left, centre, period))
        left.remove(chosen[-1])
    return chosen


def _column(name: str | int, titles: list[str]) -> int:
    if isinstance(name, int) and 2 <= name <= len(titles):
        return name - 1
    if isinstance(name, str) and name in titles[1:]:
        return titles.index(name, 1)
    raise InputError(
        f"umbrella.column={name} is neither among {', '.join(titles[1:])}, nor a number from 2 to "
        f"{len(titles)}, with the time as 1"
    )


def _follower(series: list[Series], columns: list[int], centre: Floats, period: float) -> int:
    """WHAM takes the first. The samples may show that it is another, or leave that open."""
    misses = {}
    for column in columns:
        turn = period or series[0].periods.get(column, 360 * series[0].has_degrees)
        offsets = [each.rows[:, column] - x0 for each, x0 in zip(series, centre, strict=True)]
        if any(np.ptp(offset) for offset in offsets):  # a restraint's own centre may be printed
            means = [wrapped(offset[:, None], (turn,)).mean() for offset in offsets]
            misses[column] = np.sqrt(np.mean(np.square(means)))
    following = sorted(
        (c for c in misses if misses[c] < FOLLOWS * centre.std()), key=misses.__getitem__
    )
    if not following or following[0] == columns[0]:
        return columns[0]
    if len(following) > 1:
        titles = [
            series[0].titles[c] if series[0].program == "PLUMED" else c + 1 for c in following
        ]
        raise InputError(
            f"the columns {' and '.join(map(str, titles))} all follow the windows' centres. Say "
            f"which was biased: the nearest is umbrella.column={titles[0]}"
        )
    return following[0]


def require_at_rest(series: list[Series], columns: list[int], centres: Floats) -> None:
    """Where GROMACS printed the bias's centre, it must be the one that is listed."""
    for each, centre in zip(series, centres, strict=True):
        for column, x0 in zip(columns, centre, strict=True):
            if (title := f"{each.titles[column]} ref") not in each.titles:
                continue
            printed = each.rows[:, each.titles.index(title)]
            if np.ptp(printed):
                raise InputError(f"the centre moves in {each.name}, so it is not at equilibrium")
            if abs(wrapped(printed[:1] - x0, (360,))) > 1e-3 * max(abs(x0), 1):
                raise InputError(f"{each.name} has its centre at {printed[0]:g}, not at {x0:g}")


def angles_among(series: list[Series], columns: list[int], stiffness: Floats) -> list[bool]:
    """Of several coordinates, GROMACS does not say which are angles. Their widths do."""
    first = series[0]
    if not first.has_degrees or len(first.candidates) == 1:
        return [first.has_degrees] * len(columns)
    if first.has_forces:
        raise InputError("some forces are on angles: say which, with umbrella.degrees")
    variances = np.array([each.rows[:, columns].var(axis=0) for each in series])
    return [bool(x) for x in np.median(stiffness * variances, axis=0) > PER_SQUARE_DEGREE**-0.5]

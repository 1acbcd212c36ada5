"""Umbrella windows, listed in a metadata file as for Grossfield's WHAM.

A line is `FILE x0 k [correlation time [T]]`, or in two dimensions `FILE x0 y0 kx ky [... [T]]`.
The bias is k (x - x0)² / 2. Each FILE has a line of numbers for each sample, the time first.
"""

import itertools
import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, FiniteFloat

from hotloop.inputs import InputError, NonNegative, Positive
from hotloop.mbar.energies import MAX_STATES, Energies, Floats, Integers, require_size
from hotloop.mbar.frames.origins import Origins
from hotloop.mbar.frames.simulation import Simulation, wrapped
from hotloop.mbar.frames.splicing import splice
from hotloop.mbar.readers import coordinates, window_checks
from hotloop.mbar.readers.series import NUMBER, Series, read_series
from hotloop.mbar.units import Unit, agreed_temperature, kt_in
from hotloop.reading import open_text

MAX_BINS = 1000

_listed = BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])
_pairs = BeforeValidator(lambda value: np.reshape(value, (-1, 2)).tolist())


class Umbrella(BaseModel):
    """Settings for each coordinate take one value for both, or a list."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    units: Unit | None = None  # of the springs
    factor: Positive = 1  # on each of those
    column: Annotated[list[int | str], _listed] | None = None
    degrees: Annotated[list[bool], _listed] | None = None  # x is in degrees, and k per rad²
    dimensions: Literal[1, 2] | None = None
    period: Annotated[list[NonNegative], _listed] = [0]
    bins: Annotated[list[Annotated[int, Field(ge=1, le=MAX_BINS)]], _listed] = [50]
    range: Annotated[list[tuple[FiniteFloat, FiniteFloat]], _pairs] | None = None

    def edges(self, simulation: Simulation) -> list[Floats] | None:
        """By default, one period or all the samples."""
        if (x := simulation.coordinates) is None:
            return None
        spans = zip(x.min(axis=0), x.max(axis=0), simulation.periods, strict=True)
        natural = [_one_period(low, high, p) if p else (low, high) for low, high, p in spans]
        ranges = _for_each("range", self.range or natural, x.shape[1])
        if any(low >= high for low, high in ranges):
            raise InputError(
                f"umbrella.range must run from low to high, not {np.array(ranges).tolist()}"
            )
        bins = _for_each("bins", self.bins, x.shape[1])
        edges = [np.linspace(a, b, count + 1) for (a, b), count in zip(ranges, bins, strict=True)]
        if not np.histogramdd(simulation.coordinates_near(edges), 1, ranges)[0].any():
            raise InputError("no sample lies in umbrella.range")
        return edges


def read_umbrella(path: Path, temperature: float | None, settings: Umbrella) -> Simulation:
    files, numbers = _read_metadata(path)
    series = [read_series(file) for file in files]
    dimensions = settings.dimensions or len(settings.column or ())
    dimensions = dimensions or _dimensions(numbers, [x.rows[:, [0, *x.candidates]] for x in series])
    if not 2 * dimensions <= numbers.shape[1] <= 2 * dimensions + 2:
        raise InputError(f"its lines have {numbers.shape[1]} numbers, which is not {dimensions}-D")
    centres, springs, rest = np.split(numbers, [dimensions, 2 * dimensions], axis=1)
    temperature = agreed_temperature(_temperature(rest), temperature)
    if (springs < 0).any():
        raise InputError("a spring constant is negative")

    program = series[0].program
    unit = settings.units or ("kJ/mol" if program else "kcal/mol")
    springs = settings.factor * springs
    stiffness = springs / kt_in(unit, temperature)
    given = _for_each("period", settings.period, dimensions)
    if settings.column and len(set(settings.column)) != dimensions:
        raise InputError(f"umbrella.column needs {dimensions} different columns")
    columns = coordinates.biased_columns(series, centres, given, settings.column or ())
    coordinates.require_at_rest(series, columns, centres)
    degrees = _for_each(
        "degrees",
        settings.degrees or coordinates.angles_among(series, columns, stiffness),
        dimensions,
    )
    stiffness = stiffness * np.where(degrees, coordinates.PER_SQUARE_DEGREE, 1)
    each_x = [each.rows[:, columns] for each in series]
    if series[0].has_forces:
        if not springs.all():
            raise InputError("a window with no spring has no force to tell its coordinate")
        per_force = np.where(degrees, np.degrees(1), 1) / springs
        each_x = [x0 - f * c for x0, f, c in zip(centres, each_x, per_force, strict=True)]
    x = np.concatenate(each_x)
    # A bond angle stays within half a turn, and only a dihedral comes round.
    turning = np.array(degrees) & ((x.min(axis=0) < 0) | (x.max(axis=0) > 180))
    periods = _periods(list(np.where(given, given, 360.0 * turning)), columns, series)
    if (np.ptp(centres, axis=0) > np.where(periods, 3 * np.array(periods), np.inf)).any():
        raise InputError("its centres span over three periods: is umbrella.period in their unit?")
    require_size(len(files), len(x))
    order, origins = _spliced(files, series, np.c_[centres, springs], x)
    x = x[order]
    u_kn = np.empty((len(files), len(x)))
    for row, centre, k in zip(u_kn, centres, stiffness, strict=True):
        row[:] = wrapped(x - centre, periods) ** 2 @ k / 2

    names = ["centre " + " ".join(f"{value:g}" for value in centre) for centre in centres]
    energies = Energies.checked(u_kn, origins.counts(len(files)), names)
    window_checks.require_near_centres(energies)
    window_checks.require_no_wrapping(energies, x, periods)
    window_checks.require_as_narrow_as_springs(energies, x, stiffness, periods)
    titles = " and ".join(
        series[0].titles[c] if program == "PLUMED" else f"column {c + 1}" for c in columns
    )
    notes = [
        f"The bias was taken as k (x - x0)² / 2, with x from {titles}, and k in {unit}"
        f"{', per rad² for an angle' * any(degrees)}."
    ]
    if any(periods) and not any(settings.period):
        notes.append(f"The files declare a period of {' and '.join(f'{p:g}' for p in periods)}.")
    return Simulation(
        energies,
        temperature,
        coordinates=x,
        periods=periods,
        notes=notes,
        recorded=origins,
        labelled=True,
        positions=centres,
    )


def _spliced(
    files: list[Path], series: list[Series], biases: Floats, x: Floats
) -> tuple[Integers, Origins]:
    """Lines with the same bias may be a window's restarts, or one file twice."""
    line = np.repeat(np.arange(len(files)), [len(each.rows) for each in series])
    time = np.concatenate([each.time for each in series])
    names = [str(file) for file in files]
    _, bias = np.unique(biases, axis=0, return_inverse=True)
    return splice(Origins(line, time, line, line, names), x.T, bias.ravel()[line])


def _periods(given: list[float], columns: list[int], series: list[Series]) -> tuple[float, ...]:
    periods = []
    for column, period in zip(columns, given, strict=True):
        declared = {each.periods[column] for each in series if column in each.periods}
        if declared and np.ptp(known := [*declared, *filter(None, [period])]) > 1e-3 * max(known):
            raise InputError(
                f"its files declare a period of {' or '.join(f'{p:g}' for p in declared)}"
                + (f", but umbrella.period is {period:g}" if period else "")
            )
        periods.append(float(max(declared, default=period)))
    return tuple(periods)


def _read_metadata(path: Path) -> tuple[list[Path], Floats]:
    files: list[Path] = []
    rows: list[list[float]] = []
    with open_text(path) as text:
        for number, line in enumerate(text, start=1):
            if not (line := line.strip()) or line.startswith("#"):
                continue
            name, values = _window(line, path.parent)
            if not rows and number <= 5 and _is_heading(line, values, path.parent):
                continue
            if not 2 <= len(values) <= 6 or not np.isfinite(values).all():
                raise InputError(
                    f"line {number} is not `FILE centre spring`, as in a WHAM metadata file. "
                    "(Other inputs are known by their endings: .npz, .parquet and .csv.)"
                )
            if rows and len(values) != len(rows[0]):
                raise InputError(f"line {number} has {len(values)} numbers, not {len(rows[0])}")
            if name is None:
                raise InputError(f"the time series on line {number} does not exist: {line}")
            if len(rows) == MAX_STATES:
                raise InputError(f"it lists more than the limit of {MAX_STATES:,} windows")
            files.append(name)
            rows.append(values)
    if not rows:
        raise InputError("it lists no umbrella window, as `FILE centre spring`")
    return files, np.array(rows)


def _is_heading(line: str, values: list[float], folder: Path) -> bool:
    """A title or the columns' names, and not a window that is badly written."""
    return (
        len(values) < 2
        and not re.match(r"\S*[./\\]\S", line)
        and not _find(line.split()[0], folder)
    )


def _find(name: str, folder: Path) -> Path | None:
    """Beside the metadata, or else in the working folder."""
    for spelling, base in itertools.product((name, name.replace("\\", "/")), (folder, Path())):
        if os.path.isfile(place := base / os.path.expanduser(spelling)):  # noqa: PTH111, PTH113
            return place
    return None


def _window(line: str, folder: Path) -> tuple[Path | None, list[float]]:
    found = re.fullmatch(rf"(.+?)((?:\s+{NUMBER})+)\s*(?:#.*)?", line[:4096])
    if not found:
        return None, []
    return _find(found[1].strip("\"'"), folder), [float(word) for word in found[2].split()]


def _dimensions(numbers: Floats, series: list[Floats]) -> int:
    """Four numbers are `x0 k time T` or `x0 y0 kx ky`. In the second, y follows y0."""
    if numbers.shape[1] == 6 and min(rows.shape[1] for rows in series) > 3:
        # Six are `x0 y0 kx ky time T`, unless a third coordinate follows the third.
        z0, z = numbers[:, 2], [rows[:, 3] for rows in series]
        if np.median(abs(z0 - [*map(np.median, z)]) - [4 * each.std() for each in z]) < 0:
            raise InputError(
                "its lines look like `FILE x0 y0 z0 kx ky kz`, and only one or two coordinates are "
                "read: give the biases as u_kn in an .npz. For `FILE x0 y0 kx ky time T`, add "
                "umbrella.dimensions=2."
            )
    if numbers.shape[1] != 4:
        return 1 if numbers.shape[1] < 4 else 2
    if min(rows.shape[1] for rows in series) < 3:
        return 1
    y0, y = numbers[:, 1], np.array([np.median(rows[:, 2]) for rows in series])
    if np.ptp(y0) and np.median(abs(y - y0)) < np.ptp(y0) / 4:
        return 2
    raise InputError(
        "its lines could be `FILE x0 k time T` or `FILE x0 y0 kx ky`: "
        "add umbrella.dimensions=1 or 2"
    )


def _temperature(rest: Floats) -> float | None:
    if rest.shape[1] < 2:
        return None
    if np.ptp(rest[:, 1]):
        raise InputError("its windows differ in temperature; give their reduced energies as u_kn")
    return float(rest[0, 1])


def _one_period(low: float, high: float, period: float) -> tuple[float, float]:
    """From 0, if that is how the samples were written; else about 0."""
    return (
        (0, period) if high > 0.75 * period and low > -0.25 * period else (-period / 2, period / 2)
    )


def _for_each(name: str, values: list[Any], dimensions: int) -> list[Any]:
    if len(values) not in (1, dimensions):
        raise InputError(f"umbrella.{name} has {len(values)} entries for {dimensions} coordinates")
    return values * (dimensions // len(values))

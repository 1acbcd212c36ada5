"""alchemlyb's u_nk tables: a row for each sample, and a column for each state."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, get_args

import numpy as np
import pandas as pd
import pyarrow
from pyarrow import parquet

from hotloop.inputs import InputError
from hotloop.mbar.energies import Energies, Floats, Integers, require_size
from hotloop.mbar.simulation import Simulation
from hotloop.mbar.units import Unit, agreed_temperature, kt_in
from hotloop.reading import HEADER_WITHIN, first_lines, open_text, read_rows, split_cells

SAME_LAMBDA = 5.1e-5  # engines print four decimals, but not always in both places
_LAYOUT = (
    "a u_nk table has columns for time, each lambda, and each state, named as 0.25 or (0, 0.25)"
)


def read_parquet(path: Path, temperature: float | None) -> Simulation:
    try:
        shape = parquet.read_metadata(path)
        require_size(max(shape.num_columns - 10, 0), shape.num_rows)
        frame = pd.read_parquet(path)
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"it is not a readable parquet file ({error})") from error
    unit, found = frame.attrs.get("energy_unit", "kT"), frame.attrs.get("temperature")
    if unit not in get_args(Unit) or not isinstance(found, int | float | None):
        raise InputError(f"its energy unit is {unit!r} and its temperature {found!r}")
    temperature = agreed_temperature(found, temperature)
    return Simulation(from_u_nk(frame, kt_in(unit, temperature)), temperature)


def read_csv(path: Path, temperature: float | None) -> Simulation:
    """In kT. The header is the first line that names states, whatever stands above it."""
    with open_text(path) as file:
        frame = read_rows(file, *_find_header(file))
    return Simulation(from_u_nk(frame, 1.0), temperature)


def from_u_nk(frame: pd.DataFrame, kt: float) -> Energies:
    if any(frame.index.names):
        frame = frame.reset_index()
    labels = [_lambdas(name) for name in frame.columns]
    states = [i for i, label in enumerate(labels) if label]
    names = {i: str(frame.columns[i]).strip().lower() for i in range(len(labels)) if not labels[i]}
    times = [i for i, name in names.items() if name.startswith("time")]
    lambdas = [i for i, name in names.items() if "lambda" in name or "λ" in name]
    if {len(labels[i]) for i in states} != {len(lambdas)}:
        raise InputError(f"its columns are {', '.join(map(str, frame.columns[:8]))}...; {_LAYOUT}")
    for i in set(names) - {*times, *lambdas}:
        if states[0] < i < states[-1]:  # a state with a typo in its name must not just vanish
            raise InputError(
                f"column {frame.columns[i]} is neither a state nor a lambda; {_LAYOUT}"
            )
    require_size(len(states), len(frame))

    drawn_by = _drawn_by(_numbers(frame, lambdas).T, np.array([labels[i] for i in states]))
    order = _by_state_and_time(drawn_by, frame.iloc[:, times[0]] if times else None)
    u_kn = _numbers(frame, states, order)
    u_kn /= kt
    titles = ["lambda " + " ".join(f"{value:g}" for value in labels[i]) for i in states]
    return Energies.checked(u_kn, np.bincount(drawn_by, minlength=len(states)), titles)


def _find_header(file: Any) -> tuple[list[str], str]:
    for line in first_lines(file):
        for separator in ";\t|,":
            cells = split_cells(line, separator)
            if sum(map(bool, map(_lambdas, cells))) > 1 and re.search("(?i)lambda|λ", line):
                return cells, separator
    raise InputError(f"no header in its first {HEADER_WITHIN} lines; {_LAYOUT}")


def _lambdas(label: Any) -> tuple[float, ...]:
    """From 0.25, "0,25", "(0.0, 0.25)" or "('0.0', '0.25')". Empty if the label is no state's."""
    text = re.sub(r"np\.float64|['\"\s]", "", str(label))
    try:
        if text.startswith("("):
            values = [float(part.strip("()")) for part in text.rstrip(",)").split(",")]
        else:
            values = [float(text.replace(",", "."))]
    except ValueError:
        return ()
    return tuple(values) if np.isfinite(values).all() else ()


def _numbers(frame: pd.DataFrame, columns: Sequence[int], order: Any = slice(None)) -> Floats:
    """A row for each of these columns."""
    rows = np.empty((len(columns), len(frame)))
    for row, index in zip(rows, columns, strict=True):
        try:
            row[:] = frame.iloc[:, index].to_numpy(float, na_value=np.nan)[order]
        except (TypeError, ValueError) as error:
            raise InputError(f"column {frame.columns[index]}: {error}") from error
    return rows


def _drawn_by(lambdas: Floats, states: Floats) -> Integers:
    """Of two columns for one state, the first gets the samples."""
    if (missing := np.isnan(lambdas).any(axis=1)).any():
        raise InputError(f"row {missing.argmax() + 1:,} of its data has no lambda, so is no sample")
    distinct, which = np.unique(lambdas, axis=0, return_inverse=True)
    matches = []
    for values in distinct:
        distances = abs(states - values).max(axis=1)
        if not distances.min() <= SAME_LAMBDA:
            raise InputError(f"it has samples from lambda {values.tolist()}, but no such column")
        matches.append(distances.argmin())
    return np.array(matches, np.intp)[which.ravel()]


def _by_state_and_time(drawn_by: Integers, times: Any) -> Integers:
    """Where a state's times repeat, runs were joined, and the rows' own order is the true one."""
    if times is not None and pd.api.types.is_numeric_dtype(times):
        values = times.to_numpy(float, na_value=np.nan)
        order = np.lexsort((values, drawn_by))
        if (np.diff(values[order]) > 0)[np.diff(drawn_by[order]) == 0].all():
            return order
    return np.argsort(drawn_by, kind="stable")

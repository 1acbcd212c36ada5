"""alchemlyb's tables, with a row for each sample: u_nk, or dHdl."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, get_args

import numpy as np
import pandas as pd
import pyarrow
from pyarrow import parquet

from hotloop.inputs import InputError
from hotloop.mbar.energies import Energies, Floats, grouping, require_size
from hotloop.mbar.frames.simulation import Simulation
from hotloop.mbar.readers.outputs import NO_ENERGY, Output, assemble, drawn_by, names_of
from hotloop.mbar.units import Unit, agreed_temperature, kt_in
from hotloop.reading import HEADER_WITHIN, first_lines, open_text, read_rows, split_cells

MOST_RUNS = 10_000  # of all the states
_LAYOUT = (
    "a u_nk table has columns for time, each lambda, and each state, named as 0.25 or (0, 0.25)"
)


def read_tables(folder: Path, names: Sequence[str], temperature: float | None) -> Simulation:
    """One for the whole leg, or one for each window."""
    outputs = []
    for name in names:
        try:
            read = _read_csv if name.lower().endswith("sv") else _read_parquet
            frame, unit, found = read(folder / name)
            temperature = agreed_temperature(found, temperature)
            outputs.append(as_output(name, frame, kt_in(unit, temperature)))
        except InputError as error:
            raise InputError(f"{name}: {error}" if len(names) > 1 else str(error)) from error
    simulation = assemble(outputs, temperature)
    # An engine may write a NaN. In a table, it is more likely a slip.
    if simulation.complete and NO_ENERGY in simulation.origins.dropped_by_reason():
        for output in outputs:
            order, N_k = grouping(drawn_by(output, output.states), None, len(output.states))
            Energies.checked(output.u[:, order], N_k, names_of(output.states))
    return simulation


def _read_parquet(path: Path) -> tuple[pd.DataFrame, Unit, float | None]:
    """With its unit and temperature."""
    try:
        shape = parquet.read_metadata(path)
        require_size(max(shape.num_columns - 10, 0), shape.num_rows)
        frame = pd.read_parquet(path)
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"it is not a readable parquet file ({error})") from error
    unit, found = frame.attrs.get("energy_unit", "kT"), frame.attrs.get("temperature")
    if unit not in get_args(Unit) or not isinstance(found, int | float | None):
        raise InputError(f"its energy unit is {unit!r} and its temperature {found!r}")
    return frame, unit, found


def _read_csv(path: Path) -> tuple[pd.DataFrame, Unit, None]:
    """The header is the first line that names lambdas, whatever stands above it."""
    with open_text(path) as file:
        return read_rows(file, *_find_header(file)), "kT", None


def as_output(name: str, frame: pd.DataFrame, kt: float = 1.0) -> Output:
    if any(frame.index.names):
        frame = frame.reset_index()
    labels = [_lambdas(title) for title in frame.columns]
    states = [i for i, label in enumerate(labels) if label]
    titles = {i: str(frame.columns[i]).strip().lower() for i in range(len(labels)) if not labels[i]}
    times = [i for i, title in titles.items() if title.startswith("time")]
    lambdas = [i for i, title in titles.items() if re.search("lambda|λ", title)]
    components = tuple(re.sub("[-_ ]?(lambdas?|λ)", "", titles[i]) or "fep" for i in lambdas)
    slopes = [i for c in components for i, t in titles.items() if t in (c, "dhdl")]
    slopes = slopes if len(slopes) == len(lambdas) else []
    if not (states or slopes) or {len(labels[i]) for i in states} - {len(lambdas)}:
        raise InputError(f"its columns are {', '.join(map(str, frame.columns[:8]))}...; {_LAYOUT}")
    for i in set(titles) - {*times, *lambdas, *slopes}:
        if states and states[0] < i < states[-1]:  # a state with a typo must not just vanish
            raise InputError(
                f"column {frame.columns[i]} is neither a state nor a lambda; {_LAYOUT}"
            )
    require_size(len(states), len(frame))
    if not len(frame):
        raise InputError("there are no samples")

    own = _numbers(frame, lambdas).T
    if (missing := np.isnan(own).any(axis=1)).any():
        raise InputError(f"row {missing.argmax() + 1:,} of its data has no lambda, so is no sample")
    return Output(
        name,
        components,
        _times(frame.iloc[:, times[0]] if times else None, len(frame)),
        own,
        np.reshape([labels[i] for i in states], (len(states), len(lambdas))),
        _numbers(frame, states, kt),
        _numbers(frame, slopes, kt) if slopes else None,
    )


def _find_header(file: Any) -> tuple[list[str], str]:
    for line in first_lines(file):
        for separator in ";\t|,":
            cells = split_cells(line, separator)
            has_states = sum(map(bool, map(_lambdas, cells))) > 1
            has_time = len(cells) > 2 and "time" in (cell.strip().lower() for cell in cells)
            if (has_states or has_time) and re.search("(?i)lambda|λ", line):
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


def _numbers(frame: pd.DataFrame, columns: Sequence[int], unit: float = 1.0) -> Floats:
    """A row for each of these columns."""
    rows = np.empty((len(columns), len(frame)))
    for row, index in zip(rows, columns, strict=True):
        try:
            row[:] = frame.iloc[:, index].to_numpy(float, na_value=np.nan) / unit
        except (TypeError, ValueError) as error:
            raise InputError(f"column {frame.columns[index]}: {error}") from error
    return rows


def _times(column: Any, rows: int) -> Floats:
    """The rows' own numbers, where there are no times that tell frames apart."""
    if column is not None and pd.api.types.is_numeric_dtype(column):
        times = column.to_numpy(float, na_value=np.nan)
        if np.isfinite(times).all() and len(np.unique(times)) > max(1, rows / MOST_RUNS):
            return times
    return np.arange(rows, dtype=float)

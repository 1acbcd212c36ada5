"""Tables that no sampler laid out: delimited text, .npz archives, and the built-in example."""

import math
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from hotloop.flows.readers.table import MAX_NUMBERS, Table
from hotloop.inputs import InputError
from hotloop.reading import (
    Archive,
    first_lines,
    match_name,
    open_npz,
    open_text,
    read_rows,
    split_cells,
)

SEPARATORS = ";\t|, "
NAMES_ARRAYS = "names", "params", "columns", "param_names", "paramnames", "parameters"


def curved(seed: int, rows: int = 20_000) -> Table:
    """The first figure of the MAF paper."""
    noise = np.random.default_rng([seed, 1]).normal(size=(2, rows))
    x2 = 2 * noise[1]
    note = "This is the example: x2 ~ N(0, 4) and x1 ~ N(x2²/4, 1). Try input=PATH."
    columns = {"x1": x2**2 / 4 + noise[0], "x2": x2}
    return Table(columns, np.ones(rows), entropy=math.log(4 * math.pi * math.e), notes=[note])


def read_text(path: Path) -> Table:
    with open_text(path) as file:
        lines = list(first_lines(file))
        first, separator, header = _layout(lines)
        file.seek(0)
        for _ in range(first):
            file.readline()
        notes = []
        if header is None:
            if separator == " ":
                raise InputError(
                    "it has no header, and its first columns could be GetDist's weight and "
                    f"likelihood. Add a line of names, or a {path.stem}.paramnames."
                )
            header = _numbered(len(split_cells(lines[first], separator)))
            notes.append(f"The file has no header, so its columns are x0 to {header[-1]}.")
        frame = read_rows(file, header, separator)
    columns = [frame.iloc[:, i].to_numpy() for i in range(len(header))]
    return Table(_named(header, columns), notes=notes)


def read_npz(path: Path) -> Table:
    """An array for each column, or a matrix of samples with perhaps an array of names."""
    with open_npz(path, MAX_NUMBERS) as archive:
        shapes = {name: archive.header(name)[0] for name in archive.names}
        if sum(map(math.prod, shapes.values())) > MAX_NUMBERS:
            raise InputError(f"it holds more than the limit of {MAX_NUMBERS:,} numbers")
        matrices = [name for name, shape in shapes.items() if len(shape) > 1 and shape[1:] != (1,)]
        if (samples := match_name("samples", shapes)) and len(shapes[samples]) > 1:
            matrices = [samples]
        if len(matrices) > 1 or (matrices and len(shapes[matrices[0]]) > 3):
            held = ", ".join(f"{name} {shapes[name]}" for name in matrices)
            raise InputError(f"it should hold one matrix, with a row for each sample, not {held}")
        columns = _matrix_columns(archive, matrices[0]) if matrices else {}
        sampled = set(columns)
        lengths = [shape[0] for shape in shapes.values() if shape]
        rows = len(next(iter(columns.values()))) if columns else max(lengths, default=0)
        for name, shape in shapes.items():
            if shape in ((rows,), (rows, 1)):
                columns[name] = archive.read(name, text=True).ravel()
            elif len(shape) == 1 and (shape[0] > 100 or "weight" in name.lower()):
                raise InputError(f"{name} has {shape[0]:,} rows, but the samples have {rows:,}")
    if not columns:
        raise InputError("it holds no samples")
    return Table(columns, derived=set(columns) - sampled if sampled else set())


def _matrix_columns(archive: Archive, name: str) -> dict[str, Any]:
    matrix, walkers = archive.read(name), {}
    if matrix.ndim == 3:  # as from emcee. There are more steps than walkers
        matrix = matrix.swapaxes(0, 1) if len(matrix) > matrix.shape[1] else matrix
        walkers["chain"] = np.arange(1, len(matrix) + 1).repeat(matrix.shape[1])
        matrix = matrix.reshape(-1, matrix.shape[2])
    if len(matrix) < matrix.shape[1]:  # there are always more samples than parameters
        matrix = matrix.T
    names = _numbered(matrix.shape[1])
    if found := next(filter(None, (match_name(n, archive.names) for n in NAMES_ARRAYS)), None):
        names = archive.read(found, text=True).astype(str).ravel().tolist()
        if len(names) != matrix.shape[1]:
            raise InputError(f"{found} has {len(names)} names for {matrix.shape[1]} columns")
    return _named(names, list(matrix.T)) | walkers


def _layout(lines: list[str]) -> tuple[int, str, list[str] | None]:
    """The first line of data, the separator and the header, whatever stands above it."""
    filled = [i for i, line in enumerate(lines) if line.strip(SEPARATORS + '"\r\n')]
    body = [i for i in filled if not lines[i].lstrip().startswith("#")]
    if not body:
        raise InputError("it holds no rows")
    last = lines[body[-1]].strip()
    separator = next((s for s in SEPARATORS if len(split_cells(last, s)) > 1), ",")
    if separator == "\t" and len(last.split()) > last.count("\t") + 1 and _numeric(last.split()):
        separator = " "
    cells = {i: split_cells(lines[i].lstrip("# ").strip("\r\n"), separator) for i in filled}
    width = Counter(len(cells[i]) for i in body).most_common(1)[0][0]
    first = next((i for i in body if len(cells[i]) >= width and _numeric(cells[i])), None)
    if first is None:
        raise InputError("its first lines hold no row of numbers")
    above = [i for i in filled if i < first and not _numeric(cells[i])]
    headers = [i for i in above if len(cells[i]) >= width]
    if above and not headers:
        raise InputError(
            f"its rows have {width} columns, but line {above[-1] + 1} names {len(cells[above[-1]])}"
        )
    if not headers:
        return body[0], separator, None
    plain = [i for i in headers if i in body]
    if len(plain) > 1:
        raise InputError(f"lines {plain[0] + 1} and {plain[1] + 1} both look like its header")
    header = (plain or headers)[-1]
    return header + 1, separator, [cell.strip() for cell in cells[header]]


def _numeric(cells: list[str]) -> bool:
    """Whether these are data: half of them numbers, since labels may be text."""

    def is_number(cell: str) -> bool:
        try:
            float(cell.replace(",", "."))
        except ValueError:
            return False
        return True

    return 2 * sum(map(is_number, cells)) >= max(len(cells), 1)


def _numbered(count: int) -> list[str]:
    return [f"x{i}" for i in range(count)]


def _named(names: list[str], columns: list[Any]) -> dict[str, Any]:
    """A column without a name is the index that pandas or R wrote."""
    if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
        raise InputError(f"more than one column is named {repeated[0]}")
    return {name: column for name, column in zip(names, columns, strict=True) if name}

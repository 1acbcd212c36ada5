"""Tables that no sampler laid out: delimited text, and the built-in example."""

import math
import re
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from hotloop.flows.readers.table import Table, columns_of, named, numbered
from hotloop.inputs import InputError
from hotloop.reading import first_lines, open_text, read_rows, split_cells

SEPARATORS = ";\t|, "
_GROUPED = re.compile(r"\('([\w ]+)', '([^']+)'.*\)")  # ArviZ's name: ('posterior', 'theta[0]', 0)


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
    notes = []
    if header is None:
        if separator == " ":
            raise InputError(
                "it has no header, and its first columns could be GetDist's weight and "
                f"likelihood. Add a line of names, or a {path.stem}.paramnames."
            )
        header = numbered(len(split_cells(lines[first], separator)))
        notes.append(f"The file has no header, so its columns are x0 to {header[-1]}.")
    frame = frame_below(path, first, header, separator)

    groups = {name: found for name in header if (found := _GROUPED.fullmatch(name))}
    short = {name: found[2] for name, found in groups.items() if found[1].lower() == "posterior"}
    if others := sorted({found[1].lower() for found in groups.values()} - {"posterior"}):
        notes.append(f"These groups were not taken as parameters: {', '.join(others)}.")
    names = [short.get(name, name) for name in header]
    columns = named(names, columns_of(frame))
    derived = groups.keys() - short.keys()
    return Table(columns, None, set(short.values()), derived, aliases=short, notes=notes)


def frame_below(path: Path, lines: int, header: list[str], separator: str) -> Any:
    """The rows after so many lines."""
    with open_text(path) as file:
        for _ in range(lines):
            file.readline()
        return read_rows(file, header, separator)


def separator_of(line: str) -> str:
    return next((s for s in SEPARATORS if len(split_cells(line.strip(), s)) > 1), ",")


def _layout(lines: list[str]) -> tuple[int, str, list[str] | None]:
    """The first line of data, the separator and the header, whatever stands above it."""
    filled = [i for i, line in enumerate(lines) if line.strip(SEPARATORS + '"\r\n')]
    body = [i for i in filled if not lines[i].lstrip().startswith("#")]
    if not body:
        raise InputError("it holds no rows")
    last = lines[body[-1]].strip()
    separator = separator_of(last)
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

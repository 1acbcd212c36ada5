"""Stan's CSV files, one for each chain. The comments say which rows and columns were sampled."""

import itertools
import math
import re
from pathlib import Path

import numpy as np

from hotloop.flows.readers import checks
from hotloop.flows.readers.plain import frame_below, separator_of
from hotloop.flows.readers.table import Table, columns_of, named
from hotloop.inputs import InputError
from hotloop.reading import open_text, split_cells

HEADER_WITHIN = 500  # lines
# CmdStanR ends a name with a hash, after the chain's number.
_NUMBERED = re.compile(r"(.*?)[-_](\d{1,4})(?:-[0-9a-f]{6})?\.csv", re.IGNORECASE)
_METRIC = re.compile(r"elements of inverse mass matrix:\W*?\n\W*?(\d.*)", re.IGNORECASE)


def chain_files(path: Path) -> dict[int, Path]:
    """Those of a root, as in ROOT_1.csv, or of the one root in a folder; or this file alone."""
    if path.is_file():
        number = _NUMBERED.fullmatch(path.name)
        return {int(number[2]) if number else 1: path} if _header(path) else {}
    folder = path if path.is_dir() else path.parent
    found = [_NUMBERED.fullmatch(file.name) for file in folder.glob("*") if file.is_file()]
    ours = [m for m in found if m and (path.is_dir() or m[1] == path.name)]
    ours = [m for m in ours if _header(folder / m[0])]
    if path.is_dir() and not ours:  # CmdStanPy gives a lone chain no number
        alone = [file for file in path.glob("*.csv") if _header(file)]
        return {1: alone[0]} if len(alone) == 1 else {}
    if len(roots := sorted({m[1] for m in ours})) > 1:
        raise InputError(f"name a root in this folder, which holds {', '.join(roots)}")
    if len({int(m[2]) for m in ours}) < len(ours):
        raise InputError("several runs share this root: give one run's files as a list")
    return dict(sorted((int(m[2]), folder / m[0]) for m in ours))


def read(files: dict[int, Path]) -> Table:
    table = Table.joined({number: _read_chain(file) for number, file in files.items()})
    for name in table.parameters:
        variable, *indices = name.split(".")
        if indices:
            table.aliases[f"{variable}[{','.join(indices)}]"] = name
    if count := checks.numbers(table.columns.get("divergent__", table.chains * 0)).sum():
        table.warnings.append(f"{count:,.0f} of Stan's transitions diverged, so it may be biased")
    if len(files) == 1:
        _note_the_others(table, *files.values())
    return table


def _note_the_others(table: Table, file: Path) -> None:
    number = _NUMBERED.fullmatch(file.name)
    names = (_NUMBERED.fullmatch(other.name) for other in file.parent.iterdir())
    if number and (count := sum(bool(m and m[1] == number[1]) for m in names)) > 1:
        root = file.parent / number[1]
        table.others = f"This is one chain of {count}; input={root} reads them all."


def _header(path: Path) -> tuple[int, str] | None:
    with open_text(path) as file:
        lines = itertools.islice(iter(lambda: file.readline(2**24), ""), HEADER_WITHIN)
        return next(((i, x) for i, x in enumerate(lines) if re.match(r'(?i)[" ]*lp__\W', x)), None)


def _read_chain(path: Path) -> Table:
    at, line = _header(path) or (0, "")
    with open_text(path) as file:
        comments = {i: x for i, x in enumerate(file) if "#" in x[:3]}
    text = "".join(comments.values())
    settings = dict(re.findall(r"(?m)^\W*(\w+) *= *(\w+)", text.lower())[::-1])
    if (method := settings.get("method", "sample")) in ("optimize", "diagnose"):
        raise InputError(f"Stan's method {method} draws no samples")

    # Without adaptation, no comment marks the end of the warm-up.
    ends = [i for i, x in comments.items() if "adaptation terminated" in x[:40].lower()]
    skipped = 1 if method == "variational" else 0  # its first row is the mean
    if not ends and settings.get("save_warmup") in ("1", "true"):
        warm_up = settings.get("num_warmup", settings.get("warmup", "1000"))
        skipped = math.ceil(int(warm_up) / int(settings.get("thin", 1)))
    separator = separator_of(line)
    header = [cell.strip() for cell in split_cells(line.strip(), separator)]
    frame = frame_below(path, max([at, *ends]) + 1, header, separator)[skipped:]
    columns = named(header, columns_of(frame))

    # The parameters come first, and the metric has a row or an element for each.
    names = [name for name in columns if not name.endswith("__")]
    metric = _METRIC.search(text)
    count = len(re.findall(r"\d[-+.\deE]*", metric[1])) if metric else len(names)
    variables = {name.split(".")[0] for name in names[:count]}
    derived = {name for name in names if name.split(".")[0] not in variables}
    table = Table(columns, np.ones(len(frame)), set(names), derived)
    if derived:
        table.notes.append(f"Stan derived, and did not sample, {len(derived)} more columns.")
    return table

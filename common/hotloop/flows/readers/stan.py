"""Stan's CSV files, one for each chain."""

import itertools
import re
from pathlib import Path

import numpy as np

from hotloop.flows.readers import checks
from hotloop.flows.readers.plain import frame_below, separator_of
from hotloop.flows.readers.table import Table, columns_of, named
from hotloop.inputs import InputError
from hotloop.reading import open_text, split_cells

HEADER_WITHIN = 500  # lines
_NUMBERED = re.compile(r"(.*)[-_](\d+)\.csv", re.IGNORECASE)


def chain_files(path: Path) -> dict[int, Path]:
    """Those of a root, as in ROOT_1.csv, or of the one root in a folder; or this file alone."""
    if path.is_file():
        number = _NUMBERED.fullmatch(path.name)
        return {int(number[2]) if number else 1: path} if _header(path) else {}
    folder = path if path.is_dir() else path.parent
    found = [_NUMBERED.fullmatch(file.name) for file in folder.glob("*") if file.is_file()]
    ours = [m for m in found if m and (path.is_dir() or m[1] == path.name)]
    ours = [m for m in ours if _header(folder / m[0])]
    if len(roots := sorted({m[1] for m in ours})) > 1:
        raise InputError(f"name a root in this folder, which holds {', '.join(roots)}")
    return dict(sorted((int(m[2]), folder / m[0]) for m in ours))


def read(files: dict[int, Path]) -> Table:
    chains = [_read_chain(file) for file in files.values()]
    if any(list(chain) != list(chains[0]) for chain in chains):
        raise InputError("its chains have different columns")
    columns = {name: np.concatenate([chain[name] for chain in chains]) for name in chains[0]}
    lengths = [len(next(iter(chain.values()))) for chain in chains]
    table = Table({"chain": np.repeat(list(files), lengths)} | columns)
    for name in columns:
        variable, *indices = name.split(".")
        if indices:
            table.aliases[f"{variable}[{','.join(indices)}]"] = name

    if "divergent__" in columns and (count := checks.numbers(columns["divergent__"]).sum()):
        table.warnings.append(f"{count:,.0f} of Stan's transitions diverged, so it may be biased")
    if len(files) == 1:
        _note_the_others(table, *files.values())
    return table


def _note_the_others(table: Table, file: Path) -> None:
    number = _NUMBERED.fullmatch(file.name)
    root = file.parent / number[1] if number else file
    if (count := len(chain_files(root))) > 1:
        table.notes.append(f"This is one chain of {count}; input={root} reads them all.")


def _header(path: Path) -> tuple[int, str] | None:
    with open_text(path) as file:
        lines = itertools.islice(iter(lambda: file.readline(2**24), ""), HEADER_WITHIN)
        return next(((i, x) for i, x in enumerate(lines) if re.match(r'(?i)[" ]*lp__\W', x)), None)


def _read_chain(path: Path) -> dict[str, np.ndarray]:
    """Without any rows of the warm-up, which stand above a comment that says it has ended."""
    at, line = _header(path) or (0, "")
    with open_text(path) as file:
        ends = (i for i, x in enumerate(file) if "adaptation terminated" in x[:40].lower())
        at = max(at, next(ends, 0))
    separator = separator_of(line)
    header = [cell.strip() for cell in split_cells(line.strip(), separator)]
    return named(header, columns_of(frame_below(path, at + 1, header, separator)))

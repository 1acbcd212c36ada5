"""AMBER, GOMC and NAMD, by alchemlyb's parsers."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from hotloop.inputs import InputError
from hotloop.mbar.frames import file_names
from hotloop.mbar.frames.file_names import CHOOSE
from hotloop.mbar.readers.outputs import Output
from hotloop.mbar.readers.tables import as_output

_LAMBDAS = r"\([-.,\d]+\)"


def amber(name: str, path: Path, temperature: float) -> list[Output]:
    with _parser("amber", name) as parser:
        found = parser.extract(str(path), T=temperature)
    outputs = _outputs(name, found)
    if len(outputs) == 2 and len(outputs[1].time) - len(outputs[0].time) in (0, 1):
        # Both were printed every ntpr steps, where alchemlyb times the energies by bar_intervall.
        outputs[0] = replace(outputs[0], time=outputs[1].time[: len(outputs[0].time)])
    return outputs


def gomc(name: str, path: Path, lines: Iterable[str], temperature: float) -> list[Output]:
    # alchemlyb passes parts of these lines to eval(), so they may hold nothing but numbers.
    for line in lines:
        codes = [word.partition("->")[2][:-1] for word in line.split() if "DelE" in word]
        if "#" in line and "State" in line:
            codes.append(line.strip().rpartition(" = ")[2])
        if not all(re.fullmatch(_LAMBDAS, code) for code in codes):
            raise InputError(f"{name} has a header line that GOMC does not write: {line[:200]}")
    with _parser("gomc", name) as parser:
        found = parser.extract(str(path), T=temperature)
    return _outputs(name, found)


def namd(paths: Mapping[str, Path], temperature: float) -> list[Output]:
    """A restart's file has no header, so files that differ only in a number are read as one."""
    groups = defaultdict[Any, list[str]](list)
    for name in paths:
        groups[file_names.words(name), *file_names.repeat_marks(name)].append(name)
    tables = {}
    for first, *more in groups.values():
        label = f"{first} and {len(more)} more" if more else first
        with _parser("namd", label) as parser:
            table = parser.extract_u_nk([str(paths[name]) for name in (first, *more)], temperature)
        # Its steps count on from window to window, and it ends with rows that hold nothing.
        table = table.astype(float).dropna(how="all").sort_index(axis=1).reset_index()
        table["time"] -= table.groupby("fep-lambda")["time"].transform("first")
        tables[label] = table
    one_way = {label: way for label, table in tables.items() if (way := _direction(table))}
    if sorted(one_way.values()) == [-1, 1] and len(tables) == 2:
        one, other = tables
        if file_names.roles(one) != file_names.roles(other):
            raise InputError(f"{one} and {other} are different legs, by their names. {CHOOSE}")
        tables = {f"{one} with {other}": _side_by_side(*tables.values())}
    elif one_way and len(tables) > 1:
        raise InputError(f"its files are not one forward run and one backward. {CHOOSE}")
    return [as_output(label, table) for label, table in tables.items()]


def _direction(table: pd.DataFrame) -> int:
    """1 if a run has energies only at the next λ up, -1 only at the next down, and 0 at both."""
    u = table.drop(columns=["time", "fep-lambda"])
    steps = u.columns.to_numpy(float) - table[["fep-lambda"]].to_numpy(float)
    known = steps[u.notna().to_numpy()]
    return int((known > 0).any()) - int((known < 0).any())


def _side_by_side(*tables: pd.DataFrame) -> pd.DataFrame:
    """Each state's forward and backward frames in pairs, as double-wide sampling gives them."""
    one, other = (t.set_index(["fep-lambda", t.groupby("fep-lambda").cumcount()]) for t in tables)
    return one.combine_first(other).reset_index(level=0).reset_index(drop=True)


def _outputs(name: str, found: Mapping[str, pd.DataFrame | None]) -> list[Output]:
    """One with the energies and one with dH/dλ, as far as the file has them."""
    tables = [table for table in found.values() if table is not None and len(table)]
    if not tables:
        raise InputError(f"{name} holds no energies and no dH/dλ. {CHOOSE}")
    return [as_output(name, table) for table in tables]


@contextmanager
def _parser(engine: str, name: str) -> Iterator[Any]:
    try:
        from alchemlyb.parsing import amber, gomc, namd
        from loguru import logger
    except ImportError as error:
        raise InputError(
            f"reading {engine.upper()} output needs alchemlyb: pip install alchemlyb"
        ) from error
    logger.disable("alchemlyb")  # it logs a line for each file, and each error that it raises
    try:
        yield {"amber": amber, "gomc": gomc, "namd": namd}[engine]
    except Exception as error:  # whatever a damaged file makes a parser do
        raise InputError(
            f"alchemlyb cannot read {name}: {error or type(error).__name__}"
        ) from error
    finally:
        logger.enable("alchemlyb")

"""Folders of GROMACS, AMBER, NAMD or GOMC output. A file is known by its first lines."""

import bz2
import gzip
import itertools
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from hotloop.inputs import InputError
from hotloop.mbar.frames.file_names import CHOOSE, is_equilibration
from hotloop.mbar.frames.simulation import Simulation
from hotloop.mbar.readers import gromacs, parsers
from hotloop.mbar.readers.outputs import Output, assemble
from hotloop.mbar.readers.sources import OUTPUT_NAME, files_in
from hotloop.mbar.units import agreed_temperature

MAX_CHARACTERS = 2**32  # of one file, unpacked
HEAD_LINES = 5000
LONGEST_LINE = 2**20

_NUMBER = r"(\d+\.?\d*)"


class Window(NamedTuple):
    name: str
    path: Path
    engine: str
    temperature: float | None
    has_energies: bool = True  # or only dH/dλ


def read_engine_folder(folder: Path, temperature: float | None) -> Simulation:
    return read_windows(recognize(folder, files_in(folder)), temperature)


def recognize(folder: Path, names: Iterable[str]) -> list[Window]:
    candidates = (name for name in names if OUTPUT_NAME.search(name))
    return [window for name in candidates if (window := _recognized(name, folder / name))]


def read_windows(found: list[Window], temperature: float | None) -> Simulation:
    if not found:
        raise InputError(
            "it holds no GROMACS dhdl.xvg, no AMBER output with icfe=1, no NAMD .fepout and no "
            "GOMC free-energy file. For an .npz, a table or umbrella windows, give the file itself."
        )
    # Beside production, files with only dH/dλ are usually of its equilibration.
    windows = [window for window in found if window.has_energies] or found
    unread = [window.name for window in found if window not in windows]
    doubtful = [name for name in unread if not is_equilibration(name)]
    if doubtful and all(is_equilibration(window.name) for window in windows):
        raise InputError(
            f"{windows[0].name} has energies, and {doubtful[0]} only dH/dλ, so they are different "
            f"legs or stages. {CHOOSE}"
        )
    if len(engines := {window.engine for window in windows}) > 1:
        raise InputError(f"it holds output of {' and '.join(sorted(engines))}. {CHOOSE}")
    if len(temperatures := {window.temperature for window in windows} - {None}) > 1:
        raise InputError(f"its files are at different temperatures: {temperatures} K. {CHOOSE}")
    temperature = agreed_temperature(next(iter(temperatures), None), temperature)
    if temperature is None:
        raise InputError("its files give no temperature: add temperature=KELVIN")

    simulation = assemble(_parsed(windows, temperature), temperature)
    count = f"{len(windows)} {windows[0].engine} file{'s' if len(windows) > 1 else ''}"
    notes, warnings = (
        [f"Read {count} at {temperature:g} K.", *simulation.notes],
        simulation.warnings,
    )
    if doubtful:
        warnings.append(f"files with only dH/dλ, such as {doubtful[0]}, were not read. {CHOOSE}")
    elif unread:
        notes.append(f"Not read, as they hold only dH/dλ: {len(unread)}, such as {unread[0]}.")
    return replace(simulation, notes=notes, warnings=warnings)


def _parsed(windows: list[Window], temperature: float) -> list[Output]:
    match windows[0].engine:
        case "GROMACS":
            return [gromacs.parse(w.name, _lines(w.path), temperature) for w in windows]
        case "AMBER":
            return [out for w in windows for out in parsers.amber(w.name, w.path, temperature)]
        case "GOMC":
            files = (parsers.gomc(w.name, w.path, _lines(w.path), temperature) for w in windows)
            return list(itertools.chain(*files))
        case _:
            return parsers.namd({w.name: w.path for w in windows}, temperature)


def _recognized(name: str, path: Path) -> Window | None:
    head = "".join(itertools.islice(_lines(path), HEAD_LINES))

    def number_after(pattern: str) -> float | None:
        found = re.search(pattern + _NUMBER, head, re.DOTALL)
        return float(found[1]) if found else None

    legends = gromacs.legends(head)
    has_energies = any(legend.startswith(gromacs.DIFFERENCE) for legend in legends)
    if has_energies or any(legend.startswith(gromacs.GRADIENT) for legend in legends):
        return Window(name, path, "GROMACS", number_after('subtitle "T = '), has_energies)
    has_energies = bool(re.search(r"^FEP MBAR options:\s+ifmbar\s*=\s*1", head, re.MULTILINE))
    if has_energies or re.search(r"^Free energy options:\s+icfe\s*=\s*1", head, re.MULTILINE):
        return Window(
            name, path, "AMBER", number_after(r"regulation:.*?temp0\s*=\s*"), has_energies
        )
    if re.match(r"#T = .*Lambda State", head):
        return Window(name, path, "GOMC", number_after("#T = "))
    if re.search(r"^(FepEnergy:|FepE_back:|#NEW FEP WINDOW)", head, re.MULTILINE):
        return Window(name, path, "NAMD", None)
    return None


def _lines(path: Path) -> Iterator[str]:
    openers: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open}
    size, opener = 0, openers.get(path.suffix.lower(), open)
    try:
        with opener(path, "rt", encoding="utf-8-sig", errors="replace") as file:
            while line := file.readline(LONGEST_LINE):
                if (size := size + len(line)) > MAX_CHARACTERS:
                    raise InputError(f"{path.name} is over the limit of 4 GiB, unpacked")
                yield line
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path.name} cannot be read ({error})") from error

"""Folders of an engine's output. A file is known by its first lines."""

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
from hotloop.mbar.readers import amber, gomc, gromacs, lammps, namd, openmm, tempering
from hotloop.mbar.readers.outputs import Output, assemble
from hotloop.mbar.readers.settings import Lammps
from hotloop.mbar.readers.sources import OUTPUT_NAME
from hotloop.mbar.units import agreed_temperature

MAX_CHARACTERS = 2**32  # of one file, unpacked
HEAD_LINES = 5000
LONGEST_LINE = 2**20

TEMPERING = "simulated tempering"
_NUMBER = r"(\d+\.?\d*)"


class Window(NamedTuple):
    name: str
    path: Path
    engine: str
    temperature: float | None
    has_energies: bool = True  # or only dH/dλ


def recognize(folder: Path, names: Iterable[str]) -> list[Window]:
    candidates = (name for name in names if OUTPUT_NAME.search(name))
    return [window for name in candidates if (window := _recognized(name, folder / name))]


def read_windows(found: list[Window], temperature: float | None, settings: Lammps) -> Simulation:
    if not found:
        raise InputError(
            "it holds no free-energy output of GROMACS, AMBER, NAMD, LAMMPS, GOMC or openmmtools. "
            "For an .npz, a table or umbrella windows, give the file itself."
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
    if (engine := windows[0].engine) == TEMPERING:
        return tempering.read_tempering({each.name: _lines(each.path) for each in windows})
    if engine == "openmmtools":
        if len(windows) > 1:
            one, other = (each.name for each in windows[:2])
            raise InputError(f"{one} and {other} could be different legs or repeats. {CHOOSE}")
        return openmm.read_netcdf(windows[0].path, temperature)
    if len(temperatures := {window.temperature for window in windows} - {None}) > 1:
        raise InputError(f"its files are at different temperatures: {temperatures} K. {CHOOSE}")
    temperature = agreed_temperature(next(iter(temperatures), None), temperature)
    if temperature is None:
        raise InputError("its files give no temperature: add temperature=KELVIN")

    is_reduced = engine == "LAMMPS" and settings.units == "lj"
    simulation = assemble(
        _parsed(windows, temperature, settings), None if is_reduced else temperature
    )
    count = f"{len(windows)} {engine} file{'s' if len(windows) > 1 else ''}"
    notes = [f"Read {count} at {temperature:g}{'' if is_reduced else ' K'}.", *simulation.notes]
    warnings = simulation.warnings
    if doubtful:
        warnings.append(f"files with only dH/dλ, such as {doubtful[0]}, were not read. {CHOOSE}")
    elif unread:
        notes.append(f"Not read, as they hold only dH/dλ: {len(unread)}, such as {unread[0]}.")
    return replace(simulation, notes=notes, warnings=warnings)


def _parsed(windows: list[Window], temperature: float, settings: Lammps) -> list[Output]:
    files = {window.name: _lines(window.path) for window in windows}
    match windows[0].engine:
        case "GROMACS":
            return [gromacs.parse(name, lines, temperature) for name, lines in files.items()]
        case "AMBER":
            return [x for name in files for x in amber.parse(name, files[name], temperature)]
        case "GOMC":
            each = (gomc.parse(w.name, w.path, files[w.name], temperature) for w in windows)
            return list(itertools.chain(*each))
        case "LAMMPS":
            return lammps.parse(files, temperature, settings)
        case _:
            return namd.parse(files, temperature)


def _recognized(name: str, path: Path) -> Window | None:
    if path.suffix.lower() == ".nc":
        return Window(name, path, "openmmtools", None) if openmm.holds_energies(path) else None
    head = "".join(itertools.islice(_lines(path), HEAD_LINES))

    def number_after(pattern: str) -> float | None:
        found = re.search(pattern + _NUMBER, head, re.DOTALL)
        return float(found[1]) if found else None

    legends = gromacs.legends(head)
    has_energies = any(legend.startswith(gromacs.DIFFERENCE) for legend in legends)
    if has_energies and re.search(tempering.TEMPERATURE, "".join(legends)):
        return Window(name, path, TEMPERING, None)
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
    if re.match(lammps.HEADER, head):
        return Window(name, path, "LAMMPS", None)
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

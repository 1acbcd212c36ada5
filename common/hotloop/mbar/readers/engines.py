"""Folders of GROMACS or AMBER output, parsed by alchemlyb."""

import bz2
import gzip
import itertools
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from hotloop.inputs import InputError
from hotloop.mbar.readers.tables import from_u_nk
from hotloop.mbar.simulation import Simulation
from hotloop.mbar.units import agreed_temperature

MAX_FILES = 100_000
HEAD_CHARACTERS = 2**20

_OUTPUT = re.compile(r"(\.xvg|\.out|\.mdout|^mdout.*?)(\.gz|\.bz2)?$", re.IGNORECASE)
_LAMBDAS = r"\(?[-+.,\d e]+\)?"


class Window(NamedTuple):
    path: Path
    engine: str
    temperature: float | None


def read_engine_folder(folder: Path, temperature: float | None) -> Simulation:
    files = list(itertools.islice(folder.rglob("*"), MAX_FILES + 1))
    if len(files) > MAX_FILES:
        raise InputError(f"it holds over {MAX_FILES:,} files; give the folder of one calculation")
    candidates = (path for path in files if _OUTPUT.search(path.name) and path.name[0] != ".")
    windows = [window for path in sorted(candidates) if (window := _recognized(path))]
    if not windows:
        raise InputError(
            "it holds no GROMACS dhdl.xvg with energy differences, and no AMBER output with "
            "ifmbar=1. For an .npz, a table or umbrella windows, give the file itself."
        )
    if len(temperatures := {window.temperature for window in windows} - {None}) > 1:
        raise InputError(f"its files are at different temperatures: {temperatures} K")
    temperature = agreed_temperature(next(iter(temperatures), None), temperature)
    if temperature is None:
        raise InputError("its files give no temperature: add temperature=KELVIN")

    frames = {str(w.path.relative_to(folder)): _parsed(w, temperature) for w in windows}
    _require_one_calculation(frames)
    note = f"Read {len(frames)} {windows[0].engine} files at {temperature:g} K."
    return Simulation(from_u_nk(pd.concat(frames.values()), 1.0), temperature, notes=[note])


def _recognized(path: Path) -> Window | None:
    if not path.is_file():
        return None
    openers: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open}
    try:
        with openers.get(path.suffix, open)(path, "rt", errors="replace") as file:
            head = file.read(HEAD_CHARACTERS)
    except (OSError, EOFError) as error:
        raise InputError(f"{path.name} cannot be read ({error})") from error

    if r"\xD\f{}H \xl\f{}" in head:
        _require_plain_header(path, head)
        engine, found = "GROMACS", re.search(r"subtitle \"T = (\d+\.?\d*) ", head)
    elif re.search(r"^FEP MBAR options:\s+ifmbar\s*=\s*1", head, re.MULTILINE):
        engine, found = (
            "AMBER",
            re.search(r"regulation:.*?temp0\s*=\s*(\d+\.?\d*)", head, re.DOTALL),
        )
    else:
        return None
    return Window(path, engine, float(found[1]) if found else None)


def _require_plain_header(path: Path, head: str) -> None:
    """alchemlyb passes parts of these lines to eval(), so they may hold nothing but numbers."""
    lines = [line.strip() for line in head.split("\n")[:-1]]
    header = list(itertools.takewhile(lambda line: line[:1] in ("", "#", "@"), lines))
    if len(header) == len(lines):
        raise InputError(f"{path.name} has no data below its header")
    for line in (line for line in header if line.startswith("@")):
        if "subtitle" in line and "state" in line:
            plain = re.fullmatch(rf'.* = {_LAMBDAS}\s*"', line)
        elif r"\xD\f{}H \xl\f{}" in line:
            plain = re.fullmatch(rf'@\s*s\d+ legend "\\xD\\f{{}}H \\xl\\f{{}} to {_LAMBDAS}"', line)
        else:
            continue
        if not plain:
            raise InputError(f"{path.name} has a header line that GROMACS does not write: {line}")


def _parsed(window: Window, temperature: float) -> pd.DataFrame:
    try:
        from alchemlyb.parsing import amber, gmx
        from loguru import logger
    except ImportError as error:
        raise InputError(
            f"reading {window.engine} output needs alchemlyb: pip install alchemlyb"
        ) from error
    logger.disable("alchemlyb")  # it logs a line for each file, and each error that it raises
    try:
        parser = gmx if window.engine == "GROMACS" else amber
        frame = parser.extract_u_nk(str(window.path), T=temperature)
    except Exception as error:  # whatever a damaged file makes a parser do
        raise InputError(f"alchemlyb cannot read {window.path.name}: {error}") from error
    finally:
        logger.enable("alchemlyb")
    if frame is None or frame.empty:
        raise InputError(f"{window.path.name} holds no MBAR energies")
    return frame


def _require_one_calculation(frames: dict[str, pd.DataFrame]) -> None:
    """Two legs with the same lambdas would otherwise be pooled into a meaningless number."""
    (first, reference), *_ = frames.items()
    spans: dict[Any, list[tuple[str, float, float]]] = {}
    for name, frame in frames.items():
        if (
            list(frame.columns) != list(reference.columns)
            or frame.index.names != reference.index.names
        ):
            raise InputError(
                f"{first} and {name} have energies for different states. Give the folder of one "
                "leg; GROMACS needs calc-lambda-neighbors = -1."
            )
        times, state = frame.index.get_level_values(0), frame.index[0][1:]
        for other, began, ended in spans.setdefault(state, []):
            if (
                Path(other).parent != Path(name).parent
                and began < times.max()
                and times.min() < ended
            ):
                raise InputError(
                    f"{other} and {name} sample the same state at the same times. Give the folder "
                    "of one leg; to pool repeats, put each state's files in one folder."
                )
        spans[state].append((name, times.min(), times.max()))

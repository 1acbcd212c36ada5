"""The mdout of AMBER's pmemd and sander. alchemlyb's parser refuses those from before Amber 16."""

import itertools
import re
from collections.abc import Iterable, Iterator

import numpy as np

from hotloop.inputs import InputError
from hotloop.mbar.frames.file_names import CHOOSE
from hotloop.mbar.frames.path import nearest
from hotloop.mbar.readers.outputs import MOVING, Output
from hotloop.mbar.units import kt_in

_SETTINGS, _RESULTS = "CONTROL  DATA  FOR  THE  RUN", "4.  RESULTS"
_SUMMARIES = "A V E R A G E S", "R M S  F L U C T", "DV/DL, AVERAGES"
_TIME = re.compile(r" NSTEP =.*TIME\(PS\) =\s*(\S+)\s+TEMP")
_ENERGY = re.compile(r"Energy at (\d\.\d+) =\s*(\S+)\s*\n")

Energies = dict[float, float]  # by λ


def parse(name: str, lines: Iterable[str], temperature: float) -> list[Output]:
    """One output with the energies and one with dH/dλ, as far as the file has them."""
    lines = iter(lines)
    header = "".join(itertools.takewhile(lambda line: _RESULTS not in line, lines))
    settings = header.partition(_SETTINGS)[2]  # above it stands the input, as it was typed
    if not (own := re.search(r"clambda\s*=\s*(\d\.\d+)", settings)):
        raise InputError(f"the header of {name} does not say which lambda it sampled")
    if re.search(r"dynlmb\s*=\s*-?[0.]*[1-9]", settings):
        raise InputError(f"{name} has dynlmb, so {MOVING}")
    lambdas, kt = np.array([[float(own[1])]]), kt_in("kcal/mol", temperature)

    slopes, energies, last = dict[float, float](), dict[float, Energies](), -np.inf
    for time, slope, blocks in _frames(name, lines):
        if slope is not None:
            slopes.setdefault(time, slope)  # each of pmemd's two regions prints the same
        # sander may print several between two frames.
        step = min(time - last, 1) / max(len(blocks), 1)
        energies |= {time - step * back: each for back, each in enumerate(reversed(blocks))}
        last = time

    outputs = []
    states = sorted(max(energies.values(), key=len, default=()))
    if states and (row := nearest(lambdas, np.c_[states])[0]) >= 0:
        times = sorted(energies)
        u = np.array([[energies[time].get(state, np.nan) for time in times] for state in states])
        with np.errstate(invalid="ignore"):
            u = (u - u[row]) / kt
        drawn = lambdas.repeat(len(times), axis=0)
        outputs.append(Output(name, ("fep",), np.array(times), drawn, np.c_[states], u))
    if slopes:
        time_n, dhdl = np.array(list(slopes)), np.array([list(slopes.values())]) / kt
        none, drawn = np.zeros((0, len(slopes))), lambdas.repeat(len(slopes), axis=0)
        outputs.append(Output(name, ("fep",), time_n, drawn, np.zeros((0, 1)), none, dhdl))
    if not outputs:
        raise InputError(f"{name} holds no energies and no dH/dλ. {CHOOSE}")
    return outputs


def _frames(
    name: str, lines: Iterator[str]
) -> Iterator[tuple[float, float | None, list[Energies]]]:
    """Each frame's time, its dV/dλ, and the energies that were printed since the frame before."""
    blocks: list[Energies] = []
    time, is_summary = None, False
    for line in lines:
        if line.startswith("MBAR Energy analysis"):
            blocks.append({})
        elif blocks and (energy := _ENERGY.match(line)):
            blocks[-1][float(energy[1])] = _number(energy[2])
        elif found := _TIME.match(line):
            time, is_summary = None if is_summary else _number(found[1]), False
            if time is not None and np.isfinite(time):
                yield time, None, blocks
                blocks = []
        elif line.startswith(" DV/DL  =") and line.endswith("\n") and time is not None:
            yield time, _number(line.partition("=")[2]), []
        elif line.lstrip().startswith(_SUMMARIES):
            is_summary = True
        elif _SETTINGS in line:
            raise InputError(f"{name} joins the output of several runs: give each its own file")


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return np.inf if "*" in text else np.nan  # Fortran prints stars for a number too wide

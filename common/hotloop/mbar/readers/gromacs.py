"""GROMACS's dhdl.xvg.

alchemlyb's parser runs parts of the header as code, and drops a frame uncounted for a NaN in any
column, even one that is not needed.
"""

import re
from collections.abc import Iterable

import numpy as np

from hotloop.inputs import InputError
from hotloop.mbar.energies import Floats
from hotloop.mbar.frames.path import nearest
from hotloop.mbar.readers.columns import numbers_of
from hotloop.mbar.readers.outputs import DAMAGED, MOVING, Output
from hotloop.mbar.units import kt_in

DIFFERENCE, GRADIENT = r"\xD\f{}H \xl\f{}", r"dH/d\xl\f{}"
ROUNDING = 0.01  # kJ/mol, of a frame's energy in its own state
_LAMBDAS = r"\(?(-?\d+(?:\.\d+)?(?:, ?-?\d+(?:\.\d+)?)*)\)?\s*"

Columns = list[tuple[str, Floats]]  # each with its legend


def legends(text: str) -> list[str]:
    """A file with dH/dλ alone has none, and says so in its title."""
    found = re.findall(r'^@\s*s\d+ legend\s+"(.*)"', text, re.MULTILINE)
    titles = re.findall(r'^@\s*title\s+"(.*)"', text, re.MULTILINE)
    return found or [title for title in titles if title == GRADIENT][:1]


def starting(columns: Columns, *words: str) -> Columns:
    return [(legend, column) for legend, column in columns if legend.startswith(words)]


def parse(name: str, lines: Iterable[str], temperature: float) -> Output:
    header, time, columns, damaged = table(name, lines)
    subtitle = "".join(re.findall(r'^@\s*subtitle\s+"(.*)"', header, re.MULTILINE))
    kt = kt_in("kJ/mol", temperature)
    differences, gradients = starting(columns, DIFFERENCE), starting(columns, GRADIENT)
    states = [_lambdas(name, legend) for legend, _ in differences]
    if visited := starting(columns, "Thermodynamic state"):  # an expanded ensemble
        if not np.isin(visited[0][1], np.arange(len(states))).all():
            raise InputError(f"{name} visits states that it has no energies for")
        lambdas = np.array(states)[visited[0][1].astype(int)]
    else:
        sources = [subtitle] if r"\xl" in subtitle else [legend for legend, _ in gradients]
        own = [value for text in sources for value in _lambdas(name, text)]
        lambdas = np.broadcast_to(own, (len(time), len(own)))
    count = lambdas.shape[1]
    if not count or {*map(len, states)} - {count} or len(gradients) not in (0, count):
        raise InputError(f"the header of {name} does not say which lambda state it sampled")

    # Every state shares these terms, so only an enthalpy needs them, and a NaN costs no frame.
    shared = (
        starting(columns, "pV")
        + starting(columns, "Total Energy", "Potential Energy", "Energy")[:1]
    )
    offset = sum(_filled(column) for _, column in shared)
    u = np.reshape([column for _, column in differences], (len(states), len(time)))
    if subtitle and r"\xl" not in subtitle and not visited:
        _require_at_rest(name, u, states, lambdas[:1])
    firsts = sorted({states.index(state) for state in states})  # a path may repeat a state
    words = re.findall(r"(\w+)-lambda", subtitle) or re.findall(r"(\w+)-lambda", header)
    number = re.search(r"state (\d+):", subtitle)
    return Output(
        name,
        tuple(words) if len(words) == count else tuple(f"fep{i or ''}" for i in range(count)),
        time,
        lambdas,
        np.reshape(states, (len(states), count))[firsts],
        (u[firsts] + offset) / kt,
        np.array([column for _, column in gradients]) / kt if gradients else None,
        int(number[1]) if number else 0,
        {DAMAGED: damaged},
    )


def _lambdas(name: str, text: str) -> tuple[float, ...]:
    """Those that end a legend or the subtitle."""
    if not (found := re.search(rf"(?: to| =|\\xl\\f{{}}) {_LAMBDAS}$", text)):
        raise InputError(f"{name} has a header line that GROMACS does not write: {text}")
    return tuple(map(float, found[1].split(",")))


def _filled(column: Floats) -> Floats:
    known = np.isfinite(column)
    return np.where(known, column, column[known].mean() if known.any() else 0)


def _require_at_rest(name: str, u: Floats, states: list[tuple[float, ...]], own: Floats) -> None:
    """With delta-lambda, the subtitle names no state, and the legends the one at the start."""
    if len(states) > 1 and (row := nearest(own, np.array(states))[0]) >= 0:
        typical = np.nanmedian(abs(u), axis=1)
        if typical[row] <= max(ROUNDING, np.delete(typical, row).min() / 20):
            return
    raise InputError(f"by the header and the energies of {name}, {MOVING}")


def table(name: str, lines: Iterable[str]) -> tuple[str, Floats, Columns, int]:
    """The header, the times, the other columns, and how many lines are damaged."""
    header: dict[str, None] = {}  # files that were joined with cat repeat it
    rows = []
    for line in lines:
        if (line := line.lstrip()).startswith("@"):
            header[line.rstrip()] = None
        elif line and line[0] not in "#&":
            rows.append(line)
    text = "\n".join(header)
    if len(re.findall(r"^@\s*subtitle", text, re.MULTILINE)) > 1:
        raise InputError(f"{name} joins the output of different states: give each its own file")

    titles = legends(text)
    if titles[-1].startswith("pV") and all(len(row.split()) <= len(titles) for row in rows):
        titles.pop()  # a rerun announces it, and does not write it
    (time, *columns), damaged = numbers_of(name, rows, len(titles) + 1)
    return text, time, list(zip(titles, columns, strict=True)), damaged

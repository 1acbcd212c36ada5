"""GROMACS's dhdl.xvg.

alchemlyb's parser runs parts of the header as code, and drops a frame uncounted for a NaN in any
column, even one that is not needed.
"""

import csv
import io
import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from hotloop.inputs import InputError
from hotloop.mbar.energies import Floats
from hotloop.mbar.readers.outputs import Output
from hotloop.mbar.units import kt_in

DIFFERENCE, GRADIENT = r"\xD\f{}H \xl\f{}", r"dH/d\xl\f{}"
_LAMBDAS = r"\(?(-?\d+(?:\.\d+)?(?:, ?-?\d+(?:\.\d+)?)*)\)?\s*"


def legends(text: str) -> list[str]:
    return re.findall(r'^@\s*s\d+ legend\s+"(.*)"', text, re.MULTILINE)


def parse(name: str, lines: Iterable[str], temperature: float) -> Output:
    header, columns, damaged = _table(name, lines)
    subtitle = "".join(re.findall(r'^@\s*subtitle\s+"(.*)"', header, re.MULTILINE))
    labelled = list(zip(legends(header), columns[1:], strict=True))
    kt = kt_in("kJ/mol", temperature)

    def starting(*words: str) -> list[tuple[str, Floats]]:
        return [(legend, column) for legend, column in labelled if legend.startswith(words)]

    differences, gradients = starting(DIFFERENCE), starting(GRADIENT)
    states = [_lambdas(name, legend) for legend, _ in differences]
    if visited := starting("Thermodynamic state"):  # an expanded ensemble
        if not np.isin(visited[0][1], np.arange(len(states))).all():
            raise InputError(f"{name} visits states that it has no energies for")
        lambdas = np.array(states)[visited[0][1].astype(int)]
    else:
        sources = [subtitle] if r"\xl" in subtitle else [legend for legend, _ in gradients]
        own = [value for text in sources for value in _lambdas(name, text)]
        lambdas = np.broadcast_to(own, (columns.shape[1], len(own)))
    count = lambdas.shape[1]
    if not count or {*map(len, states)} - {count} or len(gradients) not in (0, count):
        raise InputError(f"the header of {name} does not say which lambda state it sampled")

    # Every state shares these terms, so only an enthalpy needs them, and a NaN costs no frame.
    shared = starting("pV") + starting("Total Energy", "Potential Energy", "Energy")[:1]
    offset = sum(_filled(column) for _, column in shared)
    u = np.reshape([column for _, column in differences], (len(states), columns.shape[1]))
    firsts = sorted({states.index(state) for state in states})  # a path may repeat a state
    words = re.findall(r"(\w+)-lambda", subtitle) or re.findall(r"(\w+)-lambda", header)
    number = re.search(r"state (\d+):", subtitle)
    return Output(
        name,
        tuple(words) if len(words) == count else tuple(f"fep{i or ''}" for i in range(count)),
        columns[0],
        lambdas,
        np.reshape(states, (len(states), count))[firsts],
        (u[firsts] + offset) / kt,
        np.array([column for _, column in gradients]) / kt if gradients else None,
        int(number[1]) if number else 0,
        damaged,
    )


def _lambdas(name: str, text: str) -> tuple[float, ...]:
    """Those that end a legend or the subtitle."""
    if not (found := re.search(rf"(?: to| =|\\xl\\f{{}}) {_LAMBDAS}$", text)):
        raise InputError(f"{name} has a header line that GROMACS does not write: {text}")
    return tuple(map(float, found[1].split(",")))


def _filled(column: Floats) -> Floats:
    known = np.isfinite(column)
    return np.where(known, column, column[known].mean() if known.any() else 0)


def _table(name: str, lines: Iterable[str]) -> tuple[str, Floats, int]:
    """The header, a row for each column of numbers, and how many lines are damaged."""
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

    width = len(legends(text)) + 1
    whole = [row for row in rows if len(row.split()) == width]
    if len(whole) > 1 and _is_cut(whole[-1], whole[-100:-1]):
        whole.pop()
    if not whole:
        raise InputError(f"{name} has no line of {width} numbers below its header")
    body = io.StringIO("".join(whole))
    table = pd.read_csv(body, sep=r"\s+", header=None, quoting=csv.QUOTE_NONE, low_memory=False)
    columns = table.apply(pd.to_numeric, errors="coerce").to_numpy(float).T
    columns = columns[:, np.isfinite(columns[0])]
    if not columns.size:
        raise InputError(f"{name} has no line that begins with a time")
    return text, columns, len(rows) - columns.shape[1]


def _is_cut(last: str, others: list[str]) -> bool:
    """A run that was killed may end within a number."""
    shortest = min(len(row.split()[-1].lstrip("-")) for row in others)
    return not last.endswith("\n") and len(last.split()[-1].lstrip("-")) < shortest

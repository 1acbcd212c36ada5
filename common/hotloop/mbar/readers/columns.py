"""Lines of numbers, from a run that may have been killed in the middle of one."""

import csv
import io

import numpy as np
import pandas as pd

from hotloop.inputs import InputError
from hotloop.mbar.energies import Floats


def numbers_of(name: str, rows: list[str], width: int) -> tuple[Floats, int]:
    """A row for each column, of which the first is the time, and how many lines are damaged."""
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
    return columns, len(rows) - columns.shape[1]


def _is_cut(last: str, others: list[str]) -> bool:
    shortest = min(len(row.split()[-1].lstrip("-")) for row in others)
    return not last.endswith("\n") and len(last.split()[-1].lstrip("-")) < shortest

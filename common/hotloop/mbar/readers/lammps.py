"""What LAMMPS's `fix ave/time` writes of `compute fep`, one frame a line.

The header names the columns, but neither their meaning nor their unit. The names that
generate_alchemical_lammps_inputs gives are known, and any others can be declared.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import PurePosixPath
from typing import Any, NamedTuple

import numpy as np
from scipy.constants import Boltzmann, elementary_charge

from hotloop.inputs import InputError
from hotloop.mbar.energies import Floats
from hotloop.mbar.frames import file_names
from hotloop.mbar.readers.columns import numbers_of
from hotloop.mbar.readers.outputs import DAMAGED, MOVING, Output
from hotloop.mbar.readers.settings import Lammps
from hotloop.mbar.units import kt_in

HEADER = r"# Time-averaged data for fix .*\n# TimeStep .*\bc_\w+\[1\]"


class Change(NamedTuple):
    """The energy that one window's frames gain on a step of λ."""

    file: str
    own: float
    step: float
    time: Floats
    values: Floats  # in kT
    is_for_slope: bool | None  # None if only the other windows can tell


def parse(files: Mapping[str, Iterable[str]], temperature: float, settings: Lammps) -> list[Output]:
    if not settings.units:
        raise InputError("LAMMPS does not write its unit: add lammps.units=real, metal or lj")
    kt = {
        "real": kt_in("kcal/mol", temperature),
        "metal": Boltzmann * temperature / elementary_charge,
        "lj": temperature,
    }[settings.units]
    changes: list[Change] = []
    damaged = {}
    for name, lines in files.items():
        _, header, *rows = (line for line in lines if line.strip())
        titles = header.split()[1:]
        numbers, damaged[name] = numbers_of(name, [x for x in rows if x[0] != "#"], len(titles))
        changes += _changes(name, dict(zip(titles, numbers, strict=True)), kt, settings)

    sampled = {change.own for change in changes}
    windows = defaultdict[Any, list[Change]](list)
    for change in changes:
        is_for_slope = change.is_for_slope
        if is_for_slope is None:
            is_for_slope = abs(change.step) < np.diff(sorted({0, 1, *sampled})).min() / 2
        place = PurePosixPath(change.file).parent, *file_names.repeat_marks(change.file)
        windows[is_for_slope, change.own, place].append(change)
    return [
        _output(each, is_for_slope, damaged.pop(each[0].file, 0))
        for (is_for_slope, *_), each in windows.items()
    ]


def _changes(
    name: str, columns: dict[str, Floats], kt: float, settings: Lammps
) -> Iterator[Change]:
    listed = f"Its columns are {', '.join(columns)}."
    if (own := columns.get(settings.state)) is None:
        raise InputError(
            f"{name} has no column {settings.state}: name that of λ, as in "
            f"lammps.state=v_lambda. {listed}"
        )
    own = own.round(6)
    if len(np.unique(own)) > max(len(own) / 4, 1):
        raise InputError(f"in {name}, {MOVING}")
    steps = _steps(columns, own, settings)
    if not steps:
        raise InputError(
            f"{name} does not say by how much each compute changes λ: add that by its ID, as in "
            f"'lammps.steps={{FEPup:0.1,FEPdown:-0.1}}'. {listed}"
        )
    for compute, (step, is_for_slope) in steps.items():
        values = columns[f"c_{compute}[1]"] / kt
        _require_single_frames(name, compute, columns, values)
        for value in np.unique(own):
            rows = own == value
            if np.ptp(step[rows]) > 1e-5:
                raise InputError(f"in {name}, the step of c_{compute} changes within a window")
            time = columns["TimeStep"][rows]
            yield Change(name, value, step[rows][0], time, values[rows], is_for_slope)


def _steps(
    columns: dict[str, Floats], own: Floats, settings: Lammps
) -> dict[str, tuple[Floats, bool | None]]:
    """By compute."""
    computes = [found[1] for title in columns if (found := re.fullmatch(r"c_(\w+)\[1\]", title))]
    if settings.steps is not None:
        given = settings.steps
        return {x: (np.full(len(own), given[x]), None) for x in computes if x in given}
    steps: dict[str, tuple[Floats, bool | None]] = {}
    for compute in computes:
        target = f"{settings.state}{compute.removeprefix('FEP')}"
        if target in columns and target != settings.state:
            steps[compute] = columns[target] - own, False
        elif compute in ("FEPdb", "FEPdf") and "v_deltacdm" in columns:
            steps[compute] = columns["v_deltacdm"] * (1 if compute == "FEPdf" else -1), True
    return steps


def _require_single_frames(
    name: str, compute: str, columns: dict[str, Floats], values: Floats
) -> None:
    """A compute's second value is exp(-ΔU / kT), perhaps times its third, the volume."""
    factors, volume = (columns.get(f"c_{compute}[{i}]") for i in (2, 3))
    telling = (abs(values) > 0.01) & (abs(values) < 50)
    if factors is None or not telling.any():
        return
    with np.errstate(all="ignore"):
        found = -np.log([factors, factors if volume is None else factors / volume])[:, telling]
    misfit = np.nanmedian(abs(found / values[telling] - 1), axis=1).min()
    if misfit > 0.003 and (volume is not None or np.ptp(found[0] - values[telling]) > 1):
        raise InputError(
            f"in {name}, c_{compute}[2] is not exp(-c_{compute}[1] / kT). Check temperature and "
            "lammps.units, and that fix ave/time writes single frames, with Nrepeat 1."
        )


def _output(changes: list[Change], is_for_slope: bool, damaged: int) -> Output:
    name, own = changes[0].file, changes[0].own
    targets = [round(own + change.step, 6) for change in changes]
    if len(set(targets)) < len(targets):
        twice = [x.file for x, to in zip(changes, targets, strict=True) if targets.count(to) > 1]
        raise InputError(f"{' and '.join(twice[:2])} hold the same step. {file_names.CHOOSE}")
    time = np.unique(np.concatenate([change.time for change in changes]))
    rows = {own: np.zeros(len(time))}
    for change, target in zip(changes, targets, strict=True):
        if is_for_slope or -1e-6 <= target <= max(1, own):
            rows[target] = np.full(len(time), np.nan)
            rows[target][np.searchsorted(time, change.time)] = change.values
    states, lost = sorted(rows), {DAMAGED: damaged}
    u, lambdas = np.array([rows[state] for state in states]), np.full((len(time), 1), own)
    if not is_for_slope:
        return Output(name, ("fep",), time, lambdas, np.c_[states], u, lost=lost)
    dhdl = (u[-1:] - u[:1]) / (states[-1] - states[0])
    return Output(name, ("fep",), time, lambdas, np.zeros((0, 1)), u[:0], dhdl, lost=lost)

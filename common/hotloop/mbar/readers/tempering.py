"""GROMACS's simulated tempering, in which one run visits several temperatures."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping

import numpy as np

from hotloop.inputs import InputError
from hotloop.mbar.energies import Energies, Floats, Integers
from hotloop.mbar.frames.file_names import CHOOSE
from hotloop.mbar.frames.origins import Origins
from hotloop.mbar.frames.simulation import Simulation
from hotloop.mbar.frames.splicing import splice
from hotloop.mbar.readers import gromacs, pooling
from hotloop.mbar.readers.outputs import DAMAGED, NO_ENERGY
from hotloop.mbar.units import kt_in

TEMPERATURE = r"T = (\d+\.?\d*) \(K\)"


def read_tempering(files: Mapping[str, Iterable[str]]) -> Simulation:
    ladders, frames, damaged = {}, [], Counter[tuple[str, str]]()
    for name, lines in files.items():
        _, time, columns, damaged[name, DAMAGED] = gromacs.table(name, lines)
        ladder, visited, energy = _frames(name, columns)
        ladders[tuple(ladder)] = name
        frames.append(np.array([time, visited, energy]))
    if len(ladders) > 1:
        raise InputError(
            f"{' and '.join([*ladders.values()][:2])} differ in temperatures. {CHOOSE}"
        )

    time, state, enthalpy = np.concatenate(frames, axis=1)
    file = np.repeat(np.arange(len(frames)), [len(each[0]) for each in frames])
    read = Origins(state.astype(np.intp), time, file, file, list(files), +damaged)
    order, origins = splice(read, enthalpy[None])
    known = np.isfinite(enthalpy[order])
    enthalpy, origins = enthalpy[order][known], origins.without(~known, NO_ENERGY)
    u_kn = enthalpy / np.array([[kt_in("kJ/mol", each)] for each in ladder])
    note = "Read simulated tempering. Each f is in its own kT, and A0 is U + pV in kJ/mol."
    return Simulation(
        Energies.checked(u_kn, origins.counts(len(ladder)), [f"{each:g} K" for each in ladder]),
        observables=enthalpy[None],
        notes=[note],
        warnings=pooling.check(origins),
        recorded=origins,
        labelled=True,
        temperatures=ladder,
    )


def _frames(name: str, columns: gromacs.Columns) -> tuple[Floats, Integers, Floats]:
    """The temperatures, and each frame's state and U + pV."""
    steps = gromacs.starting(columns, gromacs.DIFFERENCE)
    found = [re.search(rf" to {TEMPERATURE}$", legend) for legend, _ in steps]
    if not all(found):
        raise InputError(f"{name} changes λ and the temperature together, which is not supported")
    ladder = np.array([float(each[1]) for each in found if each])
    visited = gromacs.starting(columns, "Thermodynamic state")
    energy = gromacs.starting(columns, "Potential Energy", "Total Energy")
    if not (visited and energy):
        raise InputError(f"{name} lacks each frame's state or its energy: set dhdl-print-energy")
    if not np.isin(visited[0][1], np.arange(len(ladder))).all() or not ladder.min() > 0:
        raise InputError(f"{name} visits states that it has no temperature for")
    state, (legend, potential) = visited[0][1].astype(np.intp), energy[0]
    if legend.startswith("Total"):
        # The "energy difference" to another temperature is what scaling the velocities would add.
        other = np.where(state == ladder.argmax(), ladder.argmin(), ladder.argmax())
        gained = np.array([column for _, column in steps])[other, np.arange(len(state))]
        potential = potential - gained / (ladder[other] / ladder[state] - 1)
    return ladder, state, potential + sum(pv for _, pv in gromacs.starting(columns, "pV"))

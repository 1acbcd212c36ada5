"""Energies that are arrays already: an .npz file, and the built-in example."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from hotloop.inputs import InputError
from hotloop.mbar.energies import MAX_ENERGIES, MAX_STATES, Energies, Floats, as_floats
from hotloop.mbar.frames.simulation import Simulation
from hotloop.mbar.frames.splicing import splice
from hotloop.reading import Archive, match_name, open_npz


def oscillators(seed: int, temperature: float | None) -> Simulation:
    """Harmonic wells, u = κ (x - c)² / 2, sampled exactly. The observable is x."""
    centres, stiffness = np.arange(6)[:, None] * 0.5, 1.5 ** np.arange(6)[:, None]
    x = np.random.default_rng(seed).normal(centres, stiffness**-0.5, (6, 2000)).reshape(1, -1)
    energies = Energies.checked(stiffness * (x - centres) ** 2 / 2, [2000] * 6)
    note = (
        "These are harmonic oscillators; the mean of A0 is exactly 0, 0.5, ... 2.5. Try input=PATH."
    )
    return Simulation(energies, temperature, x, exact=np.log(stiffness[:, 0]) / 2, notes=[note])


def read_npz(path: Path, temperature: float | None) -> Simulation:
    with open_npz(path, MAX_ENERGIES) as archive:
        u_kn, N_k, A_n, u_ln = (_load(archive, name) for name in ("u_kn", "N_k", "A_n", "u_ln"))
        state_n, t_n = _load(archive, "state_n"), _load(archive, "t_n")
        state_n = _load(archive, "x_kindices") if state_n is None else state_n
        if u_kn is None or (N_k is None and state_n is None):
            held = ", ".join(archive.names[:20])
            raise InputError(f"it needs arrays named u_kn and N_k, but holds {held or 'none'}")

    energies, order = Energies.grouped(u_kn, N_k, state_n)
    samples = energies.u_kn.shape[1]
    A_n, u_ln, t_n = (
        None if values is None else _rows(name, values, samples)[:, order]
        for name, values in (("A_n", A_n), ("u_ln", u_ln), ("t_n", t_n))
    )
    simulation = Simulation(energies, temperature, A_n, u_ln, labelled=state_n is not None)
    if t_n is None:
        return simulation
    if len(t_n) > 1 or len(np.unique(t_n)) < 2:
        raise InputError("t_n must be one row, with each sample's time")
    return simulation.keeping(*splice(replace(simulation.origins, time=t_n[0]), energies.u_kn))


def _load(archive: Archive, name: str) -> Floats | None:
    found = match_name(name, archive.names)
    return as_floats(name, archive.read(found)) if found else None


def _rows(name: str, values: Floats, samples: int) -> Floats:
    if np.atleast_2d(values).shape[1:] != (samples,) or not 0 < values.size <= MAX_STATES * samples:
        raise InputError(
            f"{name} needs rows of {samples:,} numbers, but its shape is {values.shape}"
        )
    if not (np.isfinite(values) | (values == np.inf) & (name == "u_ln")).all():
        raise InputError(f"{name} holds NaN or an infinity")
    return np.atleast_2d(values)

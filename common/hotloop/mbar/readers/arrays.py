"""Energies that are arrays already: an .npz file, and the built-in example."""

import math
import zipfile
import zlib
from pathlib import Path

import numpy as np
from numpy.lib import format as npy

from hotloop.inputs import InputError
from hotloop.mbar.energies import MAX_ENERGIES, MAX_STATES, Energies, Floats, as_floats
from hotloop.mbar.simulation import Simulation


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
    try:
        with zipfile.ZipFile(path) as archive:
            u_kn, N_k, A_n, u_ln = (_load(archive, name) for name in ("u_kn", "N_k", "A_n", "u_ln"))
            if u_kn is None or N_k is None:
                held = ", ".join(name.removesuffix(".npy") for name in archive.namelist()[:20])
                raise InputError(f"it needs arrays named u_kn and N_k, but holds {held or 'none'}")
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError) as error:
        raise InputError(f"it is not a readable .npz file ({error})") from error

    energies = Energies.checked(u_kn, N_k)
    samples = energies.u_kn.shape[1]
    return Simulation(
        energies, temperature, _rows("A_n", A_n, samples), _rows("u_ln", u_ln, samples)
    )


def _load(archive: zipfile.ZipFile, name: str) -> Floats | None:
    """By its name in any letter case. The header is checked before any memory is taken."""
    members = [member for member in archive.namelist() if member.lower() == f"{name.lower()}.npy"]
    if not members:
        return None
    with archive.open(f"{name}.npy" if f"{name}.npy" in members else members[0]) as file:
        first = npy.read_magic(file) == (1, 0)
        shape, _, dtype = (npy.read_array_header_1_0 if first else npy.read_array_header_2_0)(file)
        if dtype.kind not in "biuf":
            raise InputError(f"{name} must hold real numbers, not {dtype}")
        if math.prod(shape) > MAX_ENERGIES:
            raise InputError(f"{name} has shape {shape}; the limit is {MAX_ENERGIES:,} numbers")
        file.seek(0)
        return as_floats(name, npy.read_array(file, allow_pickle=False))


def _rows(name: str, values: Floats | None, samples: int) -> Floats | None:
    if values is None:
        return None
    if np.atleast_2d(values).shape[1:] != (samples,) or not 0 < values.size <= MAX_STATES * samples:
        raise InputError(
            f"{name} needs rows of {samples:,} numbers, but its shape is {values.shape}"
        )
    if not (np.isfinite(values) | (values == np.inf) & (name == "u_ln")).all():
        raise InputError(f"{name} holds NaN or an infinity")
    return np.atleast_2d(values)

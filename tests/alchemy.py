"""GROMACS output of a well that moves, narrows and rises with λ."""

import gzip

import numpy as np
from scipy.constants import R

LAMBDAS = np.linspace(0, 1, 5)
KT = R * 0.3  # in kJ/mol, at 300 K
TRUTH = 2 + np.log(4) / 2  # with the default rise


def energy(x, lam, rise=2.0):
    return rise * lam + (1 + 3 * lam) * (x - lam) ** 2 / 2


def samples(state, count=200, seed=0):
    lam = LAMBDAS[state]
    return np.random.default_rng([seed, state]).normal(lam, (1 + 3 * lam) ** -0.5, count)


def write_window(path, state, x, *, rise=2.0, start=0, reach=None, slope=True, whole=False):
    """`reach` is how many neighbours' energies are saved: all by default, and none for 0."""
    lam, columns = LAMBDAS[state], {}
    own = energy(x, lam, rise)
    if whole:
        columns["Potential Energy (kJ/mol)"] = own
    if slope:
        rate = rise + 1.5 * (x - lam) ** 2 - (1 + 3 * lam) * (x - lam)
        columns[rf"dH/d\xl\f{{}} fep-lambda = {lam:.4f}"] = rate
    for k, other in enumerate(LAMBDAS):
        if reach is None or (reach and abs(k - state) <= reach):
            columns[rf"\xD\f{{}}H \xl\f{{}} to {other:.4f}"] = energy(x, other, rise) - own
    lines = [rf'@ subtitle "T = 300 (K) \xl\f{{}} state {state}: fep-lambda = {lam:.4f}"']
    lines += ['@ xaxis label "Time (ps)"']
    lines += [f'@ s{i} legend "{legend}"' for i, legend in enumerate(columns)]
    rows = np.c_[start + np.arange(len(x)), KT * np.transpose([*columns.values()])]
    lines += [" ".join(f"{value:.6f}" for value in row) for row in rows]
    path.parent.mkdir(parents=True, exist_ok=True)
    text = "\n".join([*lines, ""]).encode()
    path.write_bytes(gzip.compress(text) if path.suffix == ".gz" else text)
    return path


def write_leg(folder, name="dhdl.{}.xvg", seed=0, frames=slice(None), drift=0.0, **options):
    """`name` has a place for the state. `drift` is added to every window's series."""
    count = np.size(drift) if np.ndim(drift) else 200
    start = options.pop("start", frames.start or 0)
    for state in range(len(LAMBDAS)):
        x = (samples(state, count, seed) + drift)[frames]
        write_window(folder / name.format(state), state, x, start=start, **options)
    return folder

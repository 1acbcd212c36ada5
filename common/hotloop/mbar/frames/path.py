"""The path through λ: the order of its states, and where it ends."""

import numpy as np

from hotloop.inputs import InputError
from hotloop.mbar.energies import Floats, Integers

SAME_LAMBDA = 5.1e-5  # engines print four decimals, but not always in both places

End = float | list[float]


def path_order(lambdas: Floats) -> Integers | None:
    """Rising, if every component can rise. None for a path on which one must turn back."""
    for key in lambdas.sum(axis=1), abs(lambdas - lambdas[0]).sum(axis=1):
        order = np.argsort(key, kind="stable")
        steps = np.diff(lambdas[order], axis=0)
        rises, falls = (steps >= 0).all(axis=0), (steps <= 0).all(axis=0)
        # Where some rise and some fall, only the input can say which end comes first.
        if rises.all() or ((rises | falls).all() and order[0] == 0):
            return order
    return None


def nearest(lambdas: Floats, states: Floats) -> Integers:
    """Each row's state, or -1. Of two columns for one state, the first gets the samples."""
    distances = [abs(states - row).max(axis=1) for row in lambdas]
    return np.array([d.argmin() if d.min() <= SAME_LAMBDA else -1 for d in distances], np.intp)


def state_at(end: End, lambdas: Floats | None, states: int) -> int:
    """By its λ, or by its number where one λ does not tell a state."""
    if lambdas is not None and np.size(end) == lambdas.shape[1]:
        if (state := nearest(np.reshape(end, (1, -1)), lambdas)[0]) < 0:
            listed = ", ".join(" ".join(f"{x:g}" for x in row) for row in lambdas[:40])
            raise InputError(f"ends has λ = {end}, but the states are at {listed}")
        return int(state)
    if end not in range(states):
        raise InputError(f"ends has {end}, but takes a state's number, from 0 to {states - 1}")
    return int(np.asarray(end))


def is_open(lambdas: Floats) -> bool:
    """Whether they stop just short of 0 and of 1, as Gauss's nodes and midpoints do."""
    changing = lambdas[:, np.ptp(lambdas, axis=0) > 0]
    if len(changing) < 3 or not changing.size or np.ptp(changing, axis=1).any():
        return False
    x = changing[:, 0]
    gaps, steps = np.array([x[0], 1 - x[-1]]), np.diff(x)
    return bool((steps > 0).all() and (gaps > 0).all() and (gaps < 0.75 * steps[[0, -1]]).all())


def extrapolation(lambdas: Floats, degree: int) -> Floats:
    """Weights on an open path's free energies, for the difference between λ = 1 and 0."""
    x, weights = lambdas[:, np.ptp(lambdas, axis=0).argmax()], np.zeros(len(lambdas))
    for end, sign, near in (0, -1, slice(degree + 1)), (1, 1, slice(-degree - 1, None)):
        weights[near] += sign * np.linalg.inv(np.vander(x[near] - end))[-1]
    return weights

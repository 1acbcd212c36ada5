"""Whether the energies are in kT, which the samples can tell (Shirts, 2013).

The log of the odds that a sample is from one state and not another is the difference between its
two energies, plus a constant. A wrong unit, temperature or spring gives that a slope other than 1.
"""

from collections.abc import Iterator

import numpy as np
from scipy.special import expit

from hotloop.mbar.checks.overlap import MBARError
from hotloop.mbar.energies import Floats
from hotloop.mbar.frames.origins import Mask
from hotloop.mbar.frames.simulation import Simulation

SIGNIFICANT = 5  # standard errors
TOLERATED = 1.35  # slow motions bend the slope a little. The least mistake in a unit is 1.68
LEAST_NAMED = 2e-4
MOST_SAMPLES = 2000  # of a state
FARTHEST = 1e6  # kT

Pairing = tuple[tuple[int, int], ...]
Pair = tuple[Floats, Floats]  # energy differences, and 1 for a sample of the first state


def require_in_kt(simulation: Simulation, inefficiency: float) -> None:
    progress = simulation.origins.progress()
    # States that are too alike tell as little as those that never meet.
    choices = {
        each: list(_pairs(simulation, each, progress >= 0)) for each in _pairings(simulation)
    }
    scores = {each: _score(pairs, 1.0) for each, pairs in choices.items()}
    states = max(scores, key=lambda each: scores[each][1])
    pairs, (surplus, information) = choices[states], scores[states]
    stride = max(simulation.energies.N_k.max() / MOST_SAMPLES, 1)
    if surplus**2 <= SIGNIFICANT**2 * information * max(inefficiency / stride, 1):
        return
    # A run that relaxes bends the slope too, but not in its last half as well.
    slope, later = _slope(pairs), _slope(list(_pairs(simulation, states, progress >= 0.5)))
    if min(slope, later) > TOLERATED or max(slope, later) < 1 / TOLERATED:
        raise MBARError(_cause(simulation, slope))


def _cause(simulation: Simulation, slope: float) -> str:
    if not LEAST_NAMED < slope < 1 / LEAST_NAMED:
        return (
            "the samples do not follow the energies of the states that they are listed under. "
            "Check that each window has its own file, and the right column."
        )
    if simulation.coordinates is None:
        return (
            f"the samples contradict their energies, which would have to be {slope:.2g} times as "
            "large to explain them. Check the temperature, and that a table or an array is in kT. "
            "If those are right, the windows are far from equilibrium."
        )
    causes = {
        2.0: "AMBER and CHARMM leave the half out of k (x - x0)² / 2: add umbrella.factor=2",
        0.5: "Was k doubled, for an engine that has the half already?",
        4.184: "Is k in kcal/mol? Then add umbrella.units=kcal/mol",
        1 / 4.184: "Is k in kJ/mol? Then add umbrella.units=kJ/mol",
        100: "Is k for Å, and x in nm?",
        0.01: "Is k for nm, and x in Å?",
    }
    known = [text for ratio, text in causes.items() if 0.8 < slope / ratio < 1.25]
    return (
        f"the windows contradict their springs, which would have to be {slope:.2g} times as stiff "
        "to explain them. "
    ) + next(iter(known), "Check umbrella.units, umbrella.column, the temperature and k's length.")


def _pairs(simulation: Simulation, states: Pairing, among: Mask) -> Iterator[Pair]:
    energies = simulation.energies
    u, columns = energies.u_kn, {}
    for state in energies.sampled:
        own = energies.columns_of(state)
        kept = own.start + np.flatnonzero(among[own])
        columns[state] = kept[:: len(kept) // MOST_SAMPLES + 1]
    for i, j in states:
        both = np.r_[columns[i], columns[j]]
        work = u[j, both] - u[i, both]
        is_first, known = np.arange(len(both)) < len(columns[i]), np.isfinite(work)
        if (known & is_first).any() and (known & ~is_first).any():
            work = work[known] - np.median(work[known])
            yield np.clip(work, -FARTHEST, FARTHEST), 1.0 * is_first[known]


def _pairings(simulation: Simulation) -> list[Pairing]:
    """Umbrella windows may be listed in any order, so each goes with the one most like it."""
    energies, sampled = simulation.energies, simulation.energies.sampled
    if simulation.coordinates is None or len(sampled) < 3:
        steps = (1, 3, 9) if simulation.complete else (1,)
        return [tuple(zip(sampled, sampled[step:], strict=False)) for step in steps]
    means = np.array([energies.u_kn[sampled, energies.columns_of(k)].mean(axis=1) for k in sampled])
    apart = abs(means + means.T - np.add.outer(np.diag(means), np.diag(means)))
    others = sampled[np.where(apart > 1e-9, apart, np.inf).argmin(axis=1)]
    return [tuple({(min(pair), max(pair)) for pair in zip(sampled, others, strict=True)})]


def _score(pairs: list[Pair], slope: float) -> tuple[float, float]:
    """How the log likelihood rises with the slope, and its curvature, at the best constants."""
    surplus = information = 0.0
    for work, is_first in pairs:
        logits = slope * work
        offset = np.quantile(logits, 1 - is_first.mean())
        for _ in range(50):
            chances = expit(logits - offset)
            spread = chances * (1 - chances)
            step = (chances - is_first).sum() / (spread.sum() + 1e-12)
            offset += np.clip(step, -2, 2)
            if abs(step) < 1e-4:
                break
        centred = work - spread @ work / (spread.sum() + 1e-12)
        surplus += (is_first - chances) @ centred
        information += spread @ centred**2
    return surplus, information


def _slope(pairs: list[Pair]) -> float:
    low, high = 1e-4, 1e4
    while high > 1.005 * low:
        middle = np.sqrt(low * high)
        low, high = (middle, high) if _score(pairs, middle)[0] > 0 else (low, middle)
    return low

"""Warnings that come of setting one estimate beside another."""

import numpy as np

from hotloop.mbar.checks.overlap import POOR_OVERLAP
from hotloop.mbar.energies import Floats
from hotloop.mbar.estimate import Measured
from hotloop.mbar.estimators.curves import Total
from hotloop.mbar.estimators.quadrature import Slopes
from hotloop.mbar.frames.simulation import Simulation
from hotloop.mbar.mixture import Mixture

DISAGREEMENT = 4  # standard errors
ENOUGH_REPLICATES = 20  # with fewer, their spread is often halved by chance


def unsampled(simulation: Simulation) -> list[str]:
    """Of an engine's states, any. Of an array's, those that the answer runs between."""
    energies, lambdas = simulation.energies, simulation.positions
    empty = simulation.frames.counts(len(energies.N_k)) == 0
    if lambdas is None:
        empty[1:-1] = False
    else:  # a state that is listed twice gets its samples once
        empty &= [not (lambdas[~empty] == row).all(axis=1).any() for row in lambdas]
    doubts = []
    if empty.any():
        cure = "which only reweighting reaches" if simulation.complete else "which the path skips"
        end = " The answer runs from the first state to the last." if empty[[0, -1]].any() else ""
        doubts.append(
            f"no samples were read for {energies.describe(np.flatnonzero(empty))}, {cure}."
            f"{end if simulation.complete else ''}"
        )
    if simulation.components and lambdas is not None:
        low, high = np.sort(lambdas[[0, -1]], axis=0)
        if (((lambdas < low) | (lambdas > high)) & (low < high)).any():
            doubts.append(
                f"the answer runs from {energies.names[0]} to {energies.names[-1]}, and other "
                "states lie beyond those. Are the states in order? differences.csv has every pair."
            )
    if not simulation.complete and lambdas is not None:
        ends = lambdas[~empty][[0, -1]]
        gaussian = simulation.gradients and Slopes.of(simulation.gradients, lambdas).gaussian()
        if not np.isin(ends, [0, 1]).all() and not empty.any():
            first, last = (" ".join(f"{value:g}" for value in row) for row in ends)
            cure = "For 0 to 1, take TI, Gaussian." if gaussian else "Is a window missing?"
            doubts.append(f"the answer runs only from lambda {first} to {last}. {cure}")
    return doubts


def bar_disagrees(mixture: Mixture, bar: Measured) -> list[str]:
    off = abs(bar.value - np.diff(mixture.f)) > DISAGREEMENT * bar.error + 1e-6
    if not off.any():
        return []
    return [
        f"BAR and MBAR differ by over {DISAGREEMENT} standard errors on the step from "
        f"{mixture.energies.describe(mixture.energies.sampled[:-1][off])} to the next. The samples "
        "may be correlated, or not from equilibrium."
    ]


def of_bootstrap(mixture: Mixture, df: Floats, rows: Floats, asked: int) -> list[str]:
    doubts = []
    if len(rows) < asked:
        doubts.append(f"the bootstrap was interrupted after {len(rows)} of {asked} replicates.")
    if len(rows) >= ENOUGH_REPLICATES and (small := rows.std(axis=0, ddof=1) < df / 2 - 1e-6).any():
        doubts.append(
            "the bootstrap's error is less than half the asymptotic one in "
            f"{mixture.energies.describe(np.flatnonzero(small))}. Trust the larger: resampling "
            "cannot draw what was never sampled."
        )
    return doubts


def gaps(simulation: Simulation, bar: Measured) -> list[str]:
    energies = simulation.energies
    if not len(stuck := energies.sampled[:-1][np.isnan(bar.value)]):
        return []
    return [
        f"BAR cannot step from {energies.describe(stuck)} to the next that was sampled: the two do "
        "not overlap, or one lacks energies in the other. Is a window or a backward run missing?"
    ]


def poor_neighbours(simulation: Simulation, bar: Measured) -> list[str]:
    energies = simulation.energies
    inverse = 1 / energies.N_k[energies.sampled]
    overlap = np.maximum(inverse[:-1], inverse[1:]) / (bar.error**2 + inverse[:-1] + inverse[1:])
    if not len(poor := energies.sampled[:-1][overlap < POOR_OVERLAP]):
        return []
    return [
        f"there is poor overlap on the step from {energies.describe(poor)} to the next, which may "
        "be off by more than its error. Sample states in between."
    ]


def too_few_windows(slopes: Slopes, total: Total) -> list[str]:
    if len(slopes.lambdas) < 3:
        return ["TI has only two windows, so nothing shows how dH/dλ bends between them."]
    if abs(bias := slopes.trapezoid_bias()) < total.error:
        return []
    return [
        f"dH/dλ bends so much between windows that a cubic spline would move TI's answer by "
        f"{bias:+.3g} kT, which is more than its error. Sample states in between."
    ]

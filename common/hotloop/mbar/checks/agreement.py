"""Warnings and refusals that come of setting one estimate beside another."""

import numpy as np

from hotloop.mbar.checks.overlap import FEW_SAMPLES, POOR_OVERLAP, MBARError
from hotloop.mbar.energies import Floats
from hotloop.mbar.estimate import Estimate, Measured
from hotloop.mbar.estimators.curves import Curve
from hotloop.mbar.estimators.quadrature import Slopes
from hotloop.mbar.frames.simulation import Simulation
from hotloop.mbar.mixture import Mixture

DISAGREEMENT = 4  # standard errors
ENOUGH_REPLICATES = 20  # with fewer, their spread is often halved by chance
NO_PATH = (
    "BAR and TI need two states, with two samples each, at every λ from end to end. Did λ move "
    "during the run? Then its frames are not from equilibrium."
)


def unsampled(simulation: Simulation) -> list[str]:
    """Of an engine's states, any. Of an array's, those that the answer runs between."""
    energies, lambdas = simulation.energies, simulation.positions
    empty = simulation.frames.counts(len(energies.N_k)) == 0
    if lambdas is None:
        empty &= np.isin(np.arange(len(empty)), simulation.ends)
    else:  # a state that is listed twice gets its samples once
        empty &= [not (lambdas[~empty] == row).all(axis=1).any() for row in lambdas]
    if not empty.any():
        return []
    states = energies.describe(np.flatnonzero(empty))
    return [f"no samples were read for {states}, so the answer rests on those of others."]


def require_ends_reached(simulation: Simulation, estimate: Estimate) -> None:
    energies = simulation.energies
    least = min(FEW_SAMPLES, energies.N_k[energies.sampled].min() / 4)
    if thin := [k for k in simulation.ends if estimate.effective_samples[k] < least]:
        raise MBARError(
            f"the answer ends at the unsampled {energies.describe(thin)}, where fewer than "
            f"{least:.0f} samples carry weight, so its error would be too small. Sample it, or "
            "choose other ends=[FIRST,LAST].",
            tuple(thin),
        )


def bar_disagrees(mixture: Mixture, bar: Measured, matters_from: float) -> list[str]:
    apart = abs(bar.value - np.diff(mixture.f))
    if not (off := apart > DISAGREEMENT * bar.error + 1e-6).any():
        return []
    finding = (
        f"BAR and MBAR differ by over {DISAGREEMENT} standard errors on the step from "
        f"{mixture.energies.describe(mixture.energies.sampled[:-1][off])} to the next. The samples "
        "are not all from equilibrium in the states that they are listed under."
    )
    if apart[off].max() > matters_from:
        raise MBARError(f"{finding} Check those windows, or run them longer.")
    return [finding]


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


def gaps(simulation: Simulation, curve: Curve) -> list[str]:
    if not len(stuck := curve.states[:-1][np.isnan(np.diag(curve.errors, 1))]):
        return []
    return [
        f"BAR cannot step from {simulation.energies.describe(stuck)} to the next: the two overlap "
        "too little, or lack energies in each other. Is a window or a backward run missing? "
        "ends=[FIRST,LAST] chooses a shorter path."
    ]


def poor_neighbours(simulation: Simulation, bar: Measured, estimator: str) -> list[str]:
    if estimator != "BAR":
        return ["some steps were sampled one way only, which cannot show what that way missed."]
    energies = simulation.energies
    inverse = 1 / energies.N_k[energies.sampled]
    overlap = np.maximum(inverse[:-1], inverse[1:]) / (bar.error**2 + inverse[:-1] + inverse[1:])
    if not len(poor := energies.sampled[:-1][overlap < POOR_OVERLAP]):
        return []
    return [
        f"there is poor overlap on the step from {energies.describe(poor)} to the next, which may "
        "be off by more than its error. Sample states in between."
    ]


def too_few_windows(slopes: Slopes, curve: Curve) -> list[str]:
    if abs(bias := slopes.trapezoid_bias()) < curve.total.error:
        return []
    return [
        f"dH/dλ bends so much between windows that TI may be off by {abs(bias):.3g} kT, which is "
        "most of the total's error. Sample states in between."
    ]

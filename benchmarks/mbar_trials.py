"""How often the MBAR recipe is far from the truth and says nothing, on runs with known faults.

The model is u = 3 λ + (1 + 3 λ) (x - c λ)² / 2, whose free energy from 0 to 1 is 3 + ln 2.
"""

from typing import NamedTuple

import numpy as np
from scipy.signal import lfilter

from hotloop.mbar import MBARError
from hotloop.mbar.analysis import analyse
from hotloop.mbar.energies import Energies
from hotloop.mbar.frames.origins import Origins
from hotloop.mbar.frames.simulation import Simulation
from hotloop.mbar.problem import Problem

TRUTH = 3 + np.log(2)
FAR = 4  # standard errors


class Verdict(NamedTuple):
    far: bool
    warned: bool  # or refused


def trial(seed: int, *, relaxes: bool = True, correlated: bool = True) -> Simulation:
    """3 to 10 states, with 1 to 3 runs each of 200 to 5,000 frames.

    Frames are correlated over up to 30 others. A run starts up to three standard deviations off,
    and relaxes in 1% to 50% of its length. In three problems of ten, each run starts differently.
    """
    generator = np.random.default_rng(seed)

    def between(low: float, high: float) -> float:
        return np.exp(generator.uniform(np.log(low), np.log(high)))

    states, repeats, frames = (
        generator.integers(3, 11),
        generator.integers(1, 4),
        between(200, 5000),
    )
    lambdas, shift = np.linspace(0, 1, states)[:, None], generator.uniform(0.5, 2.5)
    memory, offset = np.exp(-1 / between(0.3, 30)) * correlated, generator.uniform(-3, 3) * relaxes
    time = np.arange(int(frames), dtype=float)
    decay, runs = np.exp(-time / len(time) / between(0.01, 0.5)), states * repeats
    starts = offset * (generator.normal(size=(runs, 1)) if generator.random() < 0.3 else 1)

    kicks = generator.normal(size=(runs, len(time)))
    kicks[:, 1:] *= np.sqrt(1 - memory**2)
    own = np.repeat(lambdas, repeats, axis=0)
    x = shift * own + (lfilter([1], [1, -memory], kicks) + starts * decay) / np.sqrt(1 + 3 * own)
    u_kn = 3 * lambdas + (1 + 3 * lambdas) * (x.ravel() - shift * lambdas) ** 2 / 2
    run = np.repeat(np.arange(runs), len(time))
    origins = Origins(run // repeats, np.tile(time, runs), np.zeros_like(run), run)
    energies = Energies.checked(u_kn, [repeats * len(time)] * states)
    return Simulation(energies, recorded=origins, labelled=True)


def judge(simulation: Simulation) -> Verdict:
    """By the pooled estimate's own error, which the spread over repeats does not widen."""
    try:
        solved = Problem(simulation.energies).solve()
        analysis = analyse(simulation, *solved, replicates=0, seed=0, parts=0, edges=None)
    except MBARError:
        return Verdict(far=False, warned=True)
    value, error = analysis.curve.total
    return Verdict(abs(value - TRUTH) > FAR * error, bool(analysis.warnings))

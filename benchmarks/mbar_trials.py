"""How often the MBAR recipe's error bar covers the truth, on runs with known faults.

The model is u = 3 λ + (1 + 3 λ) (x - c λ)² / 2, whose free energy from 0 to 1 is 3 + ln 2.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from scipy.signal import lfilter

from hotloop.mbar import MBARError
from hotloop.mbar.analysing import Options, analyse
from hotloop.mbar.energies import Energies, Floats
from hotloop.mbar.frames.origins import Origins
from hotloop.mbar.frames.simulation import Simulation
from hotloop.mbar.problem import Problem

TRUTH = 3 + np.log(2)
FAR = 4  # standard errors

KINDS: dict[str, dict[str, Any]] = {
    "independent": {"relaxes": False, "correlated": False},
    "correlated": {"relaxes": False},
    "exchanging": {"relaxes": False, "exchanges": True},
    "relaxing in up to 8%": {"slowest": 0.08},
    "relaxing": {},
    "relaxing and exchanging": {"exchanges": True},
}


class Tally(NamedTuple):
    """In parts of the problems; `covered` and `far` in parts of the numbers given."""

    withheld: float
    cut: float
    covered: float
    far: float


def trial(
    seed: int,
    *,
    relaxes: bool = True,
    slowest: float = 0.5,
    correlated: bool = True,
    exchanges: bool = False,
) -> Simulation:
    """3 to 10 states, with 1 to 3 runs each of 200 to 5,000 frames.

    Frames are correlated over up to 30 others. A run starts up to three standard deviations off,
    and relaxes in 1% to 50% of its length. In three problems of ten, each run starts differently.
    """
    generator = np.random.default_rng(seed)

    def between(low: float, high: float) -> float:
        return np.exp(generator.uniform(np.log(low), np.log(high)))

    states, repeats = generator.integers(3, 11), generator.integers(1, 4)
    time = np.arange(int(between(200, 5000)), dtype=float)
    lambdas, shift = np.linspace(0, 1, states)[:, None], generator.uniform(0.5, 2.5)
    memory, offset = np.exp(-1 / between(0.3, 30)) * correlated, generator.uniform(-3, 3) * relaxes
    decay, runs = np.exp(-time / len(time) / between(0.01, slowest)), states * repeats
    starts = offset * (generator.normal(size=(runs, 1)) if generator.random() < 0.3 else 1)

    kicks = generator.normal(size=(runs, len(time)))
    kicks[:, 1:] *= np.sqrt(1 - memory**2)
    own = np.repeat(lambdas, repeats, axis=0)
    if exchanges:
        noise = _exchanging(kicks, memory, lambdas, shift, generator)
    else:
        noise = lfilter([1], [1, -memory], kicks)
    x = shift * own + (noise + starts * decay) / np.sqrt(1 + 3 * own)
    u_kn = 3 * lambdas + (1 + 3 * lambdas) * (x.ravel() - shift * lambdas) ** 2 / 2
    run = np.repeat(np.arange(runs), len(time))
    origins = Origins(run // repeats, np.tile(time, runs), np.zeros_like(run), run)
    energies = Energies.checked(u_kn, [repeats * len(time)] * states)
    return Simulation(energies, recorded=origins, labelled=True)


def _exchanging(
    kicks: Floats, memory: float, lambdas: Floats, shift: float, generator: np.random.Generator
) -> Floats:
    """Each run's x, in standard deviations, with Metropolis swaps of neighbours at every frame."""
    centre, width = shift * lambdas, (1 + 3 * lambdas) ** -0.5
    noise = np.ascontiguousarray(kicks.T).reshape(kicks.shape[1], len(lambdas), -1)
    allowance = generator.exponential(size=noise.shape)
    for t in range(1, len(noise)):
        z = noise[t]
        z += memory * noise[t - 1]
        low, high = slice(t % 2, len(z) - 1, 2), slice(t % 2 + 1, None, 2)
        x = centre + width * z
        down, up = (x[high] - centre[low]) / width[low], (x[low] - centre[high]) / width[high]
        swapped = (down**2 + up**2 - z[low] ** 2 - z[high] ** 2) / 2 < allowance[t, low]
        z[low], z[high] = np.where(swapped, down, z[low]), np.where(swapped, up, z[high])
    return noise.reshape(len(noise), -1).T


def tally(simulations: Iterable[Simulation], *, decorrelate: bool = True) -> Tally:
    """Of the headline, whether or not a warning came with it."""
    misses, cut = [], []
    for simulation in simulations:
        try:
            found = analyse(simulation, lambda x: Problem(x).solve(), Options(decorrelate))
        except MBARError:
            misses.append(np.nan)
            continue
        misses.append(abs(found.total.value - TRUTH) / found.total.error)
        cut.append(bool(found.simulation.origins.dropped))
    given = np.array(misses)[~np.isnan(misses)]
    withheld = 1 - len(given) / len(misses)
    return Tally(withheld, sum(cut) / len(misses), (given < 1).mean(), (given > FAR).mean())

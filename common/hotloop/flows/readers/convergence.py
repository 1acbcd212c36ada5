"""Whether Markov chains have converged; and if not, which rows to drop."""

import numpy as np
from numpy.typing import NDArray

from hotloop.flows.backend import Floats, Integers, Mask
from hotloop.flows.chain import Chain

AGREED = 0.2  # Gelman and Rubin's R - 1, up to which chains agree
MOST_NAMED = 5
TENTHS = 10


def chains_disagree(chain: Chain, which: Integers, numbers: NDArray[np.generic]) -> bool:
    """`which` is each row's index into `numbers`, the chains' own."""
    if len(numbers) < 2 or len(which) < 50 * len(numbers):
        return False
    ratios = _gelman_rubin(chain, which, np.ones(len(which), bool))
    if ratios.max() <= AGREED:
        return False
    worst = chain.names[ratios.argmax()]
    cure = _cure(chain, which, numbers)
    chain.warnings.append(f"the chains disagree: R - 1 is {ratios.max():.2g} for {worst}. {cure}")
    return True


def warn_of_burn_in(chain: Chain, which: Integers) -> None:
    """Chains that began at one far place agree with each other, so compare early and late rows."""
    tenth, weights = _tenths(which), chain.weights
    late, masses = weights * (tenth >= TENTHS // 2), np.bincount(tenth, weights, TENTHS)
    if not masses.all():
        return
    squares = np.empty((len(chain.names), TENTHS))
    for row, x in zip(squares, chain.x.T, strict=True):
        square = (x - np.average(x, weights=late)) ** 2
        row[:] = np.bincount(tenth, weights * square) / masses
        row /= max(np.average(square, weights=late), 1e-300)
    if squares[:, 0].max() > 6 and (drop := int((squares.max(0) < 2.5).argmax())):
        chain.warnings.append(
            f"the first rows of {chain.names[squares[:, 0].argmax()]} lie far from the later "
            f"ones, as burn-in does. Drop the first {drop / TENTHS:.0%} of those now fitted, "
            f"as with burn_in={drop / TENTHS}"
        )


def _cure(chain: Chain, which: Integers, numbers: NDArray[np.generic]) -> str:
    tenth = _tenths(which)
    for drop in (1, 2, 3, 5):
        if _gelman_rubin(chain, which, tenth >= drop).max() <= AGREED / 2:
            return (
                f"They agree without their first {drop / TENTHS:.0%}: try burn_in={drop / TENTHS}"
            )

    strays: list[int] = []
    masses = np.bincount(which, chain.weights)
    means = np.array([np.bincount(which, chain.weights * x) / masses for x in chain.x.T]).T
    distances = (abs(means - np.median(means, 0)) / chain.x.std(0)).max(1)
    for stray in np.argsort(-distances)[: min((len(numbers) - 1) // 2, MOST_NAMED)]:
        strays.append(stray)
        if _gelman_rubin(chain, which, ~np.isin(which, strays)).max() <= AGREED:
            names = [f"{n:g}" if isinstance(n, float) else str(n) for n in numbers[strays].tolist()]
            return (
                f"The rest agree without chain {' and '.join(names)}. If it is stuck, and has not "
                f"found another mode, leave it out with 'skip_chains=[{','.join(names)}]'"
            )
    return "Neither burn_in nor leaving a few out mends that: they need to run for longer"


def _gelman_rubin(chain: Chain, which: Integers, kept: Mask) -> Floats:
    """For each parameter: the variance of the chains' means, over that within them."""
    weights = chain.weights * kept
    masses, ratios = np.bincount(which, weights), []
    for x in chain.x.T:
        means = np.bincount(which, weights * x) / np.maximum(masses, 1e-300)
        within = np.average((x - means[which]) ** 2, weights=weights)
        ratios.append(means[masses > 0].var(ddof=1) / max(within, 1e-300))
    return np.array(ratios)


def _tenths(which: Integers) -> Integers:
    """Of its own chain, that each row is in. The rows come one chain after another."""
    lengths = np.bincount(which)
    return (
        (np.arange(len(which)) - (np.cumsum(lengths) - lengths)[which]) * TENTHS // lengths[which]
    )

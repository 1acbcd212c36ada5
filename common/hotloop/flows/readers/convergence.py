"""Whether Markov chains have converged, and which of them are stuck."""

from typing import Any

import numpy as np

from hotloop.flows.backend import Floats, Integers, Mask
from hotloop.flows.chain import Chain

AGREED = 0.2  # Gelman and Rubin's R - 1, up to which chains agree
FROZEN = 0.05  # of a typical chain's spread
FAR = 5  # standard deviations of a typical chain
NEGLIGIBLE = 7  # nats of posterior, beyond what a mode's volume could make up for
MANY_WALKERS = 8
MOST_NAMED = 5


def stuck(x: Floats, log_p: Floats | None, which: Integers) -> Mask:
    """Of each chain: it stands still, or ends far from the others where the posterior is low.

    With no posterior to tell, it may have found another mode. Only a few of many walkers then go.
    """
    lengths = np.bincount(which)
    late = np.arange(len(x)) - (np.cumsum(lengths) - lengths)[which] >= lengths[which] // 2
    if len(lengths) < 2 or lengths.min() < 20:
        return np.zeros(len(lengths), bool)

    def moments(values: Floats) -> tuple[Floats, Floats]:
        counts = np.bincount(which[late])
        means = np.bincount(which[late], values[late]) / counts
        return means, (np.bincount(which[late], (values - means[which])[late] ** 2) / counts) ** 0.5

    means, spreads = np.transpose([moments(column) for column in x.T], (1, 2, 0))
    typical = np.quantile(spreads, 0.5, axis=0, method="higher") + 1e-300
    is_frozen = (spreads < FROZEN * typical).all(1)
    if log_p is not None:
        level, _ = moments(log_p)
        room = np.log(np.maximum(spreads / spreads[level.argmax()].clip(1e-300), 1)).sum(1)
        is_low = level + room < level[~is_frozen].max() - NEGLIGIBLE - x.shape[1] / 2
        return is_frozen | is_low
    is_far = (abs(means - np.median(means, 0)) > FAR * typical).any(1)
    return is_frozen | (is_far & (is_far.sum() <= len(lengths) // MANY_WALKERS))


def disagreement(chain: Chain, which: Integers, numbers: Any) -> str | None:
    """`which` is each row's index into `numbers`, the chains' own. One chain has its halves."""
    if is_alone := len(numbers) < 2:
        which = (np.arange(len(which)) >= len(which) // 2).astype(np.intp)
    if len(which) < 50 * (which.max() + 1):
        return None
    ratios = _gelman_rubin(chain, which, np.ones(len(which), bool))
    if ratios.max() <= AGREED:
        return None
    finding = f"disagree: R - 1 is {ratios.max():.2g} for {chain.names[ratios.argmax()]}"
    if is_alone:
        return f"the chain's halves {finding}. It needs to run for longer"
    return f"the chains {finding}. {_cure(chain, which, numbers)}"


def listed(numbers: Any) -> list[str]:
    return [f"{n:g}" if isinstance(n, float) else str(n) for n in numbers.tolist()]


def _cure(chain: Chain, which: Integers, numbers: Any) -> str:
    strays: list[int] = []
    masses = np.bincount(which, chain.weights)
    means = np.array([np.bincount(which, chain.weights * x) / masses for x in chain.x.T]).T
    distances = (abs(means - np.median(means, 0)) / chain.x.std(0)).max(1)
    for stray in np.argsort(-distances)[: min((len(numbers) - 1) // 2, MOST_NAMED)]:
        strays.append(stray)
        if _gelman_rubin(chain, which, ~np.isin(which, strays)).max() <= AGREED:
            names = listed(numbers[strays])
            return (
                f"The rest agree without chain {' and '.join(names)}. If it is stuck, and has not "
                f"found another mode, leave it out with 'skip_chains=[{','.join(names)}]'"
            )
    return "Leaving a few out does not mend that: they need to run for longer"


def _gelman_rubin(chain: Chain, which: Integers, kept: Mask) -> Floats:
    """For each parameter: the variance of the chains' means, over that within them."""
    weights = chain.weights * kept
    masses, ratios = np.bincount(which, weights), []
    for x in chain.x.T:
        means = np.bincount(which, weights * x) / np.maximum(masses, 1e-300)
        within = np.average((x - means[which]) ** 2, weights=weights)
        ratios.append(means[masses > 0].var(ddof=1) / max(within, 1e-300))
    return np.array(ratios)

"""Whether samples come from the states that their places in `u_kn` imply.

MBAR's solution does not depend on which state drew which sample, so it can judge that claim.
"""

import numpy as np

from hotloop.mbar.mixture import Mixture

SIGNIFICANT = 6  # standard errors
DOUBTFUL, UNRELATED = 0.8, 0.5
MISLABELLED = (
    "the samples do not look drawn from the states that N_k gives them. Are the columns grouped "
    "by replica or by time, rather than by state? If so, give each sample's state as state_n."
)
AS_GIVEN = "Without it, only decorrelate=false gives a number, which takes them as independent."


def likeness(mixture: Mixture) -> float:
    """1 if samples resemble their own states as much as they should, and 0 if only by chance."""
    counts = mixture.counts
    state = np.repeat(np.arange(len(counts)), counts.astype(np.intp))
    own = np.concatenate(
        [
            np.take_along_axis(weights, state[None, part], axis=0)[0]
            for part, weights, _ in mixture.blocks()
        ]
    )
    own *= counts[state]
    expected, by_chance = np.trace(mixture.shared), counts @ counts / counts.sum()
    if expected - own.sum() < SIGNIFICANT * own.std() * np.sqrt(len(own)) + 1e-6 * len(own):
        return 1.0
    return float((own.sum() - by_chance) / (expected - by_chance))

"""How a series relaxes from its start, and how much of it to cut for that."""

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.special import softmax, stdtr

from hotloop.mbar.correlation.variance import long_run
from hotloop.mbar.energies import Floats

FEWEST_BLOCKS = 12
DECAY_TIMES = np.geomspace(0.002, 0.7, 36)  # as parts of a run
JUMP_TIMES = np.geomspace(0.01, 0.5, 36)
JUMP_ODDS = 0.03  # against a decay, before the data are seen
NEGLIGIBLE = 0.3  # standard errors of bias
LONGER = np.geomspace(1.5, 1000, 60)


class Relaxation(NamedTuple):
    chance: float = 1.0  # that noise alone looks as much like one shape
    cut: float = 0.0  # the part of each series to drop
    bias: float = 0.0  # that is left even so, in standard errors
    longer: float = 1.0  # how many times as long a run would leave none


def relaxation(sums: Floats, most: float) -> Relaxation:
    """Of the total of `sums[series, block]`. A drift that noise hides in each series shows there.

    Every shape, an exponential decay or a jump, counts by how well it fits. `most` may be cut.
    """
    blocks = sums.shape[1]
    if blocks < FEWEST_BLOCKS or not np.ptp(sums):
        return Relaxation()
    shapes, units, sizes = _shapes(blocks)
    amplitudes = units @ sums.sum(axis=0)
    best = units[abs(amplitudes).argmax()]
    noise = long_run(sums - np.outer(sums @ best, best), np.full(len(sums), blocks), fitted=2)
    scores = abs(amplitudes) / np.sqrt(noise.variance / blocks + 1e-12 * amplitudes @ amplitudes)

    odds = np.r_[np.ones(len(DECAY_TIMES)), np.full(len(JUMP_TIMES), JUMP_ODDS)]
    weights = softmax(scores**2 / 2 + np.log(odds))
    left = np.arange(blocks, 0, -1)
    tails = np.cumsum(shapes[:, ::-1], axis=1)[:, ::-1] / np.sqrt(left)  # from each cut on
    bias = np.sqrt(weights @ np.square(tails * (scores / sizes)[:, None]))
    cut = min(int(np.argmax(np.r_[bias, 0] < NEGLIGIBLE)), int(most * blocks))

    slow = int(scores[: len(DECAY_TIMES)].argmax())
    time, height = DECAY_TIMES[slow], scores[slow] / sizes[slow] * np.sqrt(blocks)
    later = height * time * np.exp(-LONGER / 2 / time) / np.sqrt(LONGER / 2)
    longer = LONGER[np.argmax(later < NEGLIGIBLE)]
    chance = 2 * stdtr(noise.freedom, -scores.max())
    return Relaxation(float(chance), cut / blocks, float(bias[cut]), float(longer))


@cache
def _shapes(blocks: int) -> tuple[Floats, Floats, Floats]:
    """Each shape; the same less its mean, at a length of 1; and the length that it had."""
    time = np.arange(blocks) / blocks
    shapes = np.r_[np.exp(-time / DECAY_TIMES[:, None]), time < JUMP_TIMES[:, None]]
    centred = shapes - shapes.mean(axis=1, keepdims=True)
    sizes = np.linalg.norm(centred, axis=1)
    return shapes, centred / sizes[:, None], sizes

"""Where Markov chains stop remembering their start."""

import numpy as np
from scipy import fft
from scipy.ndimage import uniform_filter1d
from scipy.special import ndtri

from hotloop.flows.backend import Floats, Integers

SHORTEST = 40  # rows
MOST_ROWS = 20_000  # of all the chains' last halves, that the start is set against
TAIL = 4  # twice the scores that a normal's last tenth spans
MOST_CUT = 0.5
UNUSUAL, UNUSUAL_ALONE = 5.0, 6.0  # standard errors


def burn_in(x: Floats, log_p: Floats | None, which: Integers) -> tuple[Integers, bool]:
    """The rows that each chain loses, and whether they have all settled by their half.

    A start counts only if it is far more unusual than anything in the chains' last halves: in a
    parameter, in its distance from the centre, or in its posterior.
    """
    lengths = np.bincount(which)
    starts, cuts = np.cumsum(lengths) - lengths, np.zeros(len(lengths))
    judged = np.flatnonzero(lengths >= SHORTEST)
    late = np.flatnonzero(np.arange(len(x)) - starts[which] >= lengths[which] // 2)
    late = late[:: len(late) // MOST_ROWS + 1]
    features = [*x.T, _distances(x, x[late]), *([] if log_p is None else [log_p])]
    for feature in features if len(judged) else ():
        scores = _normal_scores(feature, feature[late])
        each = [scores[starts[k] : starts[k] + lengths[k]] for k in judged]
        shortest = min(map(len, each))
        memory = _memory(np.array([series[-(shortest // 2) :] for series in each]))
        together = np.sum([series[:shortest] for series in each], axis=0) / np.sqrt(len(each))
        together /= max(together[shortest // 2 :].std(), 1)  # walkers may move as one
        cuts = np.maximum(cuts, _end_of_start(together, memory, UNUSUAL))
        alone = [_end_of_start(series, memory, UNUSUAL_ALONE) for series in each]
        cuts[judged] = np.maximum(cuts[judged], alone)
    has_settled = bool((cuts <= 1.5 * MOST_CUT * lengths)[judged].all())
    return np.minimum(np.ceil(cuts), MOST_CUT * lengths).astype(np.intp), has_settled


def _distances(x: Floats, late: Floats) -> Floats:
    mean, std = late.mean(0), late.std(0) + 1e-300
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(((late - mean) / std).T)))
    return np.square((x - mean) / std @ axes / np.sqrt(np.maximum(variances, 1e-12))).sum(1) ** 0.5


def _normal_scores(values: Floats, late: Floats) -> Floats:
    """By rank, so that heavy tails are not unusual; past the late rows, by each tail's width."""
    known, counts = np.unique(late, return_counts=True)
    scores = ndtri((np.cumsum(counts) - counts / 2) / len(late))
    found, (low, high) = np.interp(values, known, scores), np.quantile(late, [0.1, 0.9])
    for sign, end, inner in (-1, known[0], low), (1, known[-1], high):
        beyond = np.maximum(sign * (values - end), 0) / (
            abs(end - inner) + 1e-3 * np.ptp(known) + 1e-100
        )
        found += sign * np.minimum(TAIL * (np.sqrt(1 + beyond) - 1), 30)
    return found


def _memory(rows: Floats) -> int:
    """The chains' autocorrelation time."""
    power = np.square(abs(fft.rfft(rows - rows.mean(), 2 * rows.shape[1]))).sum(0)
    sums = fft.irfft(power)[: rows.shape[1]]
    end = np.argmax(np.r_[sums, 0] <= 0)
    return max(round(2 * sums[:end].sum() / (sums[0] + 1e-300) - 1), 1)


def _end_of_start(scores: Floats, memory: int, unusual: float) -> float:
    """Half as late again as when an unusual start first comes back to the middle; else 0."""
    smoothed = uniform_filter1d(scores, memory, mode="nearest")
    back = max(int(np.argmax(np.r_[smoothed * smoothed[0], 0] <= 0)), 1)
    counts = np.arange(1, back + 1)
    surprise = np.cumsum(scores[:back]) / np.sqrt(counts * np.minimum(counts, memory))
    return 1.5 * back if abs(surprise).max() > unusual else 0

"""Bennett's acceptance ratio, between two states."""

import numpy as np
from scipy.special import expit

from hotloop.mbar.checks.overlap import LEAST_SHARED
from hotloop.mbar.energies import Energies, Floats

FARTHEST = 1e12  # kT; beyond it, work is a clash
MAX_ITERATIONS = 200


def bar(energies: Energies, i: int, j: int) -> tuple[float, float, Floats, Floats]:
    """f_j - f_i, its error, and the influence of each state's samples. NaN without overlap.

    A sample that lacks the other state's energy does not count.
    """
    u = energies.u_kn
    works = [u[j, own] - u[i, own] for own in map(energies.columns_of, (i, j))]
    known = [~np.isnan(work) for work in works]
    forward, reverse = (work[mask] for work, mask in zip(works, known, strict=True))
    failed = np.nan, np.nan, np.zeros(len(works[0])), np.zeros(len(works[1]))
    if not (len(forward) and len(reverse)):
        return failed
    odds = np.log(len(reverse) / len(forward))

    # Newton's method, within a bracket that is halved when a step would leave it.
    middles = np.clip([np.median(forward), np.median(reverse)], -FARTHEST, FARTHEST)
    f, low, high = middles.mean(), middles.min() - 100, middles.max() + 100
    for _ in range(MAX_ITERATIONS):
        # The chance that each sample of i is taken for one of j, and the reverse.
        as_j, as_i = expit(odds + f - forward), expit(reverse - odds - f)
        surplus, shared = as_j.sum() - as_i.sum(), as_j @ (1 - as_j) + as_i @ (1 - as_i)
        step = surplus / max(shared, 1e-200)
        if abs(step) < 1e-12 * max(abs(f), 1):
            break
        low, high = (low, f) if surplus > 0 else (f, high)
        f = f - step if low < f - step < high else (low + high) / 2
    else:
        return failed
    if shared < LEAST_SHARED:
        return failed
    _, _, before, after = failed
    before[known[0]], after[known[1]] = (as_j.mean() - as_j) / shared, (as_i - as_i.mean()) / shared
    variance = float(1 / shared - 1 / len(forward) - 1 / len(reverse))
    return f, np.sqrt(max(variance, 0)), before, after

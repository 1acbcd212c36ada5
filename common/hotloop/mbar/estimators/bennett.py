"""Bennett's acceptance ratio, between two states, and the average that one alone allows."""

import numpy as np
from scipy.special import expit

from hotloop.mbar.checks.overlap import FEW_SAMPLES, LEAST_SHARED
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


def one_way(energies: Energies, i: int, j: int) -> tuple[float, float, Floats, Floats]:
    """As `bar`, by Zwanzig's exponential average over whichever state has the other's energies.

    NaN if few samples carry it, as it is then biased by more than its error shows.
    """
    u, (before, after) = energies.u_kn, (np.zeros(energies.N_k[k]) for k in (i, j))
    for start, end, sign, influence in (i, j, 1, before), (j, i, -1, after):
        own = energies.columns_of(start)
        work = u[end, own] - u[start, own]
        known = ~np.isnan(work)
        if not np.isfinite(work).any():
            continue
        least = work[known].min()
        terms = np.exp(least - work[known])
        shares = terms / terms.sum()
        if 1 / (shares @ shares) >= min(FEW_SAMPLES, len(shares) / 2):
            influence[known] = sign * (1 / len(shares) - shares)
            f = sign * (least - np.log(terms.mean()))
            return f, float(np.linalg.norm(influence)), before, after
    return np.nan, np.nan, before, after


def goes_both_ways(energies: Energies, i: int, j: int) -> bool:
    works = energies.u_kn[j, energies.columns_of(i)], energies.u_kn[i, energies.columns_of(j)]
    return not any(np.isnan(work).all() for work in works)

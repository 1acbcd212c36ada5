"""Bootstrap replicates, many at a time. A resampling is a weight for each sample, not a copy."""

from collections.abc import Iterator, Sized
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import AfterValidator, Field

from hotloop.inputs import InputError
from hotloop.mbar.energies import Floats, Integers, column_blocks
from hotloop.mbar.mixture import Mixture
from hotloop.mbar.problem import Problem
from hotloop.mbar.samples import release_copies

MAX_REPLICATES = 100_000
PRECISION = 1e-7  # kT, far below any error that replicates could show
QUICK_ITERATIONS = 25
BATCH_NUMBERS = 2**21


def _not_one(replicates: int) -> int:
    if replicates == 1:
        raise ValueError("needs 0, or 2 or more replicates; 200 is usual")
    return replicates


Replicates = Annotated[int, Field(ge=0, le=MAX_REPLICATES), AfterValidator(_not_one)]


def replicate(mixture: Mixture, replicates: int, seed: int, signals: Sized = ()) -> Floats:
    """Once there is a signal, the replicates so far."""
    if not 2 <= replicates <= MAX_REPLICATES:
        raise InputError(f"a bootstrap needs 2 to {MAX_REPLICATES:,} replicates, not {replicates}")
    release_copies()  # the weights below are as large as the solver's copy
    u_kn = mixture.energies.u_kn
    f = mixture.free_energies(u_kn)
    weights = mixture.weights(u_kn, f, slice(None))
    rows = [np.zeros((0, len(f)))]
    for draws in resamplings(mixture.energies.N_k, replicates, seed):
        shifts, settled = _near_the_solution(mixture, weights, draws)
        for index in np.flatnonzero(~settled):
            if not signals:
                shifts[index] = _from_scratch(mixture, draws[index]) - f
        if signals:
            break
        rows.append(f + shifts)
    every = np.concatenate(rows)
    return every - every[:, :1]


def reweighted(mixture: Mixture, rows: Floats, seed: int, u_ln: Floats, A_ln: Floats) -> Floats:
    """These states' free energies and means, in each of the replicates that `seed` gave."""
    u_kn, sampled = mixture.energies.u_kn, mixture.energies.sampled
    shares = mixture.counts[:, None] * mixture.weights(u_kn[sampled], mixture.f, slice(None))
    f = mixture.free_energies(u_ln)
    weights = mixture.weights(u_ln, f, slice(None))
    weighted = weights * np.where(u_ln < np.inf, A_ln, 0)
    shifts = rows[:, sampled] - mixture.f
    factors, found = np.exp(shifts - shifts.max(axis=1, keepdims=True)), []
    for draws in resamplings(mixture.energies.N_k, len(rows), seed):
        draws /= factors[: len(draws)] @ shares
        sums, factors = draws @ weights.T, factors[len(draws) :]
        found.append([f - np.log(sums), draws @ weighted.T / sums])
    return np.concatenate(found, axis=1)


def resamplings(N_k: Integers, replicates: int, seed: int) -> Iterator[Floats]:
    """Batches of rows that say how often each sample was drawn, within its own state."""
    generator, samples = np.random.default_rng(seed), int(N_k.sum())
    first, choices = np.repeat(np.cumsum(N_k) - N_k, N_k), np.repeat(N_k, N_k).astype(float)
    batch = max(BATCH_NUMBERS // samples, 1)
    for start in range(0, replicates, batch):
        draws = np.empty((min(batch, replicates - start), samples))
        for row in draws:
            picks = first + (generator.random(samples) * choices).astype(np.intp)
            row[:] = np.bincount(picks, minlength=samples)
        yield draws


def _near_the_solution(
    mixture: Mixture, weights: Floats, draws: Floats
) -> tuple[Floats, NDArray[np.bool_]]:
    """Newton's method with the full data's Hessian: an iteration is two matrix products."""
    sampled, counts = mixture.energies.sampled, mixture.counts
    shifts, factors = np.zeros((len(draws), len(sampled))), np.zeros((len(draws), len(weights)))
    with np.errstate(all="ignore"):  # a replicate that runs away is solved again from scratch
        for _ in range(QUICK_ITERATIONS):
            factors[:, sampled] = counts * np.exp(shifts)
            sums = np.zeros_like(factors)
            for part in column_blocks(draws):
                density = factors @ weights[:, part]
                sums += np.divide(draws[:, part], density, out=density) @ weights[:, part].T
            steps = ((factors * sums)[:, sampled] - counts) @ mixture.inverse_hessian
            shifts -= steps
            if (settled := abs(steps).max(axis=1) < PRECISION).all():
                break
        return -np.log(sums), settled & (sums > 1e-100).all(axis=1)


def _from_scratch(mixture: Mixture, draws: Floats) -> Floats:
    solved, _ = Problem(mixture.energies, mixture.f, draws).solve()
    with np.errstate(divide="ignore"):
        penalty = -np.log(draws)
    return np.array(
        [solved.free_energies((u_n + penalty)[None])[0] for u_n in mixture.energies.u_kn]
    )

"""A second opinion on an estimate, from parts of the data."""

from collections.abc import Callable, Sized
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hotloop.mbar.checks.overlap import MBARError, require_connected
from hotloop.mbar.energies import Floats, column_blocks
from hotloop.mbar.estimate import Measured
from hotloop.mbar.frames.origins import Mask, Origins
from hotloop.mbar.mixture import Mixture
from hotloop.mbar.problem import Problem
from hotloop.mbar.samples import release_copies

QUICK_ITERATIONS, LONGEST_STEP, PRECISION = 10, 5, 1e-8  # the last two in kT
Partial = Callable[[Mask], tuple[float, float]]  # the estimate and its error, from some samples


class Convergence(NamedTuple):
    """From end to end. NaN where a part is too small to connect them."""

    fractions: Floats
    forward: Measured  # from the first part of each run's samples
    backward: Measured  # from the last part


def convergence(mixture: Mixture, parts: int, signals: Sized = ()) -> Convergence | None:
    """Of MBAR, with one run for each state."""
    origins = Origins.in_order(mixture.energies.N_k)
    return over_time(
        mbar_of_part(mixture, origins, (0, len(mixture.energies.N_k) - 1)), origins, parts, signals
    )


def over_time(of_part: Partial, origins: Origins, parts: int, signals: Sized) -> Convergence | None:
    """None, once there is a signal."""
    lengths = np.array([own.stop - own.start for _, own in origins.series()])
    place = np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)
    whole, curves = of_part(place >= 0), []
    for order in place, np.repeat(lengths, lengths) - 1 - place:
        found = []
        for part in range(1, parts):
            if signals:
                return None
            found.append(of_part(order < np.repeat(-(-lengths * part // parts), lengths)))
        curves.append(Measured(*np.transpose([*found, whole])))
    return None if signals else Convergence(np.arange(1, parts + 1) / parts, *curves)


def mbar_of_part(mixture: Mixture, origins: Origins, ends: tuple[int, int]) -> Partial:
    """Between the sampled states nearest these ends. Each sampled state must keep some samples."""
    first, last = (abs(mixture.energies.sampled - end).argmin() for end in ends)
    release_copies()  # the weights are as large as the solver's copy
    u_kn, sampled = mixture.energies.u_kn, mixture.energies.sampled
    weights = np.empty((len(sampled), u_kn.shape[1]))
    for columns, block, _ in mixture.blocks():
        weights[:, columns] = block

    def estimate(kept: Mask) -> tuple[float, float]:
        part = mixture
        if not kept.all():
            # Weights of 0 and 1 select the samples, as a copy of them could double the memory.
            counts = np.bincount(origins.state[kept], minlength=len(mixture.energies.N_k))
            energies = replace(mixture.energies, N_k=counts)
            try:
                near = _near(replace(mixture, energies=energies), weights, kept)
                part = near or Problem(energies, mixture.f, 1.0 * kept).solve()[0]
                require_connected(part)
            except MBARError:
                return np.nan, np.nan
        return part.f[last] - part.f[first], part.difference_errors(part.gram)[first, last]

    return estimate


def _near(mixture: Mixture, weights: Floats, kept: Mask) -> Mixture | None:
    """Plain Newton steps from the whole's solution, which need no exponentials or compilation."""
    start, shift = mixture.f, np.zeros(len(mixture.f))
    for _ in range(QUICK_ITERATIONS):
        scales, shared = mixture.counts * np.exp(shift), np.zeros_like(mixture.shared)
        for columns in column_blocks(weights):
            shares = weights[:, columns].compress(kept[columns], axis=1)
            shares /= scales @ shares
            shared += shares @ shares.T
        mixture = replace(mixture, f=start + shift, shared=shared * np.outer(scales, scales))
        step = mixture.inverse_hessian @ mixture.gradient
        if not abs(step).max() < LONGEST_STEP:
            break
        shift = shift - step
        if abs(step).max() < PRECISION:
            return replace(mixture, f=start + shift)
    return None

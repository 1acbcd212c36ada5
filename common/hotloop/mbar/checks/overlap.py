"""Whether the samples tie the states together. A small gradient proves nothing if they do not."""

import numpy as np
from numpy.typing import NDArray

from hotloop.mbar.energies import Energies, Floats, Integers
from hotloop.mbar.mixture import Mixture

LEAST_SHARED = 1e-8  # samples; less would mean an error of over 10,000 kT
POOR_OVERLAP = 0.03  # the rule of thumb of Klimovich, Shirts and Mobley (2015)
FEW_SAMPLES, NO_SAMPLES = 50, 2  # effective ones, in a state that was not sampled


class _ArithmeticError(ArithmeticError):
    """Python lets a class gain bases, as `MBARError` gains pymbar's, only below one of its own."""


class MBARError(_ArithmeticError):
    """No number can be trusted: the solver did not converge, or `states` overlap with no others."""

    def __init__(self, message: str, states: tuple[int, ...] = ()) -> None:
        super().__init__(message)
        self.states = states


class TooShort(MBARError):
    """The runs cannot tell the answer's error, unless they are `longer` times as long."""

    def __init__(self, cause: str, longer: float) -> None:
        self.longer = max(float(f"{longer:.1g}"), 2)
        super().__init__(
            f"the runs are too short to tell, as {cause}. They must be at least {self.longer:g} "
            "times as long. If the frames are independent and not in order of time, add "
            "decorrelate=false."
        )


class OverlapWarning(UserWarning):
    """There is an answer, but so few samples support it that its error may be too small."""


def no_convergence(mixture: Mixture, tolerance: float, iterations: int) -> MBARError:
    misfit = abs(mixture.gradient) / mixture.counts
    worst = mixture.energies.sampled[~(misfit < misfit.max() / 10)]
    return MBARError(
        f"no convergence in {iterations:,} iterations: the residual is {misfit.max():.1e}, above "
        f"the tolerance of {tolerance:g}, and is worst in {mixture.energies.describe(worst)}. "
        "Allow more iterations, or check that those states overlap with the others.",
        tuple(worst.tolist()),
    )


def require_connected(mixture: Mixture) -> None:
    # Across a gap, the solver stops when the link has shrunk to the size of the gradient.
    least = np.clip(10 * abs(mixture.gradient).max(), LEAST_SHARED, 1e-2)
    if groups := _separate_groups(mixture, mixture.shared > least):
        raise MBARError(
            f"{_split(mixture.energies, groups, 'no')}, so the data say nothing of the free energy "
            "between them. Sample states in between.",
            tuple(np.concatenate(groups[1:]).tolist()),
        )


def poor_overlap(mixture: Mixture, errors: Floats) -> list[str]:
    """`errors` are those of the differences between the sampled states."""
    # For two states this is the overlap matrix's entry. For many it counts indirect paths too.
    inverse = 1 / mixture.counts
    overlap = np.maximum.outer(inverse, inverse) / (errors**2 + np.add.outer(inverse, inverse))
    groups = _separate_groups(mixture, overlap >= POOR_OVERLAP)
    if not groups:
        return []
    return [
        f"{_split(mixture.energies, groups, 'poor')}. Differences between them may be off by more "
        "than their errors, and a bootstrap's errors cannot show it. Sample states in between."
    ]


def require_reached(energies: Energies, states: Integers, effective: Floats) -> list[str]:
    """For states that only reweighting reaches. Returns a warning if few samples do."""
    if len(lost := states[effective < NO_SAMPLES]):
        raise MBARError(
            f"there is no overlap between the samples and the unsampled {energies.describe(lost)}: "
            f"fewer than {NO_SAMPLES} carry weight there. Sample closer, or leave it out.",
            tuple(lost.tolist()),
        )
    if not len(thin := states[effective < FEW_SAMPLES]):
        return []
    return [
        f"fewer than {FEW_SAMPLES} samples carry weight in the unsampled "
        f"{energies.describe(thin)}, so the error there may be too small."
    ]


def _separate_groups(mixture: Mixture, linked: NDArray[np.bool_]) -> list[Integers]:
    """The graph's components, the largest first, or none if it is in one piece."""
    left, groups = np.ones(len(linked), bool), []
    while left.any():
        group = frontier = np.arange(len(left)) == left.argmax()
        while (frontier := linked[frontier].any(axis=0) & ~group).any():
            group = group | frontier
        groups.append(mixture.energies.sampled[group])
        left &= ~group
    return sorted(groups, key=len, reverse=True) if len(groups) > 1 else []


def _split(energies: Energies, groups: list[Integers], quality: str) -> str:
    named = [energies.describe(group) for group in groups[:6]]
    more = f"; and {len(groups) - 6} more groups" if len(groups) > 6 else ""
    if len(groups) == 2:
        return f"there is {quality} overlap between {named[1]} and {named[0]}"
    return f"there is {quality} overlap between these groups: {'; '.join(named)}{more}"

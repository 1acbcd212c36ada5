"""Free energies and means in any states, with all that their errors have in common."""

from typing import NamedTuple

import numpy as np

from hotloop.mbar.energies import Energies, Floats, column_blocks
from hotloop.mbar.mixture import Mixture, errors_of_differences

LEAST_VARIANCE = 0.05  # kT², of a whole energy; one harmonic degree of freedom has ten times that
ONLY_DIFFERENCES = (
    "enthalpy and entropy need each sample's whole energy in every state, but these barely vary in "
    "the state that drew them, so are differences from it. (GROMACS needs dhdl-print-energy.)"
)


class Moments(NamedTuple):
    f: Floats
    mean: Floats
    covariance: Floats  # of every f, and then every mean. Of f, only differences have a meaning

    def differences(self, of_f: float, of_mean: float) -> tuple[Floats, Floats]:
        """[i, j]: the change in this sum of f and the mean from state i to j, and its error."""
        values = of_f * self.f + of_mean * self.mean
        mixing = np.kron([of_f, of_mean], np.eye(len(values)))
        return values - values[:, None], errors_of_differences(mixing @ self.covariance @ mixing.T)


def moments(
    mixture: Mixture, u_ln: Floats, A_ln: Floats, *, with_errors_of_f: bool = True
) -> Moments:
    """`A_ln` has one row, or one for each state. It may be infinite where `u_ln` is."""
    f, mean = mixture.free_energies(u_ln), np.zeros(len(u_ln))

    def values(part: slice) -> Floats:
        return np.where(u_ln[:, part] < np.inf, A_ln[:, part], 0)

    for part in column_blocks(u_ln):
        mean += (mixture.weights(u_ln, f, part) * values(part)).sum(axis=1)
    size = 2 * len(u_ln)
    gram, overlaps = np.zeros((size, size)), np.zeros((len(mixture.f), size))
    for part, sampled, _ in mixture.blocks():
        weights = mixture.weights(u_ln, f, part)
        terms = np.r_[-weights, weights * (values(part) - mean[:, None])]
        gram += terms @ terms.T
        overlaps += sampled @ terms.T
    added = mixture.whitened(overlaps)
    return Moments(f, mean, gram + added.T @ added if with_errors_of_f else gram)


def has_whole_energies(energies: Energies) -> bool:
    own = (energies.u_kn[k, energies.columns_of(k)] for k in energies.sampled)
    return max(u.var() for u in own) > LEAST_VARIANCE

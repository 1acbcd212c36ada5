"""The solved states as one mixture that all samples came from, and reweighting out of it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hotloop.mbar.energies import Energies, Floats, column_blocks
from hotloop.mbar.samples import ridge

OUT_OF_REACH = 1e300  # the f of a state in which no sample is possible


@dataclass(frozen=True)
class Mixture:
    """Its arrays cover the sampled states only. W_kn is sample n's weight in state k."""

    energies: Energies
    f: Floats
    shared: Floats  # N_i N_j (W Wᵀ)_ij, as the solver left it

    @cached_property
    def counts(self) -> Floats:
        return self.energies.N_k[self.energies.sampled].astype(float)

    @cached_property
    def gram(self) -> Floats:
        """W Wᵀ."""
        return self.shared / np.outer(self.counts, self.counts)

    @cached_property
    def hessian(self) -> Floats:
        """A graph's Laplacian. Its diagonal is summed from the links, lest weak ones round away."""
        links = self.shared * (1 - np.eye(len(self.f)))
        return np.diag(links.sum(axis=1)) - links

    @cached_property
    def gradient(self) -> Floats:
        return self.shared.sum(axis=1) - self.counts

    @cached_property
    def inverse_hessian(self) -> Floats:
        """For gradients, which sum to zero."""
        return np.linalg.inv(self.hessian + ridge(self.counts))

    def blocks(self) -> Iterator[tuple[slice, Floats, Floats]]:
        """Some columns, the sampled states' weights there, and log Σ_k N_k exp(f_k - u_kn)."""
        u_kn, sampled = self.energies.u_kn, self.energies.sampled
        for part in column_blocks(u_kn):
            logs = u_kn[sampled, part]
            np.subtract(self.f[:, None], logs, out=logs)
            largest = logs.max(axis=0)
            logs -= largest
            weights = exp(logs)
            total = self.counts @ weights
            weights /= total
            yield part, weights, largest + np.log(total)

    @cached_property
    def log_density(self) -> Floats:
        return np.concatenate([log_density for _, _, log_density in self.blocks()])

    def free_energies(self, u_ln: Floats) -> Floats:
        """Of any states, sampled or not."""
        return -np.array([_log_sum_exp(-u_n - self.log_density) for u_n in u_ln])

    def weights(self, u_ln: Floats, f: Floats, part: slice) -> Floats:
        logs = f[:, None] - u_ln[:, part]
        logs -= self.log_density[part]
        return exp(logs)

    def extended(self, u_ln: Floats) -> tuple[Floats, Floats]:
        """f and W Wᵀ, over the sampled states followed by those of `u_ln`, in one pass."""
        if not len(u_ln):
            return self.f, self.gram
        cross, own = np.zeros((len(self.f), len(u_ln))), np.zeros((len(u_ln), len(u_ln)))
        unit = np.full(len(u_ln), -OUT_OF_REACH)  # the log of each state's largest weight so far
        for part, sampled, log_density in self.blocks():
            logs = -u_ln[:, part] - log_density
            old, unit = unit, np.maximum(unit, logs.max(axis=1))
            rescale, weights = exp(old - unit), exp(logs - unit[:, None])
            cross = cross * rescale + sampled @ weights.T
            own = own * np.outer(rescale, rescale) + weights @ weights.T
        total = self.counts @ cross  # since N_k W_kn sums to 1 over the states
        cross, own = cross / total, own / total / total[:, None]
        return np.r_[self.f, -unit - np.log(total)], np.block([[self.gram, cross], [cross.T, own]])

    def whitened(self, overlaps: Floats) -> Floats:
        """For sums Σ_n a_n with Σ_n a_n = 0 expected, and `overlaps` = W aᵀ: what f's errors add.

        The asymptotic covariance of such sums is a aᵀ + resultᵀ result. One state is pinned and no
        eigenvalue is cut off, as a pseudo-inverse would hide missing overlap.
        """
        factor = np.linalg.cholesky(self.hessian[1:, 1:])
        return np.linalg.solve(factor, self.counts[1:, None] * overlaps[1:])

    def difference_errors(self, gram: Floats) -> Floats:
        """Standard errors of f_j - f_i, from W Wᵀ over states that begin with the sampled ones."""
        added = self.whitened(gram[: len(self.f)])
        return errors_of_differences(gram + added.T @ added)


def errors_of_differences(covariance: Floats) -> Floats:
    """[i, j]: the standard error of x_j - x_i."""
    own = np.diag(covariance)
    return np.sqrt(np.maximum(own[:, None] + own - 2 * covariance, 0))


def exp(logs: Floats) -> Floats:
    """In place. Nothing falls below e⁻³⁰⁰, as subnormal products are very slow."""
    return np.exp(np.maximum(logs, -300, out=logs), out=logs)


def _log_sum_exp(logs: Floats) -> float:
    """Several times as fast as SciPy's."""
    largest = max(logs.max(), -OUT_OF_REACH)
    return largest + np.log(exp(logs - largest).sum())

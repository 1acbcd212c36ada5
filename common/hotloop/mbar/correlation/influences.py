"""What the samples of each block add to MBAR's estimates, to first order."""

from collections.abc import Callable

import numpy as np

from hotloop.mbar.correlation.timeline import Timeline
from hotloop.mbar.energies import Floats, Integers
from hotloop.mbar.estimators.moments import moments
from hotloop.mbar.estimators.profile import Bins
from hotloop.mbar.mixture import Mixture

ALL = slice(None)


class Influences:
    """Every estimate is a sum of weights, which depend on the samples through f as well.

    Results are [row, series, block]. Of free energies, only differences have a meaning.
    """

    def __init__(self, mixture: Mixture, timeline: Timeline) -> None:
        self._mixture, self._timeline = mixture, timeline
        u_kn, sampled = mixture.energies.u_kn, mixture.energies.sampled
        weights = (
            mixture.weights(u_kn[[k]], mixture.f[[row]], ALL)[0] for row, k in enumerate(sampled)
        )
        self._sampled = np.array([timeline.summed(each) for each in weights])

    def states(self) -> Floats:
        """On the free energy of every state that was solved."""
        energies = self._mixture.energies
        found = np.empty((len(energies.N_k), *self._timeline.shape))
        found[energies.sampled] = -self._sampled - self._through_f(self._mixture.gram)
        if (unsampled := energies.N_k == 0).any():
            found[unsampled] = self.free_energies(energies.u_kn[unsampled])
        return found

    def free_energies(self, u_ln: Floats) -> Floats:
        return -self._weighted(u_ln, lambda rows, part: np.ones(1))

    def means(self, u_ln: Floats, A_ln: Floats) -> Floats:
        """`A_ln` has one row, or one for each state."""
        values = np.broadcast_to(A_ln, u_ln.shape)
        mean = moments(self._mixture, u_ln, values).mean

        def deviations(rows: slice, part: slice) -> Floats:
            return np.where(u_ln[rows, part] < np.inf, values[rows, part] - mean[rows, None], 0)

        return self._weighted(u_ln, deviations)

    def bins(self, bins: Bins, chosen: Integers) -> Floats:
        own = [self._timeline.summed(bins.weights * (bins.bin_n == each)) for each in chosen]
        return -np.array(own) - self._through_f(bins.overlaps[:, chosen])

    def _weighted(self, u_ln: Floats, factor: Callable[[slice, slice], Floats]) -> Floats:
        mixture = self._mixture
        f = mixture.free_energies(u_ln)

        def terms(rows: slice, part: slice) -> Floats:
            return mixture.weights(u_ln[rows], f[rows], part) * factor(rows, part)

        overlaps = sum(sampled @ terms(ALL, part).T for part, sampled, _ in mixture.blocks())
        own = [self._timeline.summed(terms(slice(k, k + 1), ALL)[0]) for k in range(len(f))]
        return np.array(own) + self._through_f(np.asarray(overlaps))

    def _through_f(self, overlaps: Floats) -> Floats:
        counts = self._mixture.counts
        response = (overlaps.T * counts) @ self._mixture.inverse_hessian * counts
        return np.tensordot(response, self._sampled, 1)

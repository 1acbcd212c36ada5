"""What MBAR's solution tells: free energies, their errors, and averages in any state."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from hotloop.inputs import InputError
from hotloop.mbar.bootstrap import replicate
from hotloop.mbar.checks import labels, overlap
from hotloop.mbar.energies import Energies, Floats, Integers, as_floats, column_blocks, require_size
from hotloop.mbar.estimators.moments import ONLY_DIFFERENCES, has_whole_energies, moments
from hotloop.mbar.estimators.profile import Profile, histogram
from hotloop.mbar.mixture import OUT_OF_REACH, Mixture


class Measured(NamedTuple):
    value: Floats
    error: Floats  # asymptotic standard errors, for uncorrelated samples


@dataclass(frozen=True)
class Estimate:
    """In kT. Its methods read the `u_kn` that was solved, so leave that unchanged."""

    f: Floats  # f_k - f_0
    d_delta_f: Floats  # [i, j]: the standard error of f_j - f_i
    overlap: Floats  # [i, j]: the chance that a sample of state i could be taken for one of j
    effective_samples: Floats
    iterations: int
    warnings: list[str]
    _mixture: Mixture = field(repr=False)
    _order: Integers | slice = field(default_factory=lambda: slice(None), repr=False)  # by state

    @property
    def df(self) -> Floats:
        """The standard error of `f`."""
        return self.d_delta_f[0]

    @property
    def delta_f(self) -> Floats:
        """[i, j]: f_j - f_i."""
        return self.f - self.f[:, None]

    @classmethod
    def of(cls, mixture: Mixture, iterations: int, order: Integers | slice = slice(None)) -> Self:
        """`order` takes the caller's samples to the mixture's."""
        overlap.require_connected(mixture)
        energies, sampled = mixture.energies, len(mixture.f)
        unsampled = np.flatnonzero(energies.N_k == 0)
        f, gram, effective = _extended(mixture, energies.u_kn[unsampled])
        doubts = overlap.require_reached(energies, unsampled, effective[sampled:])
        errors = mixture.difference_errors(gram)
        doubts += overlap.poor_overlap(mixture, errors[:sampled, :sampled])

        states = np.argsort(np.r_[energies.sampled, unsampled])
        f, effective, both = f[states], effective[states], np.ix_(states, states)
        chances = gram[both] * energies.N_k
        return cls(f - f[0], errors[both], chances, effective, iterations, doubts, mixture, order)

    def perturbed(self, u_ln: ArrayLike) -> Measured:
        """f_l - f_0 of new states, from a row of the samples' energies for each."""
        mixture, rows = self._mixture, self._states("u_ln", u_ln)
        f, gram, effective = _extended(mixture, np.r_[mixture.energies.u_kn[:1], rows])
        first = len(mixture.f)
        _require_reached(rows, effective[first + 1 :])
        return Measured(
            f[first + 1 :] - f[first], mixture.difference_errors(gram)[first, first + 1 :]
        )

    def expectation(self, A_n: ArrayLike, u_ln: ArrayLike | None = None) -> Measured:
        """An observable's mean in each state, or in each of `u_ln`.

        `A_n` has a value for each sample, or a row of them for each state.
        """
        mixture, (states, values) = self._mixture, self._observed(A_n, u_ln)
        f, mean = mixture.free_energies(states), np.zeros(len(states))
        for part in column_blocks(states):
            mean += (mixture.weights(states, f, part) * values[:, part]).sum(axis=1)
        variance, overlaps = np.zeros(len(states)), np.zeros((len(mixture.f), len(states)))
        for part, sampled, _ in mixture.blocks():
            terms = mixture.weights(states, f, part) * (values[:, part] - mean[:, None])
            variance += np.square(terms).sum(axis=1)
            overlaps += sampled @ terms.T
        return Measured(mean, np.sqrt(variance + np.square(mixture.whitened(overlaps)).sum(axis=0)))

    def expectation_differences(self, A_n: ArrayLike, u_ln: ArrayLike | None = None) -> Measured:
        """[i, j]: the mean in state j less that in state i. The two share much of their error."""
        return Measured(*moments(self._mixture, *self._observed(A_n, u_ln)).differences(0, 1))

    def enthalpy_and_entropy(self, u_ln: ArrayLike | None = None) -> tuple[Measured, Measured]:
        """[i, j]: the change in mean reduced energy from state i to j, and in entropy, in k.

        The energies must be whole, with no offset by sample.
        """
        states = self._whole(u_ln)
        found = moments(self._mixture, states, states)
        return Measured(*found.differences(0, 1)), Measured(*found.differences(-1, 1))

    def profile(
        self, x_n: ArrayLike, edges: ArrayLike | Sequence[ArrayLike], u_n: ArrayLike | None = None
    ) -> Profile:
        """The free energy along a coordinate, in the state `u_n`; by default, with no bias.

        For several coordinates, give `x_n` a column and `edges` an array for each.
        """
        unbiased = np.zeros(self._mixture.energies.u_kn.shape[1])
        (target, *others) = self._states("u_n", unbiased if u_n is None else u_n)
        if others:
            raise InputError("u_n must be one state's energies")
        x = as_floats("x_n", x_n)
        bins = histogram(
            self._mixture, x[self._order] if x.shape[:1] == target.shape else x, edges, target
        )
        for caution in bins.require_reached():
            warnings.warn(caution, overlap.OverlapWarning, stacklevel=2)
        return bins.profile()

    def bootstrap(self, replicates: int = 200, seed: int = 0) -> Floats:
        """A row of `f` for each resampling of every state's samples. Take `.std(0, ddof=1)`."""
        rows = replicate(self._mixture, replicates, seed)
        if isinstance(self._order, slice) and labels.likeness(self._mixture) < labels.DOUBTFUL:
            warnings.warn(f"The bootstrap may be wrong: {labels.MISLABELLED}", stacklevel=2)
        return rows

    def _observed(self, A_n: ArrayLike, u_ln: ArrayLike | None) -> tuple[Floats, Floats]:
        states, values = self._reached(u_ln), np.atleast_2d(as_floats("A_n", A_n))
        if values.shape not in (states.shape, states[:1].shape) or not np.isfinite(values).all():
            raise InputError(f"A_n must be a finite number for each of {states.shape[1]:,} samples")
        return states, values[:, self._order]

    def _whole(self, u_ln: ArrayLike | None) -> Floats:
        if not has_whole_energies(self._mixture.energies):
            warnings.warn(ONLY_DIFFERENCES, stacklevel=3)
        return self._reached(u_ln)

    def _reached(self, u_ln: ArrayLike | None) -> Floats:
        """These states' energies, or by default those that were solved."""
        if u_ln is None:
            return self._mixture.energies.u_kn
        states = self._states("u_ln", u_ln)
        _require_reached(states, _extended(self._mixture, states)[2][len(self._mixture.f) :])
        return states

    def _states(self, name: str, u_ln: ArrayLike) -> Floats:
        rows, samples = np.atleast_2d(as_floats(name, u_ln)), self._mixture.energies.u_kn.shape[1]
        if rows.shape[1:] != (samples,) or not (rows > -np.inf).all():
            raise InputError(f"{name} needs rows of {samples:,} energies, none NaN or -inf")
        require_size(*rows.shape)
        return rows[:, self._order]


def _extended(mixture: Mixture, u_ln: Floats) -> tuple[Floats, Floats, Floats]:
    """f, W Wᵀ and effective sample sizes, of the sampled states followed by those of `u_ln`."""
    f, gram = mixture.extended(u_ln)
    return f, gram, np.where(f < OUT_OF_REACH, 1 / np.diag(gram), 0)


def _require_reached(u_ln: Floats, effective: Floats) -> None:
    names = [f"row {row} of u_ln" for row in range(len(u_ln))]
    states = Energies(u_ln, np.zeros(len(u_ln), int), names)
    for caution in overlap.require_reached(states, np.arange(len(u_ln)), effective):
        warnings.warn(caution, overlap.OverlapWarning, stacklevel=3)

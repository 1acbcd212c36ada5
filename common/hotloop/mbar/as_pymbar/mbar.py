"""`MBAR`: pymbar's class of that name, on our solver."""

import itertools
import logging
import warnings
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hotloop.inputs import InputError
from hotloop.mbar import bootstrap
from hotloop.mbar.as_pymbar.errors import raising_as_pymbar, require_among
from hotloop.mbar.checks.overlap import MBARError, OverlapWarning
from hotloop.mbar.energies import Energies, Floats, Integers, as_floats
from hotloop.mbar.estimate import Estimate
from hotloop.mbar.estimators.moments import Moments, moments
from hotloop.mbar.mixture import errors_of_differences
from hotloop.mbar.problem import Problem

CUTOFF = 1e-10
Protocol = str | Sequence[Mapping[str, Any]] | None

log = logging.getLogger(__name__)


class MBAR:
    """Takes the arguments of `pymbar.MBAR`, and gives the same keys. docs/mbar.md has more."""

    @raising_as_pymbar
    def __init__(
        self,
        u_kn: ArrayLike,
        N_k: ArrayLike,
        maximum_iterations: int = 10000,
        relative_tolerance: float = 1e-7,
        verbose: bool = False,
        initial_f_k: ArrayLike | None = None,
        solver_protocol: Protocol = None,
        initialize: str = "zeros",
        x_kindices: ArrayLike | None = None,
        n_bootstraps: int = 0,
        bootstrap_solver_protocol: Protocol = None,
        rseed: int | None = None,
    ) -> None:
        if not (0 < relative_tolerance < 1 and maximum_iterations >= 1):
            raise InputError("relative_tolerance must be in (0, 1), and maximum_iterations from 1")
        # A copy, as the methods read it later, and pymbar lets its caller change the original.
        self.u_kn = np.array(_joined(as_floats("u_kn", u_kn), N_k, 3), order="C")
        energies, self._order = Energies.grouped(self.u_kn, N_k, x_kindices)
        self.N_k, (self.K, self.N) = energies.N_k, self.u_kn.shape
        self.states_with_samples, self.K_nonzero = energies.sampled, len(energies.sampled)
        self.verbose, self.n_bootstraps = verbose, max(n_bootstraps, 0)

        problem = Problem(energies, _guess(energies, initial_f_k, initialize))
        tolerance = _tolerance(solver_protocol, relative_tolerance)
        try:
            self._mixture, iterations = problem.solve("newton", tolerance, maximum_iterations)
        except MBARError:
            self._mixture, iterations = problem.solve("adaptive", tolerance, maximum_iterations)
        self._estimate = Estimate.of(self._mixture, iterations, self._order)
        self.f_k = self._estimate.f
        for caution in self._estimate.warnings:
            warnings.warn(caution, OverlapWarning, stacklevel=2)
        if verbose:
            log.info("MBAR converged in %d iterations: f_k = %s", iterations, self.f_k)
            for i, j in self.samestates[::2]:
                log.warning("States %d and %d give every sample the same energy.", j, i)
        if self.n_bootstraps:
            # From the global generator, which is what pymbar's callers seed.
            self._seed = int(np.random.randint(2**31)) if rseed is None else rseed  # noqa: NPY002
            rows = self._estimate.bootstrap(max(n_bootstraps, 2), self._seed)
            self.f_k_boots = rows[:n_bootstraps]

    @cached_property
    def samestates(self) -> list[list[int]]:
        """Each pair of states whose energies are equal, both ways round."""
        close = zip(*np.nonzero(np.tril(self._estimate.d_delta_f < 1e-6, -1)), strict=True)
        same = [
            [int(i), int(j)] for i, j in close if np.allclose(self.u_kn[i], self.u_kn[j], 0, 1e-6)
        ]
        return [pair[::way] for pair in same for way in (1, -1)]

    @cached_property
    def bootstrap_rints(self) -> Integers:
        """[replicate, sample]: the columns that each drew."""
        columns, found = np.arange(self.N)[self._order], np.empty((self.n_bootstraps, self.N), int)
        batches = bootstrap.resamplings(self.N_k, self.n_bootstraps, self._seed)
        for row, counts in zip(found, itertools.chain(*batches), strict=True):
            row[self._order] = np.repeat(columns, counts.astype(int))
        return found

    @cached_property
    def x_kindices(self) -> Integers:
        states = np.empty(self.N, np.intp)
        states[self._order] = np.repeat(np.arange(self.K), self.N_k)
        return states

    @cached_property
    def Log_W_nk(self) -> Floats:
        f = self._mixture.free_energies(self._mixture.energies.u_kn)
        return (f[:, None] - self.u_kn - self._log_density).T

    @cached_property
    def _log_density(self) -> Floats:
        log_density = np.empty(self.N)
        log_density[self._order] = self._mixture.log_density
        return log_density

    @property
    def W_nk(self) -> Floats:
        return np.exp(self.Log_W_nk)

    def weights(self) -> Floats:
        return self.W_nk

    def compute_effective_sample_number(self, verbose: bool = False) -> Floats:
        if verbose:
            log.info("Effective samples in each state: %s", self._estimate.effective_samples)
        return self._estimate.effective_samples.copy()

    def compute_overlap(self) -> dict[str, Any]:
        matrix = self._estimate.overlap.copy()
        eigenvalues = np.sort(np.linalg.eigvals(matrix).real)[::-1]
        return {"scalar": 1 - eigenvalues[1], "eigenvalues": eigenvalues, "matrix": matrix}

    @raising_as_pymbar
    def compute_free_energy_differences(
        self,
        compute_uncertainty: bool = True,
        uncertainty_method: str | None = None,
        warning_cutoff: float = CUTOFF,
        return_theta: bool = False,
    ) -> dict[str, Floats]:
        resampled = self._is_bootstrap(uncertainty_method)
        found, errors = {"Delta_f": self._estimate.delta_f}, self._estimate.d_delta_f
        # pymbar's Theta is the covariance of f less its mean over the samples' states.
        centring = np.eye(self.K) - self.N_k / self.N
        theta = centring @ -(errors**2) @ centring.T / 2 if return_theta else None
        if uncertainty_method == "approximate":
            theta = self.W_nk.T @ self.W_nk
            errors = errors_of_differences(theta)
        if compute_uncertainty:
            found["dDelta_f"] = _spread(self.f_k_boots) if resampled else errors.copy()
        return found | {"Theta": theta} if return_theta and theta is not None else found

    def compute_covariance_of_sums(self, d_ij: ArrayLike, K: int, a: ArrayLike) -> Floats:
        """[i, j]: the error of Σ_k a_k (f[i + k K] - f[j + k K]), from the errors of all pairs."""
        mixing = np.kron(np.asarray(a, float), np.eye(K))
        variances = np.square(d_ij)[: mixing.shape[1], : mixing.shape[1]]
        return errors_of_differences(mixing @ variances @ mixing.T / -2)

    @raising_as_pymbar
    def compute_expectations_inner(
        self,
        A_n: ArrayLike,
        u_ln: ArrayLike,
        state_map: ArrayLike,
        uncertainty_method: str | None = None,
        warning_cutoff: float = CUTOFF,
        return_theta: bool = False,
    ) -> dict[str, Floats]:
        """`state_map` lists rows of `u_ln`, and in a second row the rows of `A_n` to average."""
        resampled, places = self._is_bootstrap(uncertainty_method), np.atleast_2d(state_map)
        states, has_observables = np.atleast_2d(u_ln)[places[0]], np.ndim(state_map) > 1
        values = np.atleast_2d(A_n)[places[1]] if has_observables else np.zeros(self.N)
        arguments = self._estimate._observed(values, states)
        found, shift = moments(self._mixture, *arguments), self._shift
        results = {"f": found.f - shift} | ({"observables": found.mean} if has_observables else {})
        if resampled:
            f, means = self._resampled(*arguments)
            results["bootstrapped_f"] = f - f[:, :1] + found.f[0] - shift
            results["bootstrapped_observables"] = means if has_observables else means[:, :0]
        if return_theta:
            least = arguments[1].min(axis=1) if has_observables else None
            results["Theta"] = self._theta(*arguments, least, uncertainty_method)
            results |= {} if least is None else {"Amin": least}
        return results

    @raising_as_pymbar
    def compute_expectations(
        self,
        A_n: ArrayLike,
        u_kn: ArrayLike | None = None,
        output: str = "averages",
        state_dependent: bool = False,
        compute_uncertainty: bool = True,
        uncertainty_method: str | None = None,
        warning_cutoff: float = CUTOFF,
        return_theta: bool = False,
    ) -> dict[str, Floats]:
        require_among("output", output, "averages", "differences")
        resampled = self._is_bootstrap(uncertainty_method)
        given = as_floats("A_n", A_n)
        values = _joined(given, self.N_k, 2 + state_dependent)
        if values.ndim != 1 + state_dependent:
            raise InputError("A_n has a row for each state if state_dependent, and not otherwise")
        rows = None if u_kn is None else _joined(as_floats("u_kn", u_kn), self.N_k, 3)
        if rows is not None and rows.ndim == 2 and given.ndim == 2 and not state_dependent:
            rows = _joined(rows, self.N_k, 2)  # one state's, padded as A_n is
        arguments = self._estimate._observed(values, rows)
        found = self._moments(*arguments, uncertainty_method)
        means = self._resampled(*arguments)[1] if resampled else None
        if output == "differences":
            mu, sigma = found.differences(0, 1)
            sigma = sigma if means is None else _spread(means)
        else:
            mu, sigma = found.mean, _errors_of_means(found) if means is None else means.std(axis=0)
        results = {"mu": mu, "sigma": sigma} if compute_uncertainty else {"mu": mu}
        if return_theta:
            least = arguments[1].min(axis=1)
            scales, theta = (
                np.tile(found.mean - least, 2),
                self._theta(*arguments, least, uncertainty_method),
            )
            results["Theta"] = theta * np.outer(scales, scales)
        return results

    @raising_as_pymbar
    def compute_multiple_expectations(
        self,
        A_in: ArrayLike,
        u_n: ArrayLike,
        compute_uncertainty: bool = True,
        compute_covariance: bool = False,
        uncertainty_method: str | None = None,
        warning_cutoff: float = CUTOFF,
        return_theta: bool = False,
    ) -> dict[str, Floats]:
        values = np.array([_joined(each, self.N_k, 2) for each in as_floats("A_in", A_in)])
        rows = np.tile(_joined(as_floats("u_n", u_n), self.N_k, 2), (len(values), 1))
        options = compute_uncertainty, uncertainty_method, warning_cutoff, return_theta
        results = self.compute_expectations(values, rows, "averages", True, *options)
        if compute_covariance:
            arguments = self._estimate._observed(values, rows)
            if uncertainty_method == "bootstrap":
                results["covariances"] = np.cov(self._resampled(*arguments)[1].T)
            else:
                covariance = self._moments(*arguments, uncertainty_method).covariance
                results["covariances"] = covariance[len(rows) :, len(rows) :]
        return results

    @raising_as_pymbar
    def compute_perturbed_free_energies(
        self,
        u_ln: ArrayLike,
        compute_uncertainty: bool = True,
        uncertainty_method: str | None = None,
        warning_cutoff: float = CUTOFF,
    ) -> dict[str, Floats]:
        resampled = self._is_bootstrap(uncertainty_method)
        rows = _joined(as_floats("u_ln", u_ln), self.N_k, 3)
        arguments = self._estimate._observed(np.zeros(self.N), rows)
        value, error = self._moments(*arguments, uncertainty_method).differences(1, 0)
        error = _spread(self._resampled(*arguments)[0]) if resampled else error
        return {"Delta_f": value, "dDelta_f": error} if compute_uncertainty else {"Delta_f": value}

    @raising_as_pymbar
    def compute_entropy_and_enthalpy(
        self,
        u_kn: ArrayLike | None = None,
        uncertainty_method: str | None = None,
        verbose: bool = False,
        warning_cutoff: float = CUTOFF,
    ) -> dict[str, Floats]:
        resampled = self._is_bootstrap(uncertainty_method)
        if verbose:
            log.info("Computing average energy and entropy by MBAR.")
        rows = None if u_kn is None else _joined(as_floats("u_kn", u_kn), self.N_k, 3)
        states = self._estimate._whole(rows)
        found, results = self._moments(states, states, uncertainty_method), {}
        replicates = self._resampled(states, states) if resampled else None
        for name, mixing in {"f": (1, 0), "u": (0, 1), "s": (-1, 1)}.items():
            results[f"Delta_{name}"], results[f"dDelta_{name}"] = found.differences(*mixing)
            if replicates is not None:
                results[f"dDelta_{name}"] = _spread(np.tensordot(mixing, replicates, 1))
        return results

    def _computeUnnormalizedLogWeights(self, u_n: ArrayLike) -> Floats:
        """pymbar's `FES` calls this, and the next."""
        return self._shift - np.asarray(u_n) - self._log_density

    def _computeAsymptoticCovarianceMatrix(
        self, W: Floats, N_k: Integers, method: str | None = None
    ) -> Floats:
        """Wᵀ (1 - W N Wᵀ)⁺ W. Its one null vector is known, so no eigenvalue is cut off."""
        gram, sums, samples = W.T @ W, W.sum(axis=0), len(W)
        if method == "approximate":
            return gram
        counts = np.diag(N_k) - np.outer(N_k, N_k) / samples
        return (
            np.linalg.solve(np.eye(len(gram)) - gram @ counts, gram)
            - np.outer(sums, sums) / samples
        )

    @cached_property
    def _shift(self) -> float:
        """Of the mixture's free energies from `f_k`."""
        return self._mixture.f[0] - self.f_k[self.states_with_samples[0]]

    def _theta(
        self, u_ln: Floats, A_ln: Floats, least: Floats | None, method: str | None
    ) -> Floats:
        """Of the logs of each state's sum of A - `least`, and then of its sum of weights."""
        mixture, everything = self._mixture, slice(None)
        weights = mixture.weights(u_ln, mixture.free_energies(u_ln), everything)
        if least is not None:
            weighted = weights * (A_ln - least[:, None])
            weights = np.r_[weighted / (weighted.sum(axis=1, keepdims=True) + 1e-300), weights]
        sampled = mixture.weights(
            mixture.energies.u_kn[self.states_with_samples], mixture.f, everything
        )
        counts = np.r_[mixture.counts, np.zeros(len(weights))]
        theta = self._computeAsymptoticCovarianceMatrix(np.r_[sampled, weights].T, counts, method)
        return theta[len(sampled) :, len(sampled) :]

    def _moments(self, u_ln: Floats, A_ln: Floats, method: str | None) -> Moments:
        return moments(self._mixture, u_ln, A_ln, with_errors_of_f=method != "approximate")

    def _is_bootstrap(self, method: str | None) -> bool:
        methods = None, "svd-ew", "svd", "approximate", "bootstrap"
        require_among("uncertainty_method", method, *methods)
        if method == "bootstrap" and not self.n_bootstraps:
            raise InputError('uncertainty_method="bootstrap" needs n_bootstraps, in MBAR(...)')
        return method == "bootstrap"

    def _resampled(self, u_ln: Floats, A_ln: Floats) -> Floats:
        """Free energies and means: a row of each for each replicate."""
        return bootstrap.reweighted(self._mixture, self.f_k_boots, self._seed, u_ln, A_ln)


def _joined(values: Floats, N_k: ArrayLike, padded: int) -> Floats:
    """pymbar also takes arrays with a first axis for the state that drew each sample, padded."""
    if values.ndim != padded:
        return values
    counts = np.asarray(N_k, np.intp)
    if len(values) != len(counts) or values.shape[-1] < counts.max():
        raise InputError(f"an array of shape {values.shape} does not fit N_k")
    return np.concatenate([each[..., :n] for each, n in zip(values, counts, strict=True)], axis=-1)


def _guess(energies: Energies, initial_f_k: ArrayLike | None, initialize: str) -> Floats | None:
    """None for our own, which is made from pairs of states as a start from BAR is."""
    require_among("initialize", initialize, "zeros", "BAR", "mean-reduced-potential")
    if initial_f_k is not None:
        f = as_floats("initial_f_k", initial_f_k)
        if f.shape != energies.N_k.shape or not np.isfinite(f[energies.sampled]).all():
            raise InputError(f"initial_f_k needs a number for each of {len(energies.N_k)} states")
        return f[energies.sampled]
    if initialize == "mean-reduced-potential":
        return np.array([energies.u_kn[k, energies.columns_of(k)].mean() for k in energies.sampled])
    return None


def _tolerance(protocol: Protocol, given: float) -> float:
    """Every protocol seeks the one minimum, so only how closely it does so matters."""
    stages = [] if protocol is None or isinstance(protocol, str) else protocol
    asked = [stage["tol"] for stage in stages if isinstance(stage, Mapping) and stage.get("tol")]
    return max(min(asked), 1e-12) if asked else given


def _errors_of_means(found: Moments) -> Floats:
    return np.sqrt(np.diag(found.covariance)[len(found.f) :])


def _spread(rows: Floats) -> Floats:
    """[i, j]: of the difference between these two columns."""
    return np.array([(rows - rows[:, [i]]).std(axis=0) for i in range(rows.shape[1])])

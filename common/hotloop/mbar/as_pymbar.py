"""`MBAR`: pymbar's class of that name, on our solver."""

import logging
import warnings
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hotloop.inputs import InputError
from hotloop.mbar import bootstrap
from hotloop.mbar.checks.overlap import MBARError, OverlapWarning
from hotloop.mbar.energies import Energies, Floats, Integers, as_floats
from hotloop.mbar.estimate import Estimate
from hotloop.mbar.estimators.moments import Moments, moments
from hotloop.mbar.problem import Problem
from hotloop.mbar.solvers import SolverName

CUTOFF = 1e-10
Protocol = str | Sequence[Mapping[str, Any]] | None

log = logging.getLogger(__name__)


class MBAR:
    """Takes the arguments of `pymbar.MBAR`, and gives the same keys. docs/mbar.md has more.

    What it does not support raises `NotImplementedError`.
    """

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
        _only("bootstrap_solver_protocol", bootstrap_solver_protocol, None, "default")
        # A copy, as the methods read it later, and pymbar lets its caller change the original.
        self.u_kn = np.array(_joined(as_floats("u_kn", u_kn), N_k, 3), order="C")
        energies, self._order = Energies.grouped(self.u_kn, N_k, x_kindices)
        self.N_k, (self.K, self.N) = energies.N_k, self.u_kn.shape
        self.states_with_samples, self.K_nonzero = energies.sampled, len(energies.sampled)
        self.verbose, self.n_bootstraps = verbose, n_bootstraps

        problem = Problem(energies, _guess(energies, initial_f_k, initialize))
        *attempts, last = _solvers(solver_protocol, relative_tolerance, maximum_iterations)
        for attempt in attempts:
            try:
                self._mixture, iterations = problem.solve(*attempt)
                break
            except MBARError:
                continue
        else:
            self._mixture, iterations = problem.solve(*last)
        self._estimate = Estimate.of(self._mixture, iterations, self._order)
        self.f_k = self._estimate.f
        for caution in self._estimate.warnings:
            warnings.warn(caution, OverlapWarning, stacklevel=2)
        if verbose:
            log.info("MBAR converged in %d iterations: f_k = %s", iterations, self.f_k)
        if n_bootstraps:
            self._seed = int(np.random.default_rng().integers(2**32)) if rseed is None else rseed
            self.f_k_boots = self._estimate.bootstrap(n_bootstraps, self._seed)

    @cached_property
    def x_kindices(self) -> Integers:
        states = np.empty(self.N, np.intp)
        states[self._order] = np.repeat(np.arange(self.K), self.N_k)
        return states

    @cached_property
    def Log_W_nk(self) -> Floats:
        log_density = np.empty(self.N)
        log_density[self._order] = self._mixture.log_density
        f = self._mixture.free_energies(self._mixture.energies.u_kn)
        return (f[:, None] - self.u_kn - log_density).T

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

    def compute_free_energy_differences(
        self,
        compute_uncertainty: bool = True,
        uncertainty_method: str | None = None,
        warning_cutoff: float = CUTOFF,
        return_theta: bool = False,
    ) -> dict[str, Floats]:
        resampled = self._is_bootstrap(uncertainty_method, warning_cutoff)
        found, errors = {"Delta_f": self._estimate.delta_f}, self._estimate.d_delta_f
        if compute_uncertainty:
            found["dDelta_f"] = _spread(self.f_k_boots) if resampled else errors.copy()
        if return_theta:  # pymbar's is the covariance of f less its mean over the samples' states
            centring = np.eye(self.K) - self.N_k / self.N
            found["Theta"] = centring @ -(errors**2) @ centring.T / 2
        return found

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
        _only("output", output, "averages", "differences")
        _only("return_theta", return_theta, False)
        resampled = self._is_bootstrap(uncertainty_method, warning_cutoff)
        given = as_floats("A_n", A_n)
        values = _joined(given, self.N_k, 2 + state_dependent)
        if values.ndim != 1 + state_dependent:
            raise InputError("A_n has a row for each state if state_dependent, and not otherwise")
        rows = None if u_kn is None else _joined(as_floats("u_kn", u_kn), self.N_k, 3)
        if rows is not None and rows.ndim == 2 and given.ndim == 2 and not state_dependent:
            rows = _joined(rows, self.N_k, 2)  # one state's, padded as A_n is
        arguments = self._estimate._observed(values, rows)
        found = moments(self._mixture, *arguments)
        means = self._resampled(*arguments)[1] if resampled else None
        if output == "differences":
            mu, sigma = found.differences(0, 1)
            sigma = sigma if means is None else _spread(means)
        else:
            mu, sigma = found.mean, _errors_of_means(found) if means is None else means.std(axis=0)
        return {"mu": mu, "sigma": sigma} if compute_uncertainty else {"mu": mu}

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
        _only("compute_covariance", compute_covariance, False)
        values = _joined(as_floats("A_in", A_in), self.N_k, 3)
        rows = np.tile(_joined(as_floats("u_n", u_n), self.N_k, 2), (len(values), 1))
        options = compute_uncertainty, uncertainty_method, warning_cutoff, return_theta
        return self.compute_expectations(values, rows, "averages", True, *options)

    def compute_perturbed_free_energies(
        self,
        u_ln: ArrayLike,
        compute_uncertainty: bool = True,
        uncertainty_method: str | None = None,
        warning_cutoff: float = CUTOFF,
    ) -> dict[str, Floats]:
        resampled = self._is_bootstrap(uncertainty_method, warning_cutoff)
        rows = _joined(as_floats("u_ln", u_ln), self.N_k, 3)
        arguments = self._estimate._observed(np.zeros(self.N), rows)
        value, error = moments(self._mixture, *arguments).differences(1, 0)
        error = _spread(self._resampled(*arguments)[0]) if resampled else error
        return {"Delta_f": value, "dDelta_f": error} if compute_uncertainty else {"Delta_f": value}

    def compute_entropy_and_enthalpy(
        self,
        u_kn: ArrayLike | None = None,
        uncertainty_method: str | None = None,
        verbose: bool = False,
        warning_cutoff: float = CUTOFF,
    ) -> dict[str, Floats]:
        resampled = self._is_bootstrap(uncertainty_method, warning_cutoff)
        if verbose:
            log.info("Computing average energy and entropy by MBAR.")
        rows = None if u_kn is None else _joined(as_floats("u_kn", u_kn), self.N_k, 3)
        states = self._estimate._whole(rows)
        found, results = moments(self._mixture, states, states), {}
        replicates = self._resampled(states, states) if resampled else None
        for name, mixing in {"f": (1, 0), "u": (0, 1), "s": (-1, 1)}.items():
            results[f"Delta_{name}"], results[f"dDelta_{name}"] = found.differences(*mixing)
            if replicates is not None:
                results[f"dDelta_{name}"] = _spread(np.tensordot(mixing, replicates, 1))
        return results

    def _is_bootstrap(self, method: str | None, cutoff: float) -> bool:
        _only("uncertainty_method", method, None, "svd-ew", "svd", "bootstrap")
        _only("warning_cutoff", cutoff, CUTOFF)
        if method == "bootstrap" and not self.n_bootstraps:
            raise InputError('uncertainty_method="bootstrap" needs n_bootstraps, in MBAR(...)')
        return method == "bootstrap"

    def _resampled(self, u_ln: Floats, A_ln: Floats) -> Floats:
        """Free energies and means: a row of each for each replicate."""
        return bootstrap.reweighted(self._mixture, self.f_k_boots, self._seed, u_ln, A_ln)


def _only(name: str, value: Any, *supported: Any) -> None:
    if value not in supported:
        raise NotImplementedError(
            f"hotloop does not support {name}={value!r}, only {' or '.join(map(repr, supported))}"
        )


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
    _only("initialize", initialize, "zeros", "BAR", "mean-reduced-potential")
    if initial_f_k is not None:
        f = as_floats("initial_f_k", initial_f_k)
        if f.shape != energies.N_k.shape or not np.isfinite(f[energies.sampled]).all():
            raise InputError(f"initial_f_k needs a number for each of {len(energies.N_k)} states")
        return f[energies.sampled]
    if initialize == "mean-reduced-potential":
        return np.array([energies.u_kn[k, energies.columns_of(k)].mean() for k in energies.sampled])
    return None


def _solvers(
    protocol: Protocol, tolerance: float, steps: int
) -> Iterator[tuple[SolverName, float, int]]:
    """Each is tried if the one before does not converge."""
    if protocol is None or isinstance(protocol, str):
        _only("solver_protocol", protocol, None, "default", "jax", "robust")
        yield "newton", tolerance, steps
        if protocol == "robust":
            yield "adaptive", tolerance, steps
        return
    for stage in protocol or [{}]:
        _only("a solver's method", stage.get("method"), "adaptive")
        for key in stage:
            _only("a solver's key", key, "method", "tol", "options")
        for key in (options := stage.get("options") or {}):
            _only("a solver's option", key, "maxiter")
        yield "adaptive", stage.get("tol") or tolerance, options.get("maxiter", steps)


def _errors_of_means(found: Moments) -> Floats:
    return np.sqrt(np.diag(found.covariance)[len(found.f) :])


def _spread(rows: Floats) -> Floats:
    """[i, j]: of the difference between these two columns."""
    return np.array([(rows - rows[:, [i]]).std(axis=0) for i in range(rows.shape[1])])

"""pymbar's estimators from the work between two states."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, log_expit, logsumexp

from hotloop.mbar.as_pymbar.errors import ParameterError, raising_as_pymbar, require_among
from hotloop.mbar.as_pymbar.mbar import MBAR
from hotloop.mbar.as_pymbar.timeseries import statistical_inefficiency
from hotloop.mbar.checks.overlap import MBARError
from hotloop.mbar.energies import Energies, Floats, as_floats
from hotloop.mbar.estimators import bennett


def bar(
    w_F: ArrayLike,
    w_R: ArrayLike,
    DeltaF: float = 0.0,
    compute_uncertainty: bool = True,
    uncertainty_method: str = "BAR",
    maximum_iterations: int = 500,
    relative_tolerance: float = 1e-12,
    verbose: bool = False,
    method: str = "false-position",
    iterated_solution: bool = True,
) -> dict[str, float]:
    """Every `method` finds the one root. Without `iterated_solution`, two steps from `DeltaF`."""
    require_among("method", method, "false-position", "bisection", "self-consistent-iteration")
    require_among("uncertainty_method", uncertainty_method, "BAR", "MBAR")
    forward, reverse = _work("w_F", w_F), _work("w_R", w_R)
    if iterated_solution:
        energies = Energies(*_as_states(forward, reverse), ["0", "1"])
        value = DeltaF = bennett.bar(energies, 0, 1)[0]
        if np.isnan(value):
            raise MBARError("the forward and reverse work do not overlap. Sample in between.")
    else:
        value = DeltaF - bar_zero(forward, reverse, DeltaF)
        value -= bar_zero(forward, reverse, value)
    if not compute_uncertainty:
        return {"Delta_f": value}

    chances = [expit(logits) for logits in _logits(forward, reverse, DeltaF)]
    if uncertainty_method == "BAR":
        variance = sum(x @ x / x.sum() ** 2 for x in chances)
    else:
        variance = 1 / sum(x @ (1 - x) for x in chances)
    variance -= 1 / len(forward) + 1 / len(reverse)
    return {"Delta_f": value, "dDelta_f": np.sqrt(max(variance, 0))}


def bar_zero(w_F: ArrayLike, w_R: ArrayLike, DeltaF: float) -> float:
    """What is 0 at BAR's estimate."""
    forward, reverse = _logits(_work("w_F", w_F), _work("w_R", w_R), DeltaF)
    return logsumexp(log_expit(forward)) - logsumexp(log_expit(reverse))


def bar_overlap(w_F: ArrayLike, w_R: ArrayLike) -> float:
    return MBAR(*_as_states(_work("w_F", w_F), _work("w_R", w_R))).compute_overlap()["scalar"]


def exp(
    w_F: ArrayLike, compute_uncertainty: bool = True, is_timeseries: bool = False
) -> dict[str, float]:
    work = _work("w_F", w_F)
    terms = np.exp(work.min() - work)
    found = {"Delta_f": work.min() - np.log(terms.mean())}
    if compute_uncertainty:
        found["dDelta_f"] = terms.std() / terms.mean() / np.sqrt(_count(terms, is_timeseries))
    return found


def exp_gauss(
    w_F: ArrayLike, compute_uncertainty: bool = True, is_timeseries: bool = False
) -> dict[str, float]:
    """For work that is normally distributed."""
    work = _work("w_F", w_F)
    found = {"Delta_f": work.mean() - work.var() / 2}
    if compute_uncertainty:
        count = _count(work, is_timeseries)
        found["dDelta_f"] = np.sqrt(work.var() / count + work.var() ** 2 / 2 / (count - 1))
    return found


@raising_as_pymbar
def _work(name: str, values: ArrayLike) -> Floats:
    work = as_floats(name, values).ravel()
    if not (work > -np.inf).all() or not np.isfinite(work).any():
        raise ParameterError(f"{name} needs some finite values, and none that is NaN or -inf")
    return work


def _as_states(forward: Floats, reverse: Floats) -> tuple[Floats, np.ndarray]:
    """u_kn and N_k."""
    u_kn = np.block([[np.zeros(len(forward)), reverse], [forward, np.zeros(len(reverse))]])
    return u_kn, np.array([len(forward), len(reverse)])


def _logits(forward: Floats, reverse: Floats, f: float) -> tuple[Floats, Floats]:
    """Of the chance that each sample is taken for one of the other state."""
    shift = f + np.log(len(reverse) / len(forward))
    return shift - forward, -shift - reverse


def _count(series: Floats, is_correlated: bool) -> float:
    return len(series) / (statistical_inefficiency(series) if is_correlated else 1)

"""Free energies by the multistate Bennett acceptance ratio (Shirts and Chodera, 2008)."""

from typing import TYPE_CHECKING, Any

from hotloop.mbar.as_pymbar import (
    MBAR,
    ParameterError,
    bar,
    bar_overlap,
    bar_zero,
    exp,
    exp_gauss,
    timeseries,
)
from hotloop.mbar.bootstrap import Replicates
from hotloop.mbar.calculation import Calculation, Inputs
from hotloop.mbar.checks.overlap import MBARError, OverlapWarning, TooShort
from hotloop.mbar.differentiable import (
    SolveStatus,
    expectations,
    free_energies,
    reweighted_free_energies,
)
from hotloop.mbar.energies import Energies
from hotloop.mbar.estimate import Estimate, Measured
from hotloop.mbar.estimators.profile import Profile
from hotloop.mbar.frames.timeseries import Equilibration, equilibration
from hotloop.mbar.mixture import Mixture
from hotloop.mbar.outcome import Outcome
from hotloop.mbar.problem import KEY, Precision, Problem
from hotloop.mbar.samples import Samples
from hotloop.mbar.solving import solve
from hotloop.mbar.writing import write_outcome

if TYPE_CHECKING:
    from hotloop.mbar.as_alchemlyb import Estimator as Estimator

__all__ = [
    "KEY",
    "MBAR",
    "Calculation",
    "Energies",
    "Equilibration",
    "Estimate",
    "Inputs",
    "MBARError",
    "Measured",
    "Mixture",
    "Outcome",
    "OverlapWarning",
    "ParameterError",
    "Precision",
    "Problem",
    "Profile",
    "Replicates",
    "Samples",
    "SolveStatus",
    "TooShort",
    "bar",
    "bar_overlap",
    "bar_zero",
    "equilibration",
    "exp",
    "exp_gauss",
    "expectations",
    "free_energies",
    "reweighted_free_energies",
    "solve",
    "timeseries",
    "write_outcome",
]


def __getattr__(name: str) -> Any:
    """`Estimator` loads only if named: it needs alchemlyb, whose pymbar turns on JAX's float64."""
    if name != "Estimator":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from hotloop.mbar.as_alchemlyb import Estimator

    return Estimator

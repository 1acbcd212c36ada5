"""Free energies by the multistate Bennett acceptance ratio (Shirts and Chodera, 2008)."""

from typing import TYPE_CHECKING, Any

from hotloop.mbar.as_pymbar import MBAR
from hotloop.mbar.checks.overlap import MBARError, OverlapWarning
from hotloop.mbar.differentiable import (
    SolveStatus,
    expectations,
    free_energies,
    reweighted_free_energies,
)
from hotloop.mbar.estimate import Estimate, Measured
from hotloop.mbar.estimators.profile import Profile
from hotloop.mbar.frames.timeseries import Equilibration, equilibration
from hotloop.mbar.solving import solve

if TYPE_CHECKING:
    from hotloop.mbar.as_alchemlyb import Estimator as Estimator

__all__ = [
    "MBAR",
    "Equilibration",
    "Estimate",
    "MBARError",
    "Measured",
    "OverlapWarning",
    "Profile",
    "SolveStatus",
    "equilibration",
    "expectations",
    "free_energies",
    "reweighted_free_energies",
    "solve",
]


def __getattr__(name: str) -> Any:
    """`Estimator` loads only if named: it needs alchemlyb, whose pymbar turns on JAX's float64."""
    if name != "Estimator":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from hotloop.mbar.as_alchemlyb import Estimator

    return Estimator

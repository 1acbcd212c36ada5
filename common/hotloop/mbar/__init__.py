"""Free energies by the multistate Bennett acceptance ratio (Shirts and Chodera, 2008)."""

from hotloop.mbar.estimate import Estimate, Measured
from hotloop.mbar.overlap import MBARError, OverlapWarning
from hotloop.mbar.profile import Profile
from hotloop.mbar.solving import solve
from hotloop.mbar.timeseries import Equilibration, equilibration

__all__ = [
    "Equilibration",
    "Estimate",
    "MBARError",
    "Measured",
    "OverlapWarning",
    "Profile",
    "equilibration",
    "solve",
]

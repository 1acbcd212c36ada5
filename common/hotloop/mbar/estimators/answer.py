"""The one number that was asked for, and the names of its ends."""

from typing import NamedTuple

import numpy as np

from hotloop.mbar.estimators.curves import Curve, Total
from hotloop.mbar.estimators.quadrature import Slopes
from hotloop.mbar.frames import path
from hotloop.mbar.frames.simulation import Simulation


class Ends(NamedTuple):
    first: str
    last: str

    @classmethod
    def of(cls, simulation: Simulation) -> "Ends":
        if simulation.is_open:
            return cls("lambda 0", "lambda 1")
        names = (simulation.energies.names[k] for k in simulation.ends)
        return cls(*(f"state {name}" if name.isdigit() else name for name in names))


def total_of(curve: Curve, simulation: Simulation) -> Total:
    """An open path is carried on to 0 and 1 by a parabola. Its bend there counts as an error."""
    if not simulation.is_open or np.isnan(curve.total.value):
        return curve.total
    assert simulation.positions is not None
    lambdas = simulation.positions[curve.states]
    if len(lambdas) < 3:
        return Total(np.nan, np.nan)
    line, parabola = (path.extrapolation(lambdas, degree) for degree in (1, 2))
    variance = -parabola @ curve.errors**2 @ parabola / 2
    doubt = (parabola - line) @ curve.f / 2
    return Total(float(parabola @ curve.f), float(np.sqrt(variance + doubt**2)))


def with_quadrature_error(total: Total, slopes: Slopes) -> Total:
    """TI's own error says nothing of how dH/dλ bends between the windows."""
    return Total(total.value, float(np.hypot(total.error, slopes.trapezoid_bias())))

"""What thermodynamic integration makes of mean slopes, beyond the trapezoid rule."""

from typing import NamedTuple, Self

import numpy as np

from hotloop.mbar.energies import Floats
from hotloop.mbar.estimators.curves import Total, by_state
from hotloop.mbar.frames.simulation import Gradients


class Slopes(NamedTuple):
    """Each has a row for each sampled state, and a column for each component of λ."""

    lambdas: Floats
    mean: Floats
    error: Floats

    @classmethod
    def of(cls, gradients: Gradients, lambdas: Floats) -> Self:
        samples = by_state(gradients)
        mean = np.array([x.mean(axis=1) for x in samples.values()])
        error = np.array(
            [x.std(axis=1) / np.sqrt(max(x.shape[1] - 1, 1)) for x in samples.values()]
        )
        return cls(lambdas[list(samples)], mean, error)

    def along(self, component: int) -> Floats:
        """Rows of λ, mean and error, at the states next to which this component changes."""
        changes = np.diff(self.lambdas[:, component]) != 0
        return np.array(self)[:, np.r_[changes, False] | np.r_[False, changes], component]

    def gaussian(self) -> Total | None:
        """From λ = 0 to 1, if the states are Gauss-Legendre nodes, as is usual with AMBER."""
        nodes, weights = np.polynomial.legendre.leggauss(min(len(self.lambdas), 100))
        if self.lambdas.shape != (len(nodes), 1):
            return None
        if not np.allclose(self.lambdas[:, 0], (nodes + 1) / 2, rtol=0, atol=1e-4):
            return None
        value, error = weights @ self.mean[:, 0], np.linalg.norm(weights * self.error[:, 0])
        return Total(float(value) / 2, float(error) / 2)

    def trapezoid_bias(self) -> float:
        """How far cubic splines would move the integral. For two windows, how far it could be."""
        from scipy.interpolate import CubicSpline  # slow to load, and seldom needed

        bias = 0.0
        for x, y, _ in map(self.along, range(self.lambdas.shape[1])):
            direction = np.unique(np.sign(np.diff(x)))
            if len(x) > 2 and len(direction) == 1:
                spline = CubicSpline(direction * x, direction * y)
                bias += spline.integrate(*direction * x[[0, -1]]) - np.trapezoid(y, x)
            elif len(x) == 2:  # anywhere between the two rectangles, if the slope is monotonic
                bias += np.ptp(x) * np.ptp(y) / np.sqrt(12)
        return bias

"""The priors on compact binaries that bilby has and SciPy lacks. Each lies on (0, ∞) or (-1, 1)."""

from functools import cache
from typing import Any

import numpy as np
from scipy import integrate, stats

from hotloop.flows.backend import Floats

POINTS = 20_001
LIGHT = 299_792.458  # km/s
FARTHEST = 20  # redshift


@cache
def family(name: str) -> Any:
    """As a distribution of scipy.stats, or None."""
    if name == "mass_ratio":  # of uniform component masses, from a thousandth on
        q = np.geomspace(1e-3, 1, POINTS)
        return _tabulated(q, (1 + q) ** 0.4 / q**1.2)
    if name == "aligned_spin":  # of a uniform magnitude up to `scale`, in any direction
        half = np.geomspace(1e-9, 1, POINTS // 2)
        spin = np.r_[-half[::-1], half]
        return _tabulated(spin, -np.log(abs(spin)))
    if name in ("source_frame", "comoving_volume"):  # of the luminosity distance in Mpc
        z = np.r_[0, np.geomspace(1e-5, FARTHEST, POINTS)]
        expansion = _planck_15(z)
        comoving = integrate.cumulative_trapezoid(1 / expansion, z, initial=0)
        slope = comoving + (1 + z) / expansion
        density = comoving**2 / expansion / slope / (1 + z * (name == "source_frame"))
        return _tabulated(LIGHT * (1 + z) * comoving, density)
    return None


def _planck_15(z: Floats) -> Floats:
    """The Hubble rate in km/s/Mpc, with the massive neutrino counted as matter."""
    matter, radiation = 0.3089, 7.9e-5
    return 67.74 * np.sqrt(
        matter * (1 + z) ** 3 + radiation * (1 + z) ** 4 + 1 - matter - radiation
    )


def _tabulated(x: Floats, density: Floats) -> Any:
    masses = integrate.cumulative_trapezoid(density, x, initial=0)

    class Tabulated(stats.rv_continuous):  # type: ignore[misc]
        def _pdf(self, at: Floats) -> Floats:
            return np.interp(at, x, density / masses[-1])

        def _cdf(self, at: Floats) -> Floats:
            return np.interp(at, x, masses / masses[-1])

        def _ppf(self, share: Floats) -> Floats:
            return np.interp(share, masses / masses[-1], x)

    return Tabulated(a=x[0], b=x[-1])

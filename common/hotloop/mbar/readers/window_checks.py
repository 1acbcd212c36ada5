"""Whether umbrella windows look like samples of their biases."""

import itertools

import numpy as np

from hotloop.inputs import InputError
from hotloop.mbar.energies import Energies, Floats
from hotloop.mbar.frames.simulation import wrapped

WIDEST = 4  # a lesser mistake is measured later, when the runs' starts have been cut


def require_near_centres(energies: Energies) -> None:
    """A sample 500 kT up its own bias is no sample of it."""
    for state in energies.sampled:
        if (bias := np.percentile(energies.u_kn[state, energies.columns_of(state)], 90)) > 500:
            raise InputError(
                f"samples of {energies.describe([state])} lie {bias:,.0f} kT up its bias. Check "
                "umbrella.column, and that x, x0 and k share a unit. For an angle, set "
                "umbrella.period, or umbrella.degrees=true if k is per rad²."
            )


def require_no_wrapping(energies: Energies, x: Floats, periods: tuple[float, ...]) -> None:
    """Read as a line, an angle that wraps tilts the profile."""
    for state, column in itertools.product(energies.sampled, np.flatnonzero(np.equal(periods, 0))):
        own = energies.columns_of(state)
        span, jump = np.ptp(x[:, column]), abs(np.diff(x[own, column])).max(initial=0)
        turns = [turn for turn in (2 * np.pi, 360) if 0.95 * turn < jump <= span <= 1.001 * turn]
        if turns and energies.u_kn[state, own].max() > 25:
            raise InputError(
                f"the samples of {energies.describe([state])} jump by {jump:.4g}, as an angle "
                f"does. Add umbrella.period={turns[0]:.10g}, or one for each coordinate."
            )


def require_as_narrow_as_springs(
    energies: Energies, x: Floats, stiffness: Floats, periods: tuple[float, ...]
) -> None:
    """One window may be wider, on a barrier. Most of them cannot."""
    windows = (x[energies.columns_of(k)] for k in energies.sampled)
    variances = np.array(
        [wrapped(own - own[len(own) // 2], periods).var(axis=0) for own in windows]
    )
    for k, variance in zip(stiffness[energies.sampled].T, variances.T, strict=True):
        if k.any() and (width := np.sqrt(np.median((k * variance)[k > 0]))) > WIDEST:
            raise InputError(
                f"the windows are {width:.2g} times as wide as their springs allow. Check "
                "umbrella.units and umbrella.column, and that x, x0 and k share a unit. If x is in "
                "degrees and k per rad², add umbrella.degrees=true."
            )

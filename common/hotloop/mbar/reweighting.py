"""What MBAR's weights give beside the states' free energies: means, further states, a profile."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from hotloop.mbar.checks.overlap import OverlapWarning
from hotloop.mbar.correlation.influences import Influences
from hotloop.mbar.correlation.widening import Widening
from hotloop.mbar.energies import Floats
from hotloop.mbar.estimate import Estimate, Measured
from hotloop.mbar.estimators.barrier import Barrier, barrier
from hotloop.mbar.estimators.profile import Bins, Profile, histogram
from hotloop.mbar.frames.simulation import Simulation
from hotloop.mbar.mixture import Mixture

MOST_STATES_PAIRED = 1000
MOST_BINS_TRACED = 400


@dataclass
class Reweighted:
    expectations: list[Measured] = field(default_factory=list)
    expectation_differences: list[Measured] = field(default_factory=list)
    enthalpy: Measured | None = None
    entropy: Measured | None = None
    perturbed: Measured | None = None
    profile: Profile | None = None
    barrier: Barrier | None = None
    warnings: list[str] = field(default_factory=list)


def reweighted(
    simulation: Simulation,
    estimate: Estimate,
    mixture: Mixture,
    edges: list[Floats] | None,
    entropy: bool,
    widening: Widening | None,
) -> Reweighted:
    found = Reweighted()
    observables = () if simulation.observables is None else simulation.observables
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", OverlapWarning)
        found.expectations = [estimate.expectation(values) for values in observables]
        if len(estimate.f) <= MOST_STATES_PAIRED:
            found.expectation_differences = [*map(estimate.expectation_differences, observables)]
        if simulation.perturbed is not None:
            found.perturbed = estimate.perturbed(simulation.perturbed)
        if entropy:
            found.enthalpy, found.entropy = estimate.enthalpy_and_entropy()
    found.warnings = [str(warning.message) for warning in caught]

    influences = None
    if widening and (edges or found.expectations or found.perturbed or entropy):
        influences = Influences(mixture, widening.timeline)
        _widen(found, simulation, influences, widening)
    if edges:
        bins = histogram(mixture, simulation.coordinates_near(edges), edges, np.zeros(1))
        found.warnings += bins.require_reached()
        if widening and influences:
            bins = replace(bins, widened=partial(_of_bins, bins, influences, widening))
        found.profile, found.barrier = bins.profile(), barrier(bins, simulation.periods)
    return found


def _widen(
    found: Reweighted, simulation: Simulation, influences: Influences, widening: Widening
) -> None:
    u_kn = simulation.energies.u_kn

    def wider(by: Callable[[Floats, Floats], Floats], sums: Floats, x: Measured) -> Measured:
        return Measured(x.value, by(sums, x.error))

    for row, values in enumerate(() if simulation.observables is None else simulation.observables):
        sums = influences.means(u_kn, values)
        found.expectations[row] = wider(widening.errors, sums, found.expectations[row])
        if differences := found.expectation_differences:
            differences[row] = wider(widening.pairs, sums, differences[row])
    if found.perturbed and simulation.perturbed is not None:
        sums = influences.free_energies(np.r_[u_kn[:1], simulation.perturbed])
        found.perturbed = wider(widening.errors, sums[1:] - sums[0], found.perturbed)
    if found.enthalpy and found.entropy:
        sums = influences.means(u_kn, u_kn)
        found.enthalpy = wider(widening.pairs, sums, found.enthalpy)
        found.entropy = wider(widening.pairs, sums - influences.states(), found.entropy)


def _of_bins(
    bins: Bins, influences: Influences, widening: Widening, zero: int, errors: Floats
) -> Floats:
    """Of a fine grid, some bins are traced, and those between widen as they do."""
    filled = np.flatnonzero(errors > 0)
    if not len(filled):
        return errors
    traced = filled[:: len(filled) // MOST_BINS_TRACED + 1]
    sums = influences.bins(bins, np.r_[zero, traced])
    factors = widening.errors(sums[1:] - sums[0], errors[traced]) / errors[traced]
    return errors * np.interp(np.arange(len(errors)), traced, factors)

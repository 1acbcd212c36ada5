"""Which plots an analysis gets, with their numbers in the user's unit."""

from functools import partial

import numpy as np

from hotloop.mbar.analysis import Analysis
from hotloop.mbar.energies import Floats
from hotloop.mbar.estimators.profile import Profile
from hotloop.mbar.frames.simulation import Simulation
from hotloop.mbar.units import Unit, kt_in
from hotloop.plots import free_energies as figures
from hotloop.plots import umbrella as umbrella_figures
from hotloop.plots.painter import Drawing


def drawings(analysis: Analysis, unit: Unit) -> dict[str, Drawing]:
    simulation = analysis.simulation
    scale, axis = kt_in(unit, simulation.temperature), _axis(analysis)
    plots: dict[str, Drawing] = {}
    if analysis.estimate:
        plots["overlap"] = partial(figures.overlap, analysis.estimate.overlap, axis)
    plots["free_energy"] = _free_energy(analysis, axis, scale, unit)
    if slopes := analysis.slopes:
        components = enumerate(simulation.components)
        rows = {name: slopes.along(c) * [[1], [scale], [scale]] for c, name in components}
        plots["dhdl"] = partial(figures.slopes, rows, unit)
    if trend := analysis.convergence:
        forward, backward = scale * np.array([trend.forward, trend.backward])
        first, last = analysis.simulation.ends
        span = "λ = 0 to 1" if simulation.is_open else f"state {first} to {last}"
        label = f"{span} ({unit})"
        plots["convergence"] = partial(
            figures.convergence, trend.fractions, forward, backward, label
        )
    if analysis.reweighted.profile:
        plots |= _of_umbrellas(analysis, analysis.reweighted.profile, scale, unit)
    return plots


def _axis(analysis: Analysis) -> figures.StateAxis:
    """λ or the window's centre, where one number says that."""
    simulation = analysis.simulation
    states, positions = np.arange(len(simulation.energies.N_k)), simulation.positions
    if positions is None:
        return figures.StateAxis("state", states)
    name = "λ" if simulation.components else "the window's centre"
    varying = positions[:, np.ptp(positions, axis=0) > 0]
    labels = [", ".join(f"{value:.3g}" for value in row) for row in varying]
    if varying.shape[1] == 1:
        return figures.StateAxis(name, varying[:, 0], labels)
    if not simulation.components:
        return figures.StateAxis("window", states, labels, name)
    path = np.cumsum(abs(np.diff(positions, axis=0, prepend=positions[:1])).max(axis=1))
    stretches = [(component, path[a], path[b]) for component, a, b, _ in analysis.subtotals()]
    changing = np.array(simulation.components)[np.ptp(positions, axis=0) > 0]
    return figures.StateAxis(
        "λ, along the path", path, labels, f"λ ({', '.join(changing)})", stretches
    )


def _free_energy(analysis: Analysis, axis: figures.StateAxis, scale: float, unit: Unit) -> Drawing:
    simulation, main = analysis.simulation, analysis.curve
    count = len(simulation.energies.N_k)
    f, df = main.on(count, main.f), main.on(count, main.errors[0])
    curves = {
        name: scale * (f[curve.states[0]] + curve.on(count, curve.f))
        for name, curve in analysis.curves.items()
    }
    if simulation.exact is not None:
        curves["exact"] = scale * simulation.exact
    unsampled = main.origins.counts(count) == 0
    return partial(figures.free_energy, axis, curves, scale * df, unsampled, unit)


def _of_umbrellas(
    analysis: Analysis, profile: Profile, scale: float, unit: Unit
) -> dict[str, Drawing]:
    simulation, barrier, edges = analysis.simulation, analysis.reweighted.barrier, profile.edges
    numbers = edges, scale * profile.f, scale * profile.df
    marks = None
    if barrier:
        places = np.array([barrier.wells[0], barrier.top, barrier.wells[1]])
        marks = places, f"barrier, {scale * barrier.height[0]:.3g} ± {scale * barrier.error[0]:.2g}"
    if len(edges) == 1:
        return {
            "profile": partial(umbrella_figures.profile_line, *numbers, marks, unit),
            "windows": partial(umbrella_figures.histograms, *_histograms(simulation, edges)),
        }
    assert simulation.positions is not None
    return {
        "profile": partial(umbrella_figures.profile_map, *numbers, marks, unit),
        "windows": partial(umbrella_figures.coverage, edges, profile.counts, simulation.positions),
    }


def _histograms(simulation: Simulation, edges: list[Floats]) -> tuple[Floats, Floats]:
    """Each window's, in bins fine enough for a window's width."""
    energies, (x,) = simulation.energies, simulation.coordinates_near(edges).T
    fine = np.linspace(edges[0][0], edges[0][-1], min(8 * len(energies.N_k), 400) + 21)
    return fine, np.array(
        [np.histogram(x[energies.columns_of(k)], fine)[0] for k in energies.sampled]
    )

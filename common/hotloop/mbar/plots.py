"""Which plots an analysis gets, with their numbers in the user's unit."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from hotloop.mbar import figures
from hotloop.mbar.analysis import Analysis
from hotloop.mbar.units import Unit, kt_in
from hotloop.painter import Drawing

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def drawings(analysis: Analysis, unit: Unit) -> dict[str, Drawing]:
    estimate, simulation = analysis.estimate, analysis.simulation
    scale, sampled = kt_in(unit, simulation.temperature), simulation.energies.sampled
    f, df = scale * estimate.f, scale * estimate.df
    by_bar = f[sampled[0]] + scale * np.r_[0, np.cumsum(analysis.bar.value)]
    exact = None if simulation.exact is None else scale * simulation.exact
    plots: dict[str, Drawing] = {
        "overlap": partial(figures.overlap, estimate.overlap),
        "free_energy": partial(figures.free_energy, f, df, sampled, by_bar, exact, unit),
    }
    if trend := analysis.convergence:
        forward, backward = scale * np.array([trend.forward, trend.backward])
        label = f"state {sampled[0]} to {sampled[-1]} ({unit})"
        plots["convergence"] = partial(
            figures.convergence, trend.fractions, forward, backward, label
        )
    if profile := analysis.profile:
        numbers = profile.edges, scale * profile.f, scale * profile.df
        if len(profile.edges) == 1:
            plots["profile"] = partial(figures.profile_line, *numbers, profile.counts == 0, unit)
        else:
            plots["profile"] = partial(figures.profile_map, *numbers, unit)
    return plots


def plot_all(analysis: Analysis, unit: Unit) -> dict[str, "Figure"]:
    return {name: draw() for name, draw in drawings(analysis, unit).items()}

"""Overlap, free energy, convergence and profile."""

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from hotloop.mbar.analysis import Analysis
from hotloop.mbar.cross_checks import Convergence
from hotloop.mbar.energies import Floats
from hotloop.mbar.profile import Profile
from hotloop.mbar.units import Unit, kt_in

MOST_STATES_LABELLED = 32


def plot_all(analysis: Analysis, unit: Unit) -> dict[str, Figure]:
    scale = kt_in(unit, analysis.simulation.temperature)
    plots = {
        "overlap": _overlap(analysis.estimate.overlap),
        "free_energy": _free_energy(analysis, scale, unit),
    }
    if analysis.convergence:
        first, last = analysis.simulation.energies.sampled[[0, -1]]
        label = f"state {first} to {last} ({unit})"
        plots["convergence"] = _convergence(analysis.convergence, scale, label)
    if profile := analysis.profile:
        draw = _profile_line if len(profile.edges) == 1 else _profile_map
        plots["profile"] = draw(profile, scale, unit)
    return plots


def _overlap(overlap: Floats) -> Figure:
    side = min(4 + 0.2 * len(overlap), 10)
    figure, axes = _figure((side + 0.8, side), "Overlap", "taken for state", "a sample of state")
    image = axes.imshow(overlap, cmap="Blues", vmin=0)
    figure.colorbar(image, shrink=0.7, label="probability")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(16, integer=True))
    if len(overlap) <= MOST_STATES_LABELLED:
        for i, j in np.argwhere(overlap >= 0.005):
            colour = "white" if overlap[i, j] > overlap.max() * 0.6 else "black"
            text, size = f"{overlap[i, j]:.2f}".removeprefix("0"), 9 if len(overlap) < 16 else 6.5
            axes.text(j, i, text, ha="center", va="center", color=colour, fontsize=size)
    return figure


def _free_energy(analysis: Analysis, scale: float, unit: Unit) -> Figure:
    estimate, simulation = analysis.estimate, analysis.simulation
    figure, axes = _figure(
        (7, 4), "Free energy, ± 1 standard error", "state", f"from state 0 ({unit})"
    )
    f, states, sampled = scale * estimate.f, np.arange(len(estimate.f)), simulation.energies.sampled
    axes.errorbar(states, f, scale * estimate.df, fmt="o-", markersize=4, capsize=2, label="MBAR")
    by_bar = f[sampled[0]] + scale * np.r_[0, np.cumsum(analysis.bar.value)]
    axes.plot(sampled, by_bar, "x", color="C1", zorder=3, label="BAR, summed over neighbours")
    if len(unsampled := np.setdiff1d(states, sampled)):
        axes.plot(
            unsampled, f[unsampled], "o", color="C0", mfc="white", zorder=3, label="not sampled"
        )
    if simulation.exact is not None:
        axes.plot(states, scale * simulation.exact, "k_", markersize=16, label="exact")
    axes.xaxis.set_major_locator(MaxNLocator(16, integer=True))
    axes.grid(alpha=0.3)
    axes.legend(frameon=False)
    return figure


def _convergence(trend: Convergence, scale: float, label: str) -> Figure:
    title = "Convergence, ± 1 standard error"
    figure, axes = _figure((7, 4), title, "part of each state's samples", label)
    f, df = (scale * values[-1] for values in trend.forward)
    axes.axhspan(f - df, f + df, color="0.9", label="all samples")
    for name, nudge in (("forward", -0.004), ("backward", 0.004)):
        values, errors = (scale * x for x in getattr(trend, name))
        axes.errorbar(trend.fractions + nudge, values, errors, fmt="o-", capsize=2, label=name)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.ticklabel_format(axis="y", useOffset=False)
    axes.legend(frameon=False)
    return figure


def _profile_line(profile: Profile, scale: float, unit: Unit) -> Figure:
    title = "Free-energy profile, ± 1 standard error"
    figure, axes = _figure((7, 4), title, "x", f"from the lowest bin ({unit})")
    (edges,), f, df = profile.edges, scale * profile.f, scale * profile.df
    centres = (edges[1:] + edges[:-1]) / 2
    axes.plot(centres, f, ".-")
    axes.fill_between(centres, f - df, f + df, alpha=0.3)
    for number, empty in enumerate(np.flatnonzero(profile.counts == 0)):
        axes.axvspan(*edges[empty : empty + 2], color="0.9", label=None if number else "no samples")
    if not profile.counts.all():
        axes.legend(frameon=False)
    axes.set_xlim(edges[0], edges[-1])
    axes.grid(alpha=0.3)
    return figure


def _profile_map(profile: Profile, scale: float, unit: Unit) -> Figure:
    figure = Figure(figsize=(11, 4.3), layout="constrained")
    figure.suptitle("Free-energy profile; grey bins have no samples")
    panels: Any = figure.subplots(1, 2, sharey=True)
    maps = (
        (profile.f, "from the lowest bin", "viridis"),
        (profile.df, "standard error", "magma_r"),
    )
    for axes, (values, name, colours) in zip(panels, maps, strict=True):
        shades = colormaps[colours].with_extremes(bad="0.85")
        mesh = axes.pcolormesh(*profile.edges, scale * values.T, cmap=shades)
        figure.colorbar(mesh, label=f"{name} ({unit})")
        axes.set(xlabel="x", ylabel="y")
    return figure


def _figure(size: tuple[float, float], title: str, x: str, y: str) -> tuple[Figure, Axes]:
    figure = Figure(figsize=size, layout="constrained")
    return figure, figure.add_subplot(title=title, xlabel=x, ylabel=y)

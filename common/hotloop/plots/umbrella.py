"""Profiles and the windows' samples, from plain arrays: drawings for the painter."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from hotloop.plots.free_energies import Array, with_axes

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Marks = tuple[Array, str] | None  # a well, the barrier's top and the other well; and their label
ZERO = "from the lowest well-sampled bin"


def profile_line(edges: Sequence[Array], f: Array, df: Array, marks: Marks, unit: str) -> "Figure":
    figure, axes = with_axes("Free-energy profile, ± 1 standard error", "x", f"{ZERO} ({unit})")
    (x,) = edges
    centres = (x[1:] + x[:-1]) / 2
    axes.plot(centres, f, ".-")
    axes.fill_between(centres, f - df, f + df, alpha=0.3)
    axes.vlines(centres, f - df, f + df, alpha=0.3)  # for a bin that stands alone
    for number, gap in enumerate(np.flatnonzero(np.isnan(f))):
        axes.axvspan(*x[gap : gap + 2], color="0.9", label=None if number else "no samples")
    if marks:
        places, label = marks
        levels = f[abs(centres - places).argmin(axis=1)]
        axes.plot(places[::2], levels[::2], "o", color="C3", mfc="none", markersize=9)
        axes.vlines(places[1], *levels[:2], color="C3", label=f"{label} {unit}")
        axes.hlines(levels[0], *places[:2], color="C3", linestyle=":")
    if marks or np.isnan(f).any():
        axes.legend(framealpha=0.8)
    axes.set_xlim(x[0], x[-1])
    axes.grid(alpha=0.3)
    return figure


def profile_map(edges: Sequence[Array], f: Array, df: Array, marks: Marks, unit: str) -> "Figure":
    from matplotlib import colormaps
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 4.3), layout="constrained")
    figure.suptitle("Free-energy profile; grey bins have no samples")
    panels: Any = figure.subplots(1, 2, sharey=True)
    maps = (f, ZERO, "viridis"), (df, "standard error", "magma_r")
    for axes, (values, name, colours) in zip(panels, maps, strict=True):
        shades = colormaps[colours].with_extremes(bad="0.85")
        mesh = axes.pcolormesh(*edges, values.T, cmap=shades, vmin=0)
        extend = "min" if np.nanmin(values) < 0 else "neither"
        figure.colorbar(mesh, label=f"{name} ({unit})", extend=extend)
        axes.set(xlabel="x", ylabel="y")
    if marks:
        places, label = marks
        panels[0].plot(*places[::2].T, "o", color="white", mfc="none")
        panels[0].plot(*places[1], "x", color="C3", label=f"{label} {unit}")
        figure.legend(loc="outside lower left", frameon=False)
    return figure


def histograms(edges: Array, counts: Array) -> "Figure":
    figure, axes = with_axes("Each window's samples; neighbours should overlap", "x", "samples")
    for number, row in enumerate(counts):
        axes.stairs(row, edges, fill=True, alpha=0.4, color=f"C{number % 10}")
    axes.stairs(counts.sum(axis=0), edges, color="black", label="all windows")
    axes.set_xlim(edges[0], edges[-1])
    axes.legend(framealpha=0.8)
    return figure


def coverage(edges: Sequence[Array], counts: Array, centres: Array) -> "Figure":
    figure, axes = with_axes("Samples of all windows, and their centres", "x", "y", (6.5, 5))
    mesh = axes.pcolormesh(*edges, np.where(counts, counts, np.nan).T, cmap="Blues", vmin=0)
    figure.colorbar(mesh, label="samples in a bin")
    axes.plot(*centres.T, "+", color="C3", scalex=False, scaley=False)
    return figure

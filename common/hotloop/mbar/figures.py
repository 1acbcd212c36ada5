"""Overlap, free energy, convergence and profile, from plain arrays: drawings for the painter."""

from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Array = NDArray[Any]

MOST_STATES_LABELLED = 32


def overlap(chances: Array) -> "Figure":
    side = min(4 + 0.2 * len(chances), 10)
    figure, axes = _figure("Overlap", "taken for state", "a sample of state", (side + 1.2, side))
    image = axes.imshow(chances, cmap="Blues", vmin=0, interpolation="nearest")
    figure.colorbar(image, shrink=0.7, label="probability")
    axes.locator_params(nbins=16, integer=True)
    if len(chances) <= MOST_STATES_LABELLED:
        _write_in_cells(axes, chances)
    return figure


def _write_in_cells(axes: "Axes", chances: Array) -> None:
    """As a scatter's markers: hundreds of `axes.text` would take longer than the solve."""
    from matplotlib.textpath import TextPath
    from matplotlib.transforms import Affine2D

    @cache
    def centred(text: str) -> Any:
        path = TextPath((0, 0), text, size=9 if len(chances) < 16 else 6.5)
        corners = path.vertices[path.codes != path.CLOSEPOLY]
        return path.transformed(Affine2D().translate(*-(corners.min(0) + corners.max(0)) / 2))

    rows, columns = np.nonzero(chances >= 0.005)
    shown = chances[rows, columns]
    colours = np.where(shown > 0.6 * chances.max(), "white", "black")
    markers = axes.scatter(columns, rows, s=1, c=list(colours), linewidths=0)
    markers.set_paths([centred(f"{x:.2f}".removeprefix("0")) for x in shown])


def free_energy(
    f: Array, df: Array, sampled: Array, by_bar: Array, exact: Array | None, unit: str
) -> "Figure":
    figure, axes = _figure("Free energy, ± 1 standard error", "state", f"from state 0 ({unit})")
    states = np.arange(len(f))
    axes.errorbar(states, f, df, fmt="o-", markersize=4, capsize=2, label="MBAR")
    axes.plot(sampled, by_bar, "x", color="C1", zorder=3, label="BAR, summed over neighbours")
    if len(unsampled := np.setdiff1d(states, sampled)):
        axes.plot(
            unsampled, f[unsampled], "o", color="C0", mfc="white", zorder=3, label="not sampled"
        )
    if exact is not None:
        axes.plot(states, exact, "k_", markersize=16, label="exact")
    axes.locator_params("x", nbins=16, integer=True)
    axes.grid(alpha=0.3)
    axes.legend(frameon=False)
    return figure


def convergence(fractions: Array, forward: Array, backward: Array, label: str) -> "Figure":
    """`forward` and `backward` each have a row of values, and one of errors."""
    figure, axes = _figure("Convergence, ± 1 standard error", "part of each state's samples", label)
    f, df = forward[:, -1]
    axes.axhspan(f - df, f + df, color="0.9", label="all samples")
    for name, (f, df), nudge in (("forward", forward, -0.004), ("backward", backward, 0.004)):
        axes.errorbar(fractions + nudge, f, df, fmt="o-", capsize=2, label=name)
    axes.xaxis.set_major_formatter("{x:.0%}")
    axes.ticklabel_format(axis="y", useOffset=False)
    axes.legend(frameon=False)
    return figure


def profile_line(edges: Sequence[Array], f: Array, df: Array, empty: Array, unit: str) -> "Figure":
    title = "Free-energy profile, ± 1 standard error"
    figure, axes = _figure(title, "x", f"from the lowest bin ({unit})")
    (x,) = edges
    centres = (x[1:] + x[:-1]) / 2
    axes.plot(centres, f, ".-")
    axes.fill_between(centres, f - df, f + df, alpha=0.3)
    for number, gap in enumerate(np.flatnonzero(empty)):
        axes.axvspan(*x[gap : gap + 2], color="0.9", label=None if number else "no samples")
    if empty.any():
        axes.legend(frameon=False)
    axes.set_xlim(x[0], x[-1])
    axes.grid(alpha=0.3)
    return figure


def profile_map(edges: Sequence[Array], f: Array, df: Array, unit: str) -> "Figure":
    from matplotlib import colormaps
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 4.3), layout="constrained")
    figure.suptitle("Free-energy profile; grey bins have no samples")
    panels: Any = figure.subplots(1, 2, sharey=True)
    maps = (f, "from the lowest bin", "viridis"), (df, "standard error", "magma_r")
    for axes, (values, name, colours) in zip(panels, maps, strict=True):
        shades = colormaps[colours].with_extremes(bad="0.85")
        mesh = axes.pcolormesh(*edges, values.T, cmap=shades)
        figure.colorbar(mesh, label=f"{name} ({unit})")
        axes.set(xlabel="x", ylabel="y")
    return figure


def _figure(
    title: str, x: str, y: str, size: tuple[float, float] = (7, 4)
) -> tuple["Figure", "Axes"]:
    """With margins in inches: a layout engine would take half as long again."""
    from matplotlib.figure import Figure

    figure, (width, height) = Figure(figsize=size), size
    figure.subplots_adjust(1.1 / width, 0.55 / height, 1 - 0.2 / width, 1 - 0.35 / height)
    axes = figure.add_subplot(xlabel=x, ylabel=y)
    axes.set_title(title, y=1)
    return figure, axes

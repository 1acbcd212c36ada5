"""Free energies and their checks, from plain arrays: drawings for the painter."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Array = NDArray[Any]

MOST_STATES_LABELLED = 32
_MARKERS: dict[str, dict[str, Any]] = {
    "BAR": {"marker": "x", "color": "C1", "linestyle": ""},
    "TI": {"marker": "+", "color": "C2", "linestyle": "", "markersize": 9},
    "exact": {"marker": "_", "color": "black", "linestyle": "", "markersize": 16},
}


class StateAxis(NamedTuple):
    name: str
    places: Array  # of the states along it
    labels: Sequence[str] = ()  # of each state, unless its number is all there is
    labels_name: str = ""  # if those are not the places
    stretches: Sequence[tuple[str, float, float]] = ()  # named, from one place to another


def overlap(chances: Array, axis: StateAxis) -> "Figure":
    side, name = min(4 + 0.2 * len(chances), 10), axis.labels_name or axis.name
    room = 0.07 * max(map(len, axis.labels), default=0)
    size = side + 1.2 + room, side + room
    figure, axes = with_axes("Overlap", f"taken for {name}", f"a sample of {name}", size, room)
    image = axes.imshow(chances, cmap="Blues", vmin=0, interpolation="nearest")
    figure.colorbar(image, shrink=0.7, label="probability")
    if axis.labels:
        shown = range(0, len(chances), -(-len(chances) // MOST_STATES_LABELLED))
        axes.set_xticks(shown, [axis.labels[k] for k in shown], rotation=90)
        axes.set_yticks(shown, [axis.labels[k] for k in shown])
    else:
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
    axis: StateAxis, curves: Mapping[str, Array], df: Array, unsampled: Array, unit: str
) -> "Figure":
    """The first of `curves` has the errors."""
    label = f"from the first state ({unit})"
    figure, axes = with_axes("Free energy, ± 1 standard error", axis.name, label)
    (name, f), *others = curves.items()
    x, order = axis.places, np.argsort(axis.places, kind="stable")
    order = order[~np.isnan(f[order])]
    axes.errorbar(x[order], f[order], df[order], fmt="o-", markersize=4, capsize=2, label=name)
    for name, values in others:
        axes.plot(x, values, zorder=3, label=name, **_MARKERS[name])
    if (unsampled & ~np.isnan(f)).any():
        hollow: Any = {"color": "C0", "mfc": "white", "zorder": 3}
        axes.plot(x[unsampled], f[unsampled], "o", label="not sampled", **hollow)
    for number, (name, low, high) in enumerate(axis.stretches):
        axes.axvspan(
            low, high, color=f"C{[4, 8, 9, 3][number % 4]}", alpha=0.15, linewidth=0, label=name
        )
    if x.dtype.kind == "i":
        axes.locator_params("x", nbins=16, integer=True)
    axes.grid(alpha=0.3)
    axes.legend(frameon=False)
    return figure


def slopes(components: Mapping[str, Array], unit: str) -> "Figure":
    """Each component has rows of λ, mean and error."""
    title = "What TI integrates, ± 1 standard error"
    figure, axes = with_axes(title, "λ", f"mean dH/dλ ({unit})")
    for name, (x, mean, error) in components.items():
        if len(x):
            drawn = axes.errorbar(x, mean, error, fmt="o-", markersize=4, capsize=2, label=name)
            axes.fill_between(x, mean, color=drawn[0].get_color(), alpha=0.12)
    axes.grid(alpha=0.3)
    axes.legend(frameon=False)
    return figure


def legs(panels: Sequence[tuple[str, Sequence[str], Array]], title: str, unit: str) -> "Figure":
    """Each panel has a name, its points' names, and their values and errors, then its own."""
    from matplotlib.figure import Figure

    heights = [0.5 + 0.25 * len(repeats) for _, repeats, _ in panels]
    figure = Figure(
        figsize=(7, min(1 + 0.5 * len(panels) + sum(heights), 50)), layout="constrained"
    )
    figure.suptitle(title, parse_math=False, wrap=True)
    grid = figure.subplots(len(panels), squeeze=False, height_ratios=heights)[:, 0]
    for axes, (name, repeats, (*totals, (mean, error))) in zip(grid, panels, strict=True):
        values, errors = np.transpose(totals)
        axes.axvspan(mean - error, mean + error, color="0.9")
        axes.errorbar(values, range(len(values)), xerr=errors, fmt="o", capsize=2)
        axes.set_yticks(range(len(values)), repeats, parse_math=False)
        axes.set_ylim(len(values) - 0.5, -0.5)
        axes.set_title(f"{name or 'mean'}: {mean:.3f} ± {error:.3f}", size=10, parse_math=False)
        axes.ticklabel_format(axis="x", useOffset=False)
    grid[-1].set_xlabel(f"from the first state to the last ({unit}), ± 1 standard error")
    return figure


def convergence(fractions: Array, forward: Array, backward: Array, label: str) -> "Figure":
    """`forward` and `backward` each have a row of values, and one of errors."""
    figure, axes = with_axes("Convergence, ± 1 standard error", "part of each run's samples", label)
    f, df = forward[:, -1]
    axes.axhspan(f - df, f + df, color="0.9", label="all samples")
    for name, (f, df), nudge in (("forward", forward, -0.004), ("backward", backward, 0.004)):
        axes.errorbar(fractions + nudge, f, df, fmt="o-", capsize=2, label=name)
    axes.xaxis.set_major_formatter("{x:.0%}")
    axes.ticklabel_format(axis="y", useOffset=False)
    axes.legend(frameon=False)
    return figure


def with_axes(
    title: str, x: str, y: str, size: tuple[float, float] = (7, 4), room: float = 0
) -> tuple["Figure", "Axes"]:
    """With margins in inches: a layout engine would take half as long again.

    `room` is for long tick labels.
    """
    from matplotlib.figure import Figure

    figure, (width, height) = Figure(figsize=size), size
    left, bottom = max(1.1, 0.7 + room), 0.55 + room
    figure.subplots_adjust(left / width, bottom / height, 1 - 0.2 / width, 1 - 0.35 / height)
    axes = figure.add_subplot(xlabel=x, ylabel=y)
    axes.set_title(title, y=1)
    return figure, axes

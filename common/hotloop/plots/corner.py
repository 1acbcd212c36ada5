"""The corner plot, from plain arrays: a drawing for the painter."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Array = NDArray[Any]
Label = tuple[str, bool]  # its text, and whether that is LaTeX

FILL, LINES = ("#c6dbef", "#6baed6"), ("#d94801", "#238b45")
LONGEST_LATEX = 100  # characters


def plot_corner(
    panels: Mapping[tuple[int, int], Sequence[Array]],
    centres: Sequence[Array],
    names: Sequence[str],
    latex: Mapping[str, str] | None = None,
    layers: Sequence[str] = ("chain", "flow"),
) -> "Figure":
    """A panel has each layer's masses. The first is filled. Contours hold 68% and 95%."""
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D
    from matplotlib.patches import Patch

    count = len(centres)
    labels = [_label(name, (latex or {}).get(name)) for name in names[:count]]
    side = max(1.5 * count + 0.8, 5)
    figure = Figure(figsize=(side, side))
    margin = 0.9 / side
    grid = figure.add_gridspec(
        count, count, left=margin, bottom=margin, right=0.98, top=0.98, wspace=0.06, hspace=0.06
    )
    for (row, column), densities in panels.items():
        axes = figure.add_subplot(grid[row, column])
        if row == column:
            _draw_curves(axes, centres[row], densities)
        else:
            _draw_contours(axes, centres[column], centres[row], densities)
        axes.set_xlim(centres[column][0], centres[column][-1])
        below = labels[column] if row == count - 1 else None
        _mark(axes, below, labels[row] if column == 0 < row else None)

    handles = [Patch(color=FILL[1]), *(Line2D([], [], color=color) for color in LINES)]
    title = f"the first {count} of {len(names)}" if count < len(names) else None
    key = figure.legend(
        handles[: len(layers)], layers, title=title, frameon=False, bbox_to_anchor=(0.97, 0.97)
    )
    for text in key.get_texts():
        text.set_parse_math(False)
    return figure


def _draw_curves(axes: "Axes", x: Array, densities: Sequence[Array]) -> None:
    if len(densities) > 2:  # experiments may differ a hundredfold in width
        densities = [density / max(density.max(), 1e-300) for density in densities]
    axes.fill_between(x, densities[0], color=FILL[0])
    for density, color in zip(densities[1:], LINES, strict=False):
        axes.plot(x, density, color=color)
    axes.set(yticks=[], ylim=(0, 1.08 * np.max(densities)))


def _draw_contours(axes: "Axes", x: Array, y: Array, densities: Sequence[Array]) -> None:
    axes.contourf(x, y, densities[0], [*_levels(densities[0]), 2], colors=FILL)
    for density, color in zip(densities[1:], LINES, strict=False):
        axes.contour(x, y, density, _levels(density), colors=color, linewidths=1.1)


def _levels(masses: Array) -> list[float]:
    """Mass that is out of view counts as the thinnest."""
    ordered = np.sort(masses.ravel())
    below = 1 - ordered.sum() + np.cumsum(ordered)
    places = np.searchsorted(below, np.maximum([0.05, 0.32], below[0] + 0.01))
    outer, inner = ordered[np.minimum(places, len(ordered) - 1)]
    return [outer, max(inner, outer * 1.001 + 1e-300)]


def _label(name: str, latex: str | None) -> Label:
    """The name stands in for LaTeX that Matplotlib cannot set."""
    from matplotlib.mathtext import MathTextParser

    if not latex or not latex.strip() or "$" in latex or len(latex) > LONGEST_LATEX:
        return name, False
    try:
        size = MathTextParser("path").parse(f"${latex}$")[:2]
    except (ValueError, RecursionError):
        return name, False
    return (f"${latex}$", True) if max(size) < 500 else (name, False)


def _mark(axes: "Axes", below: Label | None, beside: Label | None) -> None:
    axes.locator_params(nbins=3)
    axes.ticklabel_format(useOffset=False, scilimits=(-4, 5))
    axes.tick_params(labelsize=8, labelbottom=bool(below), labelleft=bool(beside))
    axes.tick_params("x", labelrotation=35)
    for set_label, label in ((axes.set_xlabel, below), (axes.set_ylabel, beside)):
        if label:
            set_label(label[0], parse_math=label[1])

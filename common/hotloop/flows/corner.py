"""The corner plot, from plain arrays: a drawing for the painter."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Array = NDArray[Any]

CHAIN, FLOW = ("#c6dbef", "#6baed6"), "#d94801"


def plot_corner(
    panels: Mapping[tuple[int, int], Sequence[Array]],
    centres: Sequence[Array],
    names: Sequence[str],
) -> "Figure":
    """A panel has the chain's density and the flow's. Contours hold 68% and 95%."""
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D
    from matplotlib.patches import Patch

    count = len(centres)
    side = max(1.5 * count + 0.8, 5)
    figure = Figure(figsize=(side, side))
    margin = 0.9 / side
    grid = figure.add_gridspec(
        count, count, left=margin, bottom=margin, right=0.98, top=0.98, wspace=0.06, hspace=0.06
    )
    for (row, column), (theirs, ours) in panels.items():
        axes = figure.add_subplot(grid[row, column])
        if row == column:
            axes.fill_between(centres[row], theirs, color=CHAIN[0])
            axes.plot(centres[row], ours, color=FLOW)
            axes.set(yticks=[], ylim=(0, 1.08 * max(theirs.max(), ours.max())))
        else:
            where = centres[column], centres[row]
            axes.contourf(*where, theirs, [*_levels(theirs), 2], colors=CHAIN)
            axes.contour(*where, ours, _levels(ours), colors=FLOW, linewidths=1.1)
        axes.set_xlim(centres[column][0], centres[column][-1])
        below = names[column] if row == count - 1 else None
        _label(axes, below, names[row] if column == 0 < row else None)

    key = [Patch(color=CHAIN[1], label="chain"), Line2D([], [], color=FLOW, label="flow")]
    title = f"the first {count} of {len(names)}" if count < len(names) else None
    figure.legend(handles=key, title=title, frameon=False, bbox_to_anchor=(0.97, 0.97))
    return figure


def _levels(density: Array) -> list[float]:
    ordered = np.sort(density.ravel())
    outer, inner = ordered[np.searchsorted(np.cumsum(ordered) / ordered.sum(), [0.05, 0.32])]
    return [outer, max(inner, outer * 1.001 + 1e-300)]


def _label(axes: "Axes", below: str | None, beside: str | None) -> None:
    axes.locator_params(nbins=3)
    axes.ticklabel_format(useOffset=False, scilimits=(-4, 5))
    axes.tick_params(labelsize=8, labelbottom=bool(below), labelleft=bool(beside))
    axes.tick_params("x", labelrotation=35)
    axes.set_xlabel(below or "", parse_math=False)
    axes.set_ylabel(beside or "", parse_math=False)

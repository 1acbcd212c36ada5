"""The corner plot: the chain and the flow, smoothed alike."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from scipy.ndimage import gaussian_filter

from hotloop.flows.backend import Floats
from hotloop.flows.chain import Chain

MOST_SHOWN = 8
BINS = 60
CHAIN, FLOW = ("#c6dbef", "#6baed6"), "#d94801"


def corner(chain: Chain, samples: Floats) -> Figure:
    """Contours hold 68% and 95%."""
    count = min(len(chain.names), MOST_SHOWN)
    edges = [_edges(chain, samples, i) for i in range(count)]
    # From the densest tenth, which is a quarter of a standard deviation; that keeps modes sharp.
    ordered, tenth = np.sort(samples[:, :count], axis=0), len(samples) // 10
    spreads = 4 * (ordered[tenth:] - ordered[:-tenth]).min(0) / np.diff(edges)[:, 0]  # in bins

    def densities(*columns: int) -> list[Floats]:
        bins = [edges[i] for i in columns]
        counts = (
            np.histogramdd(chain.x[:, columns], bins, weights=chain.weights)[0],
            np.histogramdd(samples[:, columns], bins)[0] / len(samples),
        )
        scott = chain.effective_size ** (-1 / (4 + len(columns)))
        blur = np.maximum(0.6 * scott * spreads[list(columns)], 0.7)
        return [gaussian_filter(x, blur, mode="reflect").T for x in counts]

    side = max(1.5 * count + 0.8, 5)
    figure = Figure(figsize=(side, side))
    margin = 0.9 / side
    grid = figure.add_gridspec(
        count, count, left=margin, bottom=margin, right=0.98, top=0.98, wspace=0.06, hspace=0.06
    )
    centres = [(x[1:] + x[:-1]) / 2 for x in edges]
    for row, column in np.transpose(np.tril_indices(count)).tolist():
        axes = figure.add_subplot(grid[row, column])
        if row == column:
            theirs, ours = densities(row)
            axes.fill_between(centres[row], theirs, color=CHAIN[0])
            axes.plot(centres[row], ours, color=FLOW)
            axes.set(yticks=[], ylim=(0, 1.08 * max(theirs.max(), ours.max())))
        else:
            theirs, ours = densities(column, row)
            where = centres[column], centres[row]
            axes.contourf(*where, theirs, [*_levels(theirs), 2], colors=CHAIN)
            axes.contour(*where, ours, _levels(ours), colors=FLOW, linewidths=1.1)
        axes.set_xlim(centres[column][0], centres[column][-1])
        below = chain.names[column] if row == count - 1 else None
        _label(axes, below, chain.names[row] if column == 0 < row else None)

    key = [Patch(color=CHAIN[1], label="chain"), Line2D([], [], color=FLOW, label="flow")]
    title = f"the first {count} of {len(chain.names)}" if count < len(chain.names) else None
    figure.legend(handles=key, title=title, frameon=False, bbox_to_anchor=(0.97, 0.97))
    return figure


def _edges(chain: Chain, samples: Floats, column: int) -> Floats:
    tails = [0.001, 0.999]
    ends = np.quantile(chain.x[:, column], tails, weights=chain.weights, method="inverted_cdf")
    low, high = np.sort([*ends, *np.quantile(samples[:, column], [0.01, 0.99])])[[0, -1]]
    room = (high - low) / 12
    low, high = np.clip([low - room, high + room], *chain.bounds[column])
    return np.linspace(low, high, BINS + 1)


def _levels(density: Floats) -> list[float]:
    ordered = np.sort(density.ravel())
    outer, inner = ordered[np.searchsorted(np.cumsum(ordered) / ordered.sum(), [0.05, 0.32])]
    return [outer, max(inner, outer * 1.001 + 1e-300)]


def _label(axes: Axes, below: str | None, beside: str | None) -> None:
    axes.locator_params(nbins=3)
    axes.ticklabel_format(useOffset=False, scilimits=(-4, 5))
    axes.tick_params(labelsize=8, labelbottom=bool(below), labelleft=bool(beside))
    axes.tick_params("x", labelrotation=35)
    axes.set_xlabel(below or "", parse_math=False)
    axes.set_ylabel(beside or "", parse_math=False)

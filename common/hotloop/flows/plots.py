"""What the corner plot shows: the chain and the flow, smoothed alike."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from scipy.ndimage import gaussian_filter

from hotloop.flows.backend import Floats
from hotloop.flows.chain import Chain
from hotloop.flows.corner import plot_corner
from hotloop.painter import Drawing

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_SHOWN = 8
BINS = 60


def corner(chain: Chain, samples: Floats) -> "Figure":
    return corner_drawing(chain, samples)()


def corner_drawing(chain: Chain, samples: Floats) -> Drawing:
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

    panels = {
        (row, column): densities(row) if row == column else densities(column, row)
        for row, column in np.transpose(np.tril_indices(count)).tolist()
    }
    return partial(plot_corner, panels, [(x[1:] + x[:-1]) / 2 for x in edges], list(chain.names))


def _edges(chain: Chain, samples: Floats, column: int) -> Floats:
    tails = [0.001, 0.999]
    ends = np.quantile(chain.x[:, column], tails, weights=chain.weights, method="inverted_cdf")
    low, high = np.sort([*ends, *np.quantile(samples[:, column], [0.01, 0.99])])[[0, -1]]
    room = (high - low) / 12
    low, high = np.clip([low - room, high + room], *chain.bounds[column])
    return np.linspace(low, high, BINS + 1)

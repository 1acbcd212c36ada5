"""What a corner plot shows: sets of samples, smoothed alike."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter

from hotloop.flows.backend import Floats
from hotloop.flows.chain import Chain, quantiles, resampled
from hotloop.flows.flow import Flow
from hotloop.flows.layout import Layout
from hotloop.plots.corner import plot_corner
from hotloop.plots.painter import Drawing

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_SHOWN = 8
BINS = 60
DRAWN = 20_000


class Layer(NamedTuple):
    label: str
    x: Floats
    weights: Floats  # with a sum of 1
    blur: Floats  # a spread for each parameter, which the smoothing is a share of
    size: float  # effective rows


def corner(chain: Chain, samples: Floats) -> "Figure":
    return corner_drawing(chain, samples)()


def corner_drawing(chain: Chain, samples: Floats, layout: Layout | None = None) -> Drawing:
    """The flow's contours over the chain's."""
    layout = layout or Layout()
    rows, samples = (layout.unwrapped(x, chain.bounds) for x in (chain.x, samples))
    smoothing = _peak_width(samples), chain.effective_size
    layers = [
        Layer("chain", rows, chain.weights, *smoothing),
        Layer("flow", samples, np.full(len(samples), 1 / len(samples)), *smoothing),
    ]
    return _drawing(layers, layout.window(chain.bounds), chain.names, chain.latex, BINS)


def joint_drawing(
    parts: Sequence[Flow], samples: Floats, weights: Floats, labels: Sequence[str]
) -> Drawing:
    """Two experiments' contours over their joint posterior."""
    first, generator = parts[0], np.random.default_rng(0)
    drawn = [samples[resampled(weights, DRAWN, generator)]]
    drawn += [first.layout.unwrapped(flow.sample(DRAWN, generator), first.bounds) for flow in parts]
    layers = [
        Layer(label, x, np.full(DRAWN, 1 / DRAWN), 2 * _peak_width(x), DRAWN)
        for label, x in zip(("joint", *labels), drawn, strict=True)
    ]
    latex = parts[1].latex | first.latex
    return _drawing(layers, first.layout.window(first.bounds), first.names, latex, 3 * BINS)


def _drawing(
    layers: list[Layer], bounds: Floats, names: Sequence[str], latex: Mapping[str, str], bins: int
) -> Drawing:
    count = min(len(names), MOST_SHOWN)
    edges = [np.linspace(*_view(layers, i, bounds[i]), bins + 1) for i in range(count)]
    widths = np.diff(edges)[:, 0]

    def density(layer: Layer, columns: list[int]) -> Floats:
        counts = np.histogramdd(
            layer.x[:, columns], [edges[i] for i in columns], weights=layer.weights
        )
        scott = layer.size ** (-1 / (4 + len(columns)))
        blur = np.maximum(0.6 * scott * layer.blur[columns] / widths[columns], 0.7)
        return gaussian_filter(counts[0], blur, mode="reflect").T

    panels = {
        (row, column): [density(x, [row] if row == column else [column, row]) for x in layers]
        for row, column in np.transpose(np.tril_indices(count)).tolist()
    }
    centres, labels = [(x[1:] + x[:-1]) / 2 for x in edges], [layer.label for layer in layers]
    return partial(plot_corner, panels, centres, list(names), dict(latex), labels)


def _peak_width(samples: Floats) -> Floats:
    """From the densest tenth, which is a quarter of a standard deviation. Modes stay sharp."""
    ordered, tenth = np.sort(samples[:, :MOST_SHOWN], axis=0), len(samples) // 10
    return 4 * (ordered[tenth:] - ordered[:-tenth]).min(0)


def _view(layers: list[Layer], column: int, bounds: Floats) -> tuple[float, float]:
    low = min(_lowest(layer.x[:, column], layer.weights) for layer in layers)
    high = -min(_lowest(-layer.x[:, column], layer.weights) for layer in layers)
    room = (high - low) / 12
    return max(low - room, bounds[0]), min(high + room, bounds[1])


def _lowest(x: Floats, weights: Floats) -> float:
    """A heavy tail is cropped, or it would leave the bulk one pixel wide. A far mode is not."""
    shares = [0.001, 0.005, 0.16, 0.5, 0.84]
    last, nearer, below, median, above = quantiles(x, weights, shares)
    is_heavy = median - last > 1.4 * (median - nearer)
    return max(last, median - 3 * (above - below)) if is_heavy else last

"""A sweep's objective against each setting that varies."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_PANELS, PANELS_IN_A_ROW = 16, 4


def plot_ranking(
    settings: Mapping[str, Sequence[Any]],
    scores: Sequence[float],
    label: str,
    dropped: Sequence[bool],
) -> "Figure":
    """The best run is the first. Runs with an infinite score are marked at the top edge."""
    from matplotlib.figure import Figure  # takes half a second, which a single run is spared

    keys, y = list(settings)[:MOST_PANELS], np.array(scores)
    sound = np.isfinite(y)
    whole, cut = sound & ~np.array(dropped), sound & np.array(dropped)
    columns = min(len(keys), PANELS_IN_A_ROW)
    rows = math.ceil(len(keys) / columns)
    figure, first = Figure(figsize=(max(4 * columns, 5), 3.6 * rows), layout="constrained"), None
    for index, key in enumerate(keys, start=1):
        axes = figure.add_subplot(rows, columns, index, sharey=first)
        first, values = first or axes, settings[key]
        if key != "seed" and all(type(value) in (int, float) for value in values):
            x = np.array(values)
            axes.set_xscale("log" if 0 < 8 * x.min() <= x.max() else "linear")
            if len(tried := np.unique(x)) <= 4:
                axes.set_xticks(tried, [f"{value:.3g}" for value in tried])
                axes.xaxis.minorticks_off()
        else:
            kinds = sorted(set(values), key=lambda kind: (len(str(kind)), str(kind)))
            x = np.array([kinds.index(value) for value in values])
            labels = [str(kind)[-20:] for kind in kinds]
            crowded = sum(map(len, labels)) > 30
            axes.set_xticks(range(len(kinds)), labels, rotation=90 * crowded, parse_math=False)
            axes.set_xlim(-0.5, len(kinds) - 0.5)
        axes.plot(x[whole], y[whole], "o", alpha=0.6, label="a run")
        if cut.any():
            axes.plot(x[cut], y[cut], "o", color="gray", fillstyle="none", label="dropped early")
        if sound.any():
            axes.plot(x[0], y[0], "*", markersize=15, label="the best")
        if not sound.all():
            edge: Any = {"transform": axes.get_xaxis_transform(), "label": "failed or unfinished"}
            axes.plot(x[~sound], np.full((~sound).sum(), 0.98), "x", color="tab:red", **edge)
        axes.set_xlabel(key, parse_math=False)
        axes.grid(alpha=0.3)

    assert first
    first.set_ylabel(label, parse_math=False)
    if sound.any() and 0 < 20 * y[sound].min() < y[sound].max():
        first.set_yscale("log")
    figure.legend(
        *first.get_legend_handles_labels(), loc="outside upper center", ncols=4, fontsize="small"
    )
    return figure

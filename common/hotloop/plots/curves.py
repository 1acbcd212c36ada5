"""Learning curves from the rows of metrics.csv."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from math import ceil, isfinite, nan
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_ACROSS = 3  # panels


def plot_curves(rows: Sequence[Mapping[str, float]], shares: Collection[str] = ()) -> "Figure":
    """A panel for each quantity: `valid_loss` is drawn with `loss`. `shares` run from 0 to 1."""
    from matplotlib.figure import Figure

    panels = defaultdict(list)
    for name in dict.fromkeys(name for row in rows for name in row):
        if name != "step":
            panels[name.removeprefix("valid_")].append(name)

    # Fixed margins: a layout engine would take as long as the drawing, for each member of a sweep.
    lines = ceil(len(panels) / MOST_ACROSS) or 1
    across = ceil(len(panels) / lines)
    figure = Figure(figsize=(4.5 * across, 3.5 * lines))
    for index, (quantity, names) in enumerate(panels.items()):
        line, place = divmod(index, across)
        corner = (place + 0.22) / across, (lines - line - 0.85) / lines
        axes = figure.add_axes((*corner, 0.73 / across, 0.78 / lines))
        for name in names:
            label = "validation" if name.startswith("valid_") else "training, mean over the chunk"
            points = [(row["step"], row[name]) for row in rows if isfinite(row.get(name, nan))]
            marker = "." if len(points) < 60 else ""
            axes.plot([x for x, _ in points], [y for _, y in points], marker=marker, label=label)
        values = [row[name] for row in rows for name in names if isfinite(row.get(name, nan))]
        if quantity in shares:
            axes.set_ylim(0, 1.05)
        elif values and 0 < 20 * min(values) < max(values):
            axes.set_yscale("log")
            if max(values) < 1000 * min(values):
                axes.locator_params("y", subs=(1, 3))
            axes.yaxis.set_major_formatter("{x:g}")
            axes.minorticks_off()  # they and their typeset labels would double the drawing's time
        axes.set(xlabel="step", ylabel=quantity)
        axes.locator_params("x", nbins=5)
        axes.grid(alpha=0.3)
        if len(names) > 1:
            axes.legend(frameon=False)
    return figure

"""The confusion matrix, as a drawing for the painter."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_CLASSES_NAMED = 100
MOST_CLASSES_COUNTED = 20
MOST_CLASSES_DRAWN = 1000


def plot_confusion(labels: ArrayLike, predictions: ArrayLike, classes: Sequence[str]) -> "Figure":
    """Rows are true classes. Colour is the share of the row, and the figure is the count."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import PercentFormatter

    n = len(classes)
    counts, _, _ = np.histogram2d(
        np.asarray(labels), np.asarray(predictions), min(n, MOST_CLASSES_DRAWN), [[0, n], [0, n]]
    )
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)

    names = [name if len(name) <= 24 else name[:23] + "…" for name in classes]
    longest, points = max(map(len, names)) if n <= MOST_CLASSES_NAMED else 5, 10 if n <= 40 else 6
    # In inches, and by hand: a layout engine would take as long as the drawing.
    side, margin = min(2.8 + 0.3 * n, 12), 0.55 + longest * points / 100
    width, height = margin + side + 1.2, margin + side + 0.4
    figure = Figure(figsize=(width, height))
    place = margin / width, margin / height, side / width, side / height
    axes = figure.add_axes(place, xlabel="predicted class", ylabel="true class")
    axes.set_title(f"Test set: {np.equal(labels, np.asarray(predictions)).mean():.1%} correct", y=1)
    extent = (-0.5, n - 0.5, n - 0.5, -0.5)
    image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, extent=extent)
    bar = axes.inset_axes((1 + 0.2 / side, 0.15, 0.18 / side, 0.7))
    figure.colorbar(image, bar, label="share of the true class", format=PercentFormatter(1))

    if n <= MOST_CLASSES_NAMED:
        style: dict[str, Any] = {"parse_math": False, "fontsize": points}
        axes.set_xticks(range(n), names, rotation=90 * (longest > 2), **style)
        axes.set_yticks(range(n), names, **style)
    if n <= MOST_CLASSES_COUNTED:
        for row, column in np.argwhere(counts):
            colour = "white" if shares[row, column] > 0.5 else "black"
            text = f"{counts[row, column]:.0f}"
            axes.text(column, row, text, ha="center", va="center", color=colour, fontsize=8)
    return figure

"""A trained classifier's final scores, and its confusion matrix."""

from collections.abc import Sequence
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from numpy.typing import ArrayLike

from hotloop.vision.data import Dataset
from hotloop.vision.scores import score

TRAIN_EXAMPLES_SCORED = 10_000
MOST_CLASSES_NAMED = 100
MOST_CLASSES_COUNTED = 20
MOST_CLASSES_DRAWN = 1000


def final_scores(
    model: nn.Module, variables: Any, dataset: Dataset
) -> tuple[dict[str, Any], Figure]:
    """The only look that a run takes at its test set."""
    train, test = dataset.train, dataset.test
    spread = slice(None, None, -(-len(train.labels) // TRAIN_EXAMPLES_SCORED))
    on_train = score(model.apply, variables, train.take(spread))
    on_test = score(model.apply, variables, test)
    result = {
        "parameters": sum(leaf.size for leaf in jax.tree.leaves(variables["params"])),
        "classes": dataset.classes,
        "train_loss": on_train.loss,
        "test_loss": on_test.loss,
        "test_accuracy": on_test.accuracy,
        "test_examples": len(test.labels),
    }
    return result, plot_confusion(test.labels, on_test.predictions, dataset.classes)


def plot_confusion(labels: ArrayLike, predictions: ArrayLike, classes: Sequence[str]) -> Figure:
    """Rows are true classes. Colour is the share of the row, and the figure is the count."""
    n = len(classes)
    counts, _, _ = np.histogram2d(
        np.asarray(labels), np.asarray(predictions), min(n, MOST_CLASSES_DRAWN), [[0, n], [0, n]]
    )
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)

    side = min(3.5 + 0.3 * n, 14)
    figure = Figure(figsize=(side + 1, side), layout="constrained")
    axes = figure.add_subplot(xlabel="predicted class", ylabel="true class")
    axes.set_title(f"Test set: {np.equal(labels, np.asarray(predictions)).mean():.1%} correct")
    extent = (-0.5, n - 0.5, n - 0.5, -0.5)
    image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, extent=extent)
    figure.colorbar(image, shrink=0.7, label="share of the true class", format=PercentFormatter(1))

    if n <= MOST_CLASSES_NAMED:
        names = [name if len(name) <= 24 else name[:23] + "…" for name in classes]
        style: dict[str, Any] = {"parse_math": False, "fontsize": 10 if n <= 40 else 6}
        axes.set_xticks(range(n), names, rotation=90 * (max(map(len, names)) > 2), **style)
        axes.set_yticks(range(n), names, **style)
    if n <= MOST_CLASSES_COUNTED:
        for row, column in np.argwhere(counts):
            colour = "white" if shares[row, column] > 0.5 else "black"
            text = f"{counts[row, column]:.0f}"
            axes.text(column, row, text, ha="center", va="center", color=colour, fontsize=8)
    return figure

"""A trained classifier's final scores."""

import logging
from collections.abc import Mapping
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from jax.sharding import Mesh
from numpy.typing import NDArray

from hotloop import sharding
from hotloop.plots.confusion import plot_confusion
from hotloop.plots.painter import Drawing
from hotloop.vision import intervals
from hotloop.vision.conv import paths_in
from hotloop.vision.data import Dataset, Examples
from hotloop.vision.scores import score_each

TRAIN_EXAMPLES_SCORED = 10_000
BLOCK_BYTES = 2**22  # for each device

log = logging.getLogger(__name__)


def scores_and_drawing(
    model: nn.Module, variables: Any, dataset: Dataset, mesh: Mesh | None = None
) -> tuple[dict[str, Any], Drawing | None]:
    """The only look that a run takes at its test set. There is no score if none of it is new."""
    test, variables = dataset.test, sharding.replicated(jax.device_get(variables), mesh)
    # Blocks of one size share a program, and a set larger than memory passes through.
    size = min(
        len(test.labels), max(BLOCK_BYTES * (mesh.size if mesh else 1) // test.bytes_each, 1)
    )

    def in_blocks(examples: Examples) -> list[NDArray[Any]]:
        """Each one's loss and predicted class."""
        scores = []
        for first in range(0, len(examples.labels), size):
            block = examples.take(slice(first, first + size))
            padded = jax.device_get(score_each(model.apply, variables, block.sharded(mesh, size)))
            scores.append([each[: len(block.labels)] for each in padded])
        return [np.concatenate(each) for each in zip(*scores, strict=True)]

    train_losses, _ = in_blocks(dataset.train.spread(TRAIN_EXAMPLES_SCORED))
    losses, predictions = in_blocks(test)
    holdout, right = dataset.holdout_or_default(), predictions == test.labels
    rows = holdout.rows["test"]
    new, families = ~holdout.left_out[rows], holdout.catalog.families[rows]
    result = {
        "parameters": sum(leaf.size for leaf in jax.tree.leaves(variables["params"])),
        "classes": dataset.classes,
        "train_loss": np.float32(train_losses.mean(dtype=float)),
        **scores_of(losses[new], right[new], families[new], "test_"),
        "test_left_out": int((~new).sum()),
    }
    if holdout.official:
        result |= scores_of(losses, right, families, "official_test_")
    traced = score_each.trace(model.apply, variables, test.take(slice(size)).sharded(mesh, size))
    if paths := paths_in(traced.jaxpr):
        result["convolution"] = paths
    if not new.any():
        log.warning("There is no test score, as the model has seen every test image, or a copy.")
        return result, None
    return result, partial(plot_confusion, test.labels[new], predictions[new], dataset.classes)


def scores_of(
    losses: NDArray[Any], right: NDArray[np.bool_], families: NDArray[Any], prefix: str = ""
) -> dict[str, Any]:
    scores: dict[str, Any] = {}
    if len(right):
        scores = {
            "loss": float(losses.mean(dtype=float)),
            "loss_interval": intervals.of_loss(losses, families),
            "accuracy": float(right.mean()),
            "accuracy_interval": intervals.of_accuracy(right, families),
        }
    return {prefix + name: x for name, x in (scores | {"examples": len(right)}).items()}


def in_words(result: Mapping[str, Any]) -> str:
    """A line for the test accuracy, and one for the official one if that has more images."""

    def line(prefix: str) -> str:
        low, high = result[f"{prefix}accuracy_interval"]
        return (
            f"{prefix.replace('_', ' ')}accuracy {result[f'{prefix}accuracy']:.1%} "
            f"(95% interval {low:.1%} to {high:.1%}) on {result[f'{prefix}examples']:,} images"
        )

    lines = [line("test_")] if result["test_examples"] else []
    if lines and (count := result["test_left_out"]):
        lines[0] += f", without {count:,} that the model has seen"
    if result["test_left_out"] and "official_test_accuracy" in result:
        lines.append(line("official_test_"))
    return "\n".join(lines)

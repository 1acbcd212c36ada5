"""A trained classifier's final scores."""

from functools import partial
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from jax.sharding import Mesh

from hotloop import sharding
from hotloop.plots.confusion import plot_confusion
from hotloop.plots.painter import Drawing
from hotloop.vision.conv import paths_in
from hotloop.vision.data import Dataset, Examples
from hotloop.vision.scores import Score, score

TRAIN_EXAMPLES_SCORED = 10_000
BLOCK_BYTES = 2**22  # for each device


def scores_and_drawing(
    model: nn.Module, variables: Any, dataset: Dataset, mesh: Mesh | None = None
) -> tuple[dict[str, Any], Drawing]:
    """The only look that a run takes at its test set."""
    test, variables = dataset.test, sharding.replicated(jax.device_get(variables), mesh)
    # Blocks of one size share a program, and a set larger than memory passes through.
    size = min(
        len(test.labels), max(BLOCK_BYTES * (mesh.size if mesh else 1) // test.bytes_each, 1)
    )

    def in_blocks(examples: Examples) -> Score:
        scores, counts = [], []
        for first in range(0, len(examples.labels), size):
            block = examples.take(slice(first, first + size))
            scores.append(jax.device_get(score(model.apply, variables, block.sharded(mesh, size))))
            counts.append(len(block.labels))
        losses, _, predictions = zip(*scores, strict=True)
        labels: Any = np.concatenate(
            [each[:n] for each, n in zip(predictions, counts, strict=True)]
        )
        loss, accuracy = np.average(losses, weights=counts), np.mean(labels == examples.labels)
        return Score(np.float32(loss), np.float32(accuracy), labels)

    on_train, on_test = in_blocks(dataset.train.spread(TRAIN_EXAMPLES_SCORED)), in_blocks(test)
    result = {
        "parameters": sum(leaf.size for leaf in jax.tree.leaves(variables["params"])),
        "classes": dataset.classes,
        "train_loss": on_train.loss,
        "test_loss": on_test.loss,
        "test_accuracy": on_test.accuracy,
        "test_examples": len(test.labels),
    }
    traced = score.trace(model.apply, variables, test.take(slice(size)).sharded(mesh, size))
    if paths := paths_in(traced.jaxpr):
        result["convolution"] = paths
    return result, partial(plot_confusion, test.labels, on_test.predictions, dataset.classes)

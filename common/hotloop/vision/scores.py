"""Score a classifier on every example, once each."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import optax

from hotloop.loop import per_example
from hotloop.vision.data import Data, Examples

PIXELS_PER_BATCH = 2**17  # bounds the memory of activations, whatever the images' size


class Score(NamedTuple):
    loss: jax.Array
    accuracy: jax.Array
    predictions: jax.Array


def validation(apply: Callable[..., Any], variables: Any, data: Data) -> dict[str, jax.Array]:
    if data.valid is None:
        return {}
    loss, accuracy, _ = score(apply, variables, data.valid)
    return {"valid_loss": loss, "valid_accuracy": accuracy}


@partial(jax.jit, static_argnames="apply")
def score(apply: Callable[..., Any], params: Any, examples: Examples) -> Score:
    def judge(batch: Examples) -> tuple[jax.Array, jax.Array]:
        logits = apply(params, batch.images)
        losses = optax.softmax_cross_entropy_with_integer_labels(logits, batch.labels)
        return losses, logits.argmax(-1)

    _, height, width, _ = examples.images.shape
    losses, predictions = per_example(judge, examples, max(PIXELS_PER_BATCH // (height * width), 1))
    return Score(losses.mean(), (predictions == examples.labels).mean(), predictions)

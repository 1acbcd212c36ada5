"""Score a classifier on every example, once each."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import optax

from hotloop import sharding
from hotloop.loop import per_example
from hotloop.vision.data import Examples
from hotloop.vision.data.dataset import PADDING

PIXELS_PER_BATCH = 2**17  # bounds the memory of activations, whatever the images' size


class Score(NamedTuple):
    loss: Any
    accuracy: Any
    predictions: Any


@partial(jax.jit, static_argnames="apply")
def score(apply: Callable[..., Any], params: Any, examples: Examples) -> Score:
    losses, predictions = _judged(apply, params, examples)
    real, right = examples.labels != PADDING, predictions == examples.labels
    return Score(losses.mean(where=real), right.mean(where=real), sharding.all_gather(predictions))


@partial(jax.jit, static_argnames="apply")
def score_each(apply: Callable[..., Any], params: Any, examples: Examples) -> list[jax.Array]:
    """The losses and the predicted classes, padding included."""
    return list(map(sharding.all_gather, _judged(apply, params, examples)))


def _judged(apply: Callable[..., Any], params: Any, examples: Examples) -> tuple[Any, Any]:
    _, height, width, _ = examples.images.shape
    size = max(PIXELS_PER_BATCH // (height * width), 1)

    def judge(params: Any, batch: Examples) -> tuple[jax.Array, jax.Array]:
        logits = apply(params, batch.images)
        losses = optax.softmax_cross_entropy_with_integer_labels(logits, batch.labels)
        return losses, logits.argmax(-1)

    return sharding.map_shards(
        lambda params, share: per_example(partial(judge, params), share, size), params, examples
    )

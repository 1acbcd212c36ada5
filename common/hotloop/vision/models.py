"""Classifiers from uint8 images to logits. Dropout is on when they are given a key."""

from typing import Annotated, Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from pydantic import Field

from hotloop.inputs import Count, Fraction, InputError
from hotloop.loop import require_memory
from hotloop.vision.conv_block import ConvBlock

MAX_PARAMETERS = 10**9


class MLP(nn.Module):
    classes: int
    widths: tuple[Count, ...] = (64,)
    dropout: Fraction = 0.0

    @nn.compact
    def __call__(self, images: jax.Array, key: jax.Array | None = None) -> jax.Array:
        x = _scaled(images).reshape(len(images), -1)
        for layer, width in enumerate(self.widths):
            x = _dropout(nn.relu(nn.Dense(width)(x)), self.dropout, key, layer)
        return nn.Dense(self.classes)(x)


class CNN(nn.Module):
    """The architecture of Flax's MNIST example: 824,458 parameters on 28x28 grey images."""

    classes: int
    channels: Annotated[tuple[Count, ...], Field(min_length=1)] = (32, 64)
    kernel_size: Annotated[int, Field(ge=1, le=15)] = 3
    width: Count = 256
    dropout: Fraction = 0.0

    @nn.compact
    def __call__(self, images: jax.Array, key: jax.Array | None = None) -> jax.Array:
        if min(images.shape[1:3]) < (least := 2 ** len(self.channels)):
            raise InputError(f"this CNN needs images of at least {least}x{least} pixels")
        x = _scaled(images)
        for channels in self.channels:
            x = ConvBlock(channels, self.kernel_size)(x)
        x = nn.relu(nn.Dense(self.width)(x.reshape(len(x), -1)))
        return nn.Dense(self.classes)(_dropout(x, self.dropout, key, layer=0))


def require_fit(model: nn.Module, images: jax.typing.ArrayLike) -> Any:
    """The variables' shapes. Refuses images that are too small, or a model that is too large."""
    variables = jax.eval_shape(lambda x: model.init(jax.random.key(0), x), images)
    require_size(variables)
    return variables


def require_size(variables: Any) -> None:
    count = sum(int(leaf.size) for leaf in jax.tree.leaves(variables["params"]))
    if count > MAX_PARAMETERS:
        raise InputError(f"the model has {count:,} parameters; the limit is {MAX_PARAMETERS:,}")
    # In float32, before and after a chunk, and a gradient or a copy to save.
    require_memory(3 * 4 * count, f"training a model of {count:,} parameters")


def _scaled(images: jax.Array) -> jax.Array:
    return images.astype(jnp.float32) / 127.5 - 1


def _dropout(x: jax.Array, rate: float, key: jax.Array | None, layer: int) -> jax.Array:
    if key is None or rate == 0:
        return x
    return nn.Dropout(rate, deterministic=False)(x, rng=jax.random.fold_in(key, layer))

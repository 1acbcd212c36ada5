"""Classifiers as the users of each library write them. They know nothing of hotloop."""

from functools import partial

import equinox as eqx
import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import nnx


class Small(nn.Module):
    norm: type
    num_classes: int
    dropout: float = 0.2

    @nn.compact
    def __call__(self, x, train: bool):
        x = nn.Conv(8, (3, 3))(x)
        x = nn.relu(self.norm(use_running_average=not train, momentum=0.9)(x))
        x = nn.Dropout(self.dropout, deterministic=not train)(x)
        return nn.Dense(self.num_classes)(x.reshape(len(x), -1))


LinenNet = partial(Small, norm=nn.BatchNorm)  # as Flax's example names its ResNets


class NNXNet(nnx.Module):
    def __init__(self, num_classes: int, in_channels: int, dropout: float = 0.2, *, rngs: nnx.Rngs):
        self.conv = nnx.Conv(in_channels, 8, (3, 3), rngs=rngs)
        self.norm = nnx.BatchNorm(8, momentum=0.9, rngs=rngs)
        self.dropout = nnx.Dropout(dropout, rngs=rngs)
        self.linear = nnx.Linear(512, num_classes, rngs=rngs)

    def __call__(self, x):
        x = self.dropout(nnx.relu(self.norm(self.conv(x))))
        return self.linear(x.reshape(x.shape[0], -1))


class EquinoxNet(eqx.Module):
    conv: eqx.nn.Conv2d
    norm: eqx.nn.BatchNorm
    dropout: eqx.nn.Dropout
    layers: list

    def __init__(self, num_classes: int, in_channels: int, key, dropout: float = 0.2):
        first, second = jax.random.split(key)
        self.conv = eqx.nn.Conv2d(in_channels, 8, 3, padding=1, key=first)
        self.norm = eqx.nn.BatchNorm(8, axis_name="examples", momentum=0.9, mode="batch")
        self.dropout = eqx.nn.Dropout(dropout)
        self.layers = [jax.nn.relu, jnp.ravel, eqx.nn.Linear(512, num_classes, key=second)]

    def __call__(self, x, state, *, key):
        x, state = self.norm(self.conv(x), state)
        x = self.dropout(x, key=key)
        for layer in self.layers:
            x = layer(x)
        return x, state


class Fixed(nn.Module):
    """With ten outputs, flat inputs, its mode in a field, and a stream and constants of its own."""

    deterministic: bool

    @nn.compact
    def __call__(self, x):
        gain = self.variable("constants", "gain", lambda: jnp.full(10, 2.0))
        x = nn.Dense(10)((x - 0.5) / 0.25) * gain.value
        return nn.Dense(10)(nn.Dropout(0.2, (), self.deterministic, "noise")(x))


class Scaling(nnx.Module):
    """It scales its own pixels, and gets its random streams at each call."""

    def __init__(self, din, dout, widths: list, rngs):
        sizes = [din] + widths + [dout]  # noqa: RUF005
        self.layers = nnx.List(map(partial(nnx.Linear, rngs=rngs), sizes[:-1], sizes[1:]))
        self.dropout = nnx.Dropout(0.2)

    def __call__(self, x, rngs):
        x = x.reshape(len(x), -1) / 255
        for layer in self.layers[:-1]:
            x = self.dropout(nnx.gelu(layer(x)), rngs=rngs)
        return self.layers[-1](x)


def sequential(classes, key):
    first, second = jax.random.split(key)
    layers = [eqx.nn.Linear(64, 10, key=first), eqx.nn.BatchNorm(10, "batch", mode="ema")]
    layers += [eqx.nn.Dropout(0.2), eqx.nn.Linear(10, classes, key=second)]
    return eqx.nn.Sequential(layers)

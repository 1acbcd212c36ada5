"""ResNets (He, Zhang, Ren and Sun, 2016), from uint8 images to logits.

In each stage the first block changes the shape, and the rest are alike. Those are stacked and
scanned, so XLA compiles one of them whatever the depth.
"""

from typing import Annotated, Any, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from pydantic import Field

from hotloop.inputs import InputError
from hotloop.vision.conv import Conv
from hotloop.vision.layers import BatchNorm, max_pool

Precision = Literal["float32", "bfloat16"]

_IMAGENET_BLOCKS = {
    18: (2, 2, 2, 2),
    26: (2, 2, 2, 2),
    34: (3, 4, 6, 3),
    50: (3, 4, 6, 3),
    101: (3, 4, 23, 3),
    152: (3, 8, 36, 3),
    200: (3, 24, 36, 3),
}
UNROLLED_DEPTH = 20  # up to here, separate blocks compile as quickly as scanned ones
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class ResNet(nn.Module):
    """With `train`, BatchNorm uses the batch's statistics, and updates `batch_stats`."""

    classes: int
    depth: Annotated[int, Field(ge=8, le=1202)] = 20
    family: Literal["cifar", "imagenet"] = "cifar"
    stem: Literal["cifar", "imagenet"] = "cifar"  # the latter shrinks each side to a quarter
    width: Annotated[int, Field(ge=1, le=1024)] = 16  # channels of the first stage
    unroll: bool | Literal["auto"] = False  # compile each block apart; the variables are the same
    precision: Precision = "float32"  # of activations; variables stay float32
    rgb: bool = False  # scale the pixels by the next two, and repeat a grey channel
    mean: tuple[float, float, float] = IMAGENET_MEAN
    std: tuple[float, float, float] = IMAGENET_STD

    @nn.compact
    def __call__(self, images: jax.Array, train: bool = False) -> jax.Array:
        layers = _Layers(jnp.dtype(self.precision), train)
        mean, std = np.array([self.mean, self.std], np.float32)
        x = (images / 255 - mean) / std if self.rgb else images / 127.5 - 1
        size, stride = (7, 2) if self.stem == "imagenet" else (3, 1)
        x = layers.norm("bn1")(layers.conv("conv1", self.width, size, stride)(x))
        if self.stem == "imagenet":
            x = max_pool(x)

        unroll = self.depth <= UNROLLED_DEPTH if self.unroll == "auto" else self.unroll
        for stage, count in enumerate(self._blocks(), start=1):
            shape = layers, self.width * 2 ** (stage - 1), self.family, self._bottleneck()
            x, _ = Block(*shape, stride=1 if stage == 1 else 2, name=f"stage{stage}_first")(x)
            if count > 1:
                stacked = nn.scan(
                    Block,
                    variable_axes={"params": 0, "batch_stats": 0},
                    split_rngs={"params": True},
                    length=count - 1,
                    unroll=count - 1 if unroll else 1,
                )
                x, _ = stacked(*shape, name=f"stage{stage}_rest")(x)

        return nn.Dense(self.classes, name="head")(x.mean((1, 2), dtype=jnp.float32))

    def _blocks(self) -> tuple[int, ...]:
        if self.family == "imagenet" and self.depth in _IMAGENET_BLOCKS:
            return _IMAGENET_BLOCKS[self.depth]
        if self.family == "cifar" and self.depth % 6 == 2:
            return (self.depth // 6,) * 3
        depths = "6n + 2" if self.family == "cifar" else ", ".join(map(str, _IMAGENET_BLOCKS))
        raise InputError(f"model.depth={self.depth}: the {self.family} family has {depths} layers")

    def _bottleneck(self) -> bool:
        return self.family == "imagenet" and self.depth not in (18, 34)


class _Layers:
    def __init__(self, dtype: Any, train: bool) -> None:
        self._dtype, self._train = dtype, train

    def conv(self, name: str, channels: int, size: int, stride: int = 1) -> nn.Module:
        init = nn.initializers.variance_scaling(2, "fan_out", "normal")
        options: Any = {"use_bias": False, "kernel_init": init, "dtype": self._dtype, "name": name}
        # Not "SAME", which with a stride pads one side only, where PyTorch pads both.
        return Conv(channels, (size, size), stride, size // 2, **options)

    def norm(self, name: str, scale: float = 1, relu: bool = True) -> nn.Module:
        """It adds a second argument, if it gets one, before the ReLU."""
        options: Any = {"scale_init": nn.initializers.constant(scale), "dtype": self._dtype}
        return BatchNorm(not self._train, momentum=0.9, relu=relu, name=name, **options)


class Block(nn.Module):
    layers: _Layers
    channels: int
    family: str
    bottleneck: bool
    stride: int = 1

    @nn.compact
    def __call__(self, x: jax.Array) -> tuple[jax.Array, None]:
        """A scan's body: it returns the carry, and nothing to stack."""
        conv, norm, channels, stride = (
            self.layers.conv,
            self.layers.norm,
            self.channels,
            self.stride,
        )
        shapes = [(channels, 3, stride), (channels, 3, 1)]
        if self.bottleneck:
            shapes = [(channels, 1, 1), (channels, 3, stride), (4 * channels, 1, 1)]

        y = x
        for i, shape in enumerate(shapes[:-1], start=1):
            y = norm(f"bn{i}")(conv(f"conv{i}", *shape)(y))
        y = conv(f"conv{len(shapes)}", *shapes[-1])(y)

        if self.family == "cifar":  # the paper's shortcut without parameters
            x = jnp.pad(x[:, ::stride, ::stride], [(0, 0)] * 3 + [(0, channels - x.shape[-1])])
        elif x.shape != y.shape:
            x = norm("shortcut_bn", relu=False)(conv("shortcut", y.shape[-1], 1, stride)(x))
        # With a scale of zero each block starts as the identity, so depth 110 needs no warm-up.
        return norm(f"bn{len(shapes)}", scale=0)(y, x), None

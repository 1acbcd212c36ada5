"""Convolution, ReLU and 2x2 average pooling as one layer, so that a CPU can do less work.

A CPU spends more of a small CNN's step moving activations than multiplying them. So for 3x3
kernels the four pixels of each pooling window are computed side by side, from the 4x4 tile of
input under them, and the full-size activation is never put together.
"""

import itertools
from collections.abc import Callable, Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax

from hotloop.vision.conv import convolve

# A tile's or a window's pixels by row and column. Each array holds that pixel of every window.
Grid = Sequence[Sequence[jax.Array]]

_WINOGRAD_CHANNELS = 8  # with fewer, its sixteen matrix products are too thin to pay


class ConvBlock(nn.Module):
    """`avg_pool(relu(nn.Conv(channels, (size, size))(x)), (2, 2), (2, 2))`, to rounding."""

    channels: int
    size: int = 3

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        shape = (self.size, self.size, x.shape[-1], self.channels)
        kernel = self.param("kernel", nn.initializers.lecun_normal(), shape)
        bias = self.param("bias", nn.initializers.zeros, (self.channels,))
        if self.size == 3 and jax.default_backend() == "cpu":
            return _by_windows(x, kernel, bias)
        return nn.avg_pool(nn.relu(convolve(x, kernel, (1, 1), "SAME") + bias), (2, 2), (2, 2))


@jax.jit
def _by_windows(x: jax.Array, kernel: jax.Array, bias: jax.Array) -> jax.Array:
    count, height, width, channels = x.shape
    method = _winograd if channels >= _WINOGRAD_CHANNELS else _direct
    pooled = sum(nn.relu(pixel + bias) for row in method(_tiles(x), kernel) for pixel in row) / 4
    # Fused with a reshape that follows, the sum above would not be vectorized.
    return lax.optimization_barrier(pooled).reshape(count, height // 2, width // 2, -1)


def _tiles(x: jax.Array) -> Grid:
    """The 4x4 input pixels under every pooling window. Neighbouring tiles overlap by two."""
    count, height, width, channels = x.shape
    rows, columns = height // 2, width // 2
    padded = jnp.pad(x, [(0, 0), (1, 1 - height % 2), (1, 1 - width % 2), (0, 0)])
    # Even and odd pixels are parted once: sixteen strided slices have far slower gradients.
    pairs = padded.reshape(count, rows + 1, 2, columns + 1, 2, channels)
    parted = [[pairs[:, :, i, :, j] for j in range(2)] for i in range(2)]

    def pixel(i: int, j: int) -> jax.Array:
        return parted[i % 2][j % 2][:, i // 2 : i // 2 + rows, j // 2 : j // 2 + columns]

    return [[pixel(i, j) for j in range(4)] for i in range(4)]


def _direct(tiles: Grid, kernel: jax.Array) -> Grid:
    """Multiply the whole tile by the kernel, zero-padded to sit under each pixel in turn."""
    flat = _matrix(jnp.concatenate(list(itertools.chain(*tiles)), axis=-1))

    def pixel(i: int, j: int) -> jax.Array:
        return flat @ _matrix(jnp.pad(kernel, [(i, 1 - i), (j, 1 - j), (0, 0), (0, 0)]))

    return [[pixel(i, j) for j in range(2)] for i in range(2)]


def _winograd(tiles: Grid, kernel: jax.Array) -> Grid:
    """Winograd's F(2x2, 3x3): 16 products a window instead of 36, with sums before and after."""
    inputs = _both_ways(lambda a, b, c, d: (a - c, b + c, c - b, b - d), tiles)
    weights = _both_ways(lambda a, b, c: (a, (a + b + c) / 2, (a - b + c) / 2, c), kernel)
    products = [[_matrix(inputs[i][j]) @ weights[i][j] for j in range(4)] for i in range(4)]
    return _both_ways(lambda a, b, c, d: (a + b + c, b - c - d), products)


def _both_ways(transform: Callable[..., Sequence[jax.Array]], grid: Grid | jax.Array) -> Grid:
    """Apply a one-dimensional transform along the rows, then along the columns."""
    columns = zip(*(transform(*row) for row in grid), strict=True)
    return list(zip(*(transform(*column) for column in columns), strict=True))


def _matrix(x: jax.Array) -> jax.Array:
    return x.reshape(-1, x.shape[-1])

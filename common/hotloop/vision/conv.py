"""A convolution that stays fast inside `lax.scan` on a CPU.

In a loop body, XLA's CPU backend can run a native convolution's gradients ten times slower than
outside one (https://github.com/jax-ml/jax/issues/12868). Matrix products have no such cliff.
"""

import itertools
from collections.abc import Sequence
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax

Padding = str | Sequence[tuple[int, int]]


def convolve(
    images: jax.Array,
    kernel: jax.Array,
    strides: Sequence[int],
    padding: Padding,
    *,
    lhs_dilation: Sequence[int] | None = None,
    rhs_dilation: Sequence[int] | None = None,
    dimension_numbers: Any = ("NHWC", "HWIO", "NHWC"),
    feature_group_count: int = 1,
    precision: lax.PrecisionLike = None,
) -> jax.Array:
    """`lax.conv_general_dilated` as `nn.Conv` calls it: by matrix product on a CPU, else native."""
    if jax.default_backend() != "cpu" or feature_group_count > 1 or max(lhs_dilation or [1]) > 1:
        return lax.conv_general_dilated(
            images,
            kernel,
            strides,
            padding,
            lhs_dilation,
            rhs_dilation,
            dimension_numbers,
            feature_group_count,
            precision=precision,
        )
    window = kernel.shape[:-2]
    patches = _patches(images, window, strides, padding, rhs_dilation or [1] * len(window))
    matrix = kernel.reshape(-1, kernel.shape[-1])
    product = jnp.matmul(patches.reshape(-1, len(matrix)), matrix, precision=precision)
    return product.reshape(*patches.shape[:-1], kernel.shape[-1])


Conv = partial(nn.Conv, conv_general_dilated=convolve)
"""`nn.Conv`, with the same arguments and the same parameters."""


def _patches(
    images: jax.Array,
    window: Sequence[int],
    strides: Sequence[int],
    padding: Padding,
    dilation: Sequence[int],
) -> jax.Array:
    """For each output pixel, the input pixels under the window, laid along the channel axis."""
    reach = [(size - 1) * gap + 1 for size, gap in zip(window, dilation, strict=True)]
    if isinstance(padding, str):
        padding = lax.padtype_to_pads(images.shape[1:-1], reach, strides, padding)
    edges = [(0, 0, 0), *((low, high, 0) for low, high in padding), (0, 0, 0)]
    padded = lax.pad(images, jnp.zeros((), images.dtype), edges)

    spans = [max(size - far + 1, 0) for size, far in zip(padded.shape[1:-1], reach, strict=True)]
    offsets = (range(0, far, gap) for far, gap in zip(reach, dilation, strict=True))
    shifted = []
    for corner in itertools.product(*offsets):
        cuts = [slice(c, c + n, s) for c, n, s in zip(corner, spans, strides, strict=True)]
        shifted.append(padded[:, *cuts])
    return jnp.concatenate(shifted, axis=-1)

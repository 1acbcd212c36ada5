"""A 3x3 convolution as one well-shaped matrix product, for a CPU.

Laying all nine neighbours side by side makes the input nine times as large, and the product thin.
Here only a pixel's left and right neighbours join the input. The product gives an output for each
row of the kernel, and those three are added with a shift up or down. The gradient is the same
recipe with the two directions swapped.
"""

from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax

from hotloop.vision.conv import convolve

_ROWS, _COLUMNS = 1, 2
_NATIVE_CHANNELS = 16  # up to here, moving the pixels about costs more than the product gains
_FEW_CHANNELS = 8  # below this, all nine neighbours together make the better matrix


def _convolve(images: jax.Array, kernel: jax.Array, *args: Any, **options: Any) -> jax.Array:
    if jax.default_backend() == "cpu" and kernel.shape[2] >= _FEW_CHANNELS:
        return _conv3x3(images, kernel)
    return convolve(images, kernel, *args, **options)


Conv3x3 = partial(nn.Conv, kernel_size=(3, 3), padding=1, conv_general_dilated=_convolve)
"""With a stride of 1 only. Unlike `Conv`, it has no forward-mode derivative on a CPU."""


@jax.custom_vjp
def _conv3x3(images: jax.Array, kernel: jax.Array) -> jax.Array:
    """NHWC images and an HWIO kernel, with stride 1 and a pixel of padding."""
    if max(kernel.shape[2:]) <= _NATIVE_CHANNELS:
        return _native(images, kernel)
    return _gathered(_times(_spread(images, _COLUMNS, 1), _matrix(kernel)), _ROWS, 1)


def _forward(images: jax.Array, kernel: jax.Array) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
    return _conv3x3(images, kernel), (images, kernel)


def _backward(saved: tuple[jax.Array, jax.Array], grad: jax.Array) -> tuple[jax.Array, jax.Array]:
    images, kernel = saved
    if max(kernel.shape[2:]) <= _NATIVE_CHANNELS:
        # For the kernel's gradient, `grad` is the kernel, with the batch for its input channels.
        turned = images.transpose(3, 1, 2, 0), grad.transpose(1, 2, 0, 3)
        turned = lax.optimization_barrier(turned)  # or XLA would fold these into the layout
        of_images = _native(grad, kernel[::-1, ::-1].swapaxes(2, 3))
        return of_images, _native(*turned).transpose(1, 2, 0, 3)
    spread = _spread(grad, _ROWS, -1)
    of_images = _gathered(_times(spread, _matrix(kernel).T), _COLUMNS, -1)
    of_matrix = _flat(_spread(images, _COLUMNS, 1)).T @ _flat(spread)
    return of_images, of_matrix.reshape(3, -1, 3, kernel.shape[-1]).transpose(2, 0, 1, 3)


_conv3x3.defvjp(_forward, _backward)


def _native(images: jax.Array, kernel: jax.Array) -> jax.Array:
    layout = "NHWC", "HWIO", "NHWC"  # the only one that stays fast inside a loop
    return lax.conv_general_dilated(images, kernel, (1, 1), [(1, 1)] * 2, dimension_numbers=layout)


def _matrix(kernel: jax.Array) -> jax.Array:
    """From kernel column and input channel, to kernel row and output channel."""
    return kernel.transpose(1, 2, 0, 3).reshape(3 * kernel.shape[2], -1)


def _spread(x: jax.Array, axis: int, direction: int) -> jax.Array:
    return jnp.concatenate([_shifted(x, axis, direction * by) for by in (-1, 0, 1)], -1)


def _gathered(x: jax.Array, axis: int, direction: int) -> jax.Array:
    before, here, after = jnp.split(x, 3, -1)
    return _shifted(before, axis, -direction) + here + _shifted(after, axis, direction)


def _shifted(x: jax.Array, axis: int, by: int) -> jax.Array:
    """Entry i is x's entry i + by, or zero."""
    edges = [(-by, by, 0) if i == axis else (0, 0, 0) for i in range(x.ndim)]
    return lax.pad(x, jnp.zeros((), x.dtype), edges)


def _times(x: jax.Array, matrix: jax.Array) -> jax.Array:
    return (_flat(x) @ matrix).reshape(*x.shape[:-1], -1)


def _flat(x: jax.Array) -> jax.Array:
    return x.reshape(-1, x.shape[-1])

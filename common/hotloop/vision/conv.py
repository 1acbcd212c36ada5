"""A convolution that takes the fastest way for its device, and stays fast inside `lax.scan`.

In a loop body, XLA's CPU backend can run a native convolution's gradients ten times slower than
outside one (https://github.com/jax-ml/jax/issues/12868). So a CPU gets our own kernel or, where
that cannot serve, a matrix product.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax

from hotloop.loop import equations
from hotloop.vision import patches
from hotloop.vision.cpu_kernel import library
from hotloop.vision.cpu_kernel.calls import Geometry
from hotloop.vision.cpu_kernel.primitive import convolution

_PORTABLE = "hotloop_portable_convolution"


def convolve(
    images: jax.Array,
    kernel: jax.Array,
    strides: Sequence[int],
    padding: str | patches.Padding,
    *,
    lhs_dilation: Sequence[int] | None = None,
    rhs_dilation: Sequence[int] | None = None,
    dimension_numbers: Any = ("NHWC", "HWIO", "NHWC"),
    feature_group_count: int = 1,
    precision: lax.PrecisionLike = None,
) -> jax.Array:
    """`lax.conv_general_dilated`, as `nn.Conv` calls it."""
    native = jax.default_backend() != "cpu" or library.native_only.value
    if native or feature_group_count > 1 or max(lhs_dilation or [1]) > 1:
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
    dilation = rhs_dilation or [1] * len(strides)
    if isinstance(padding, str):
        reach = [(size - 1) * gap + 1 for size, gap in zip(kernel.shape, dilation, strict=False)]
        padding = lax.padtype_to_pads(images.shape[1:-1], reach, strides, padding)
    pairs = tuple((int(low), int(high)) for low, high in padding)
    geometry = Geometry(images.shape, kernel.shape, tuple(strides), pairs)
    if list(dilation) == [1, 1] and _suits_the_kernel(images, kernel, geometry):
        wide = (jnp.asarray(x, jnp.float32) for x in (images, kernel))
        output = convolution.bind(*wide, wanted="output", geometry=geometry)
        return output.astype(jnp.result_type(images, kernel))
    with jax.named_scope(_PORTABLE):
        return patches.convolve(images, kernel, strides, padding, dilation, precision)


Conv = partial(nn.Conv, conv_general_dilated=convolve)
"""`nn.Conv`, with the same arguments and the same parameters."""


def paths_in(jaxpr: Any) -> str | None:
    """How its convolutions run, as in "kernel (AVX2)". None if it has none."""
    paths = set()
    for equation in equations(jaxpr):
        if equation.primitive is convolution:
            paths.add(f"kernel ({library.instructions()})")
        elif equation.primitive is lax.conv_general_dilated_p:
            paths.add("native")
        elif _PORTABLE in str(equation.source_info.name_stack):
            paths.add("portable")
    return ", ".join(sorted(paths)) or None


def _suits_the_kernel(images: jax.Array, kernel: jax.Array, geometry: Geometry) -> bool:
    return (
        jnp.result_type(images, kernel) in (jnp.float32, jnp.bfloat16, jnp.float16)
        and min(*geometry.images, *geometry.kernel, *geometry.output) > 0
        and images.shape[3] == kernel.shape[2]
        and library.is_for(images, kernel)
    )

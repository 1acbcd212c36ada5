"""Send any model's convolutions through ours, as XLA's are very slow in a CPU's scan."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
from jax import lax

from hotloop.loop import equations
from hotloop.vision.conv import convolve
from hotloop.vision.cpu_kernel import library


def has_any(jaxpr: Any) -> bool:
    return any(map(_suits, equations(jaxpr)))


def with_ours(function: Callable[..., Any], images: Any, *others: Any) -> Any:
    """`function(images, *others)`: it is traced, and runs with each convolution replaced."""
    alone = jax.typeof(images).sharding.mesh.empty
    if jax.default_backend() != "cpu" or not alone or library.native_only.value:
        return function(images, *others)
    closed, shapes = jax.make_jaxpr(function, return_shape=True)(images, *others)
    arrays = jax.tree.leaves((images, others))
    outputs = jax.core.eval_jaxpr(_rewritten(closed.jaxpr), closed.consts, *arrays)
    return jax.tree.unflatten(jax.tree.structure(shapes), outputs)


def _suits(eqn: Any) -> bool:
    """It is in two dimensions, and neither grouped nor transposed."""
    settings = eqn.params
    return (
        eqn.primitive is lax.conv_general_dilated_p
        and tuple(settings["lhs_dilation"]) == (1, 1)
        and settings["feature_group_count"] == settings["batch_group_count"] == 1
        and len({x.aval.dtype for x in (*eqn.invars, *eqn.outvars)}) == 1
        and min(map(min, settings["padding"])) >= 0
    )


def _rewritten(part: Any) -> Any:
    """Of a jaxpr, or of any other parameter of an equation, which stays as it is."""
    if not hasattr(part, "eqns") or not has_any(part):
        return part
    if getattr(part, "jaxpr", part) is not part:
        return part.replace(jaxpr=_rewritten(part.jaxpr))
    return part.replace(eqns=[_replaced(eqn) for eqn in part.eqns])


def _replaced(eqn: Any) -> Any:
    if not _suits(eqn):  # but a scan or a `remat` may have some inside
        return eqn.replace(params={name: _rewritten(x) for name, x in eqn.params.items()})
    names = "window_strides", "padding", "rhs_dilation", "dimension_numbers"
    ours = partial(_convolved, settings=tuple(eqn.params[name] for name in names))
    shapes = (jax.ShapeDtypeStruct(x.aval.shape, x.aval.dtype) for x in eqn.invars)
    with jax.disable_jit(False):
        (call,) = jax.make_jaxpr(ours)(*shapes).eqns
    return call.replace(invars=eqn.invars, outvars=eqn.outvars)


@partial(jax.jit, static_argnames="settings")  # which makes it one equation
def _convolved(images: jax.Array, kernel: jax.Array, settings: Any) -> jax.Array:
    strides, padding, dilation, ((batch, channel, *sides), (out, into, *window), wanted) = settings
    images, kernel = images.transpose(batch, *sides, channel), kernel.transpose(*window, into, out)
    output = convolve(images, kernel, strides, padding, rhs_dilation=dilation)
    return jax.numpy.moveaxis(output, (0, 3, 1, 2), wanted)

"""What a model does not declare, read from the trace of `apply(variables, images)`."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from flax.traverse_util import flatten_dict

from hotloop.loop import equations

Apply = Callable[[Any, Any], Any]
Path = tuple[str, ...]

_WELL_SCALED = 10  # the largest typical size of a first layer's input


def is_random(jaxpr: Any) -> bool:
    return any(eqn.primitive.name == "random_bits" for eqn in equations(jaxpr))


def scales_pixels(apply: Apply, variables: Any, shape: tuple[int, ...]) -> bool:
    """Whether the model is written for pixels up to 255, by what reaches its first weight."""
    noise = np.random.default_rng(0).uniform(size=(1, *shape)).astype(np.float32)
    closed = _inlined(apply, variables, noise)
    *weights, image = closed.jaxpr.invars
    of_weights, of_pixels, before = set(map(id, weights)), {id(image)}, []
    for eqn in closed.jaxpr.eqns:
        pixels = [x for x in eqn.invars if id(x) in of_pixels]
        if not any(id(x) in of_weights for x in eqn.invars):
            before.append(eqn)
            of_pixels.update(map(id, eqn.outvars if pixels else ()))
        elif pixels:
            break
        else:
            of_weights.update(map(id, eqn.outvars))
    else:
        return False
    start = closed.jaxpr.replace(eqns=before, outvars=pixels[:1])

    def size_for(white: int) -> float:
        (x,) = jax.core.eval_jaxpr(start, closed.consts, *[None] * len(weights), white * noise)
        return float(np.sqrt(np.mean(np.square(np.asarray(x, np.float32)))))

    return size_for(255) < max(_WELL_SCALED, size_for(1))


def head_of(apply: Apply, variables: Any, images: Any, classes: int, axis: int) -> dict[Path, int]:
    """The parameters of the last layer that has an output for each class, and that axis of each.

    A matrix that is square has its outputs on `axis`.
    """
    jaxpr = _inlined(apply, variables, images).jaxpr
    paths = [tuple(key.key for key in path) for path, _ in jax.tree.leaves_with_path(variables)]
    path_of = dict(zip(map(id, jaxpr.invars), paths, strict=False))
    used = [path_of[id(x)] for eqn in jaxpr.eqns for x in eqn.invars if id(x) in path_of]
    params = {path: x.shape for path, x in flatten_dict(variables).items() if path[0] == "params"}
    axes = {
        path: axis % len(shape) if shape[axis] == classes else shape.index(classes)
        for path, shape in params.items()
        if classes in shape
    }
    layers = set()
    for path in filter(axes.__contains__, reversed(used)):
        layers.add(path[:-1])
        if np.prod(params[path]) > classes:  # a matrix, where a bias or a norm may come after it
            break
    return {path: axis for path, axis in axes.items() if path[:-1] in layers}


def _inlined(apply: Apply, variables: Any, images: Any) -> Any:
    with jax.disable_jit():
        return jax.make_jaxpr(apply)(variables, images)

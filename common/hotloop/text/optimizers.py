"""Muon, the rate's schedule, and gradients that are clipped or taken in parts."""

from collections import defaultdict
from collections.abc import Callable
from typing import Annotated, Any

import jax
import jax.numpy as jnp
import optax
from pydantic import Field

from hotloop.inputs import Fraction, Positive
from hotloop.optimizing import accumulated

_ADAMS_SIZE = 0.2  # the root mean square of a usual step of Adam's

ValueAndGrad = Callable[[Any, jax.Array, jax.Array], tuple[jax.Array, Any]]


def rate_schedule(lr: float, steps: int, warmup: float, cooldown: float | None) -> optax.Schedule:
    """It rises from 0. Then it falls on a cosine, or holds and falls linearly over `cooldown`."""
    rise = int(warmup * steps)
    if cooldown is None:
        return optax.warmup_cosine_decay_schedule(0, lr, rise, steps)

    def rate(step: Any) -> jax.Array:
        falling = (steps - step) / max(cooldown * steps, 1)
        return lr * jnp.minimum(jnp.minimum((step + 1) / (rise + 1), falling), 1)

    return rate


def muon(
    lr: optax.ScalarOrSchedule,
    weight_decay: float,
    beta: Fraction = 0.95,
    iterations: Annotated[int, Field(ge=1, le=20)] = 5,
    adam_for: tuple[str, ...] = ("embed", "places", "ngrams", "head"),
    adam_scale: Positive = 1.0,
    b1: Fraction = 0.9,
    b2: Fraction = 0.95,
) -> optax.GradientTransformation:
    """Muon for the matrices, scaled so that AdamW's rates serve it. AdamW for the rest."""

    def label(path: Any, x: jax.Array) -> str:
        names = jax.tree_util.keystr(path, simple=True, separator=".").split(".")
        return "muon" if x.ndim == 2 and not set(names) & set(adam_for) else "adam"

    orthogonal = optax.stateless(lambda updates, _: _orthogonalized(updates, iterations))
    directions = {
        "muon": optax.chain(optax.trace(beta, nesterov=True), orthogonal),
        "adam": optax.chain(optax.scale_by_adam(b1, b2), optax.scale(adam_scale)),
    }
    return optax.chain(
        optax.partition(directions, lambda params: jax.tree.map_with_path(label, params)),
        optax.add_decayed_weights(weight_decay, lambda p: jax.tree.map(lambda x: x.ndim > 1, p)),
        optax.scale_by_learning_rate(lr),
    )


def _orthogonalized(tree: Any, iterations: int) -> Any:
    """Matrices of one shape are stacked, where Optax's Muon would compile and launch each apart."""
    leaves, structure = jax.tree.flatten(tree)
    groups = defaultdict(list)
    for number, matrix in enumerate(leaves):
        groups[tuple(sorted(matrix.shape))].append(number)
    for shape, numbers in groups.items():
        wide = jnp.stack([leaves[n] if leaves[n].shape == shape else leaves[n].T for n in numbers])
        wide = _ADAMS_SIZE * shape[1] ** 0.5 * _newton_schulz(wide, iterations)
        for number, matrix in zip(numbers, wide, strict=True):
            leaves[number] = matrix if leaves[number].shape == shape else matrix.T
    return jax.tree.unflatten(structure, leaves)


def _newton_schulz(matrices: jax.Array, iterations: int) -> jax.Array:
    """Bring all singular values near 1, by Jordan's quintic. A GPU needs only bfloat16 for that."""
    x = matrices / (jnp.linalg.norm(matrices, axis=(1, 2), keepdims=True) + 1e-12)
    x = x.astype(jnp.bfloat16 if jax.default_backend() == "gpu" else x.dtype)
    identity = jnp.eye(x.shape[1], dtype=x.dtype)

    def iterate(x: jax.Array, _: None) -> tuple[jax.Array, None]:
        gram = x @ x.mT
        return (3.4445 * identity - 4.7750 * gram + 2.0315 * gram @ gram) @ x, None

    return jax.lax.scan(iterate, x, length=iterations)[0].astype(matrices.dtype)


def in_parts(value_and_grad: ValueAndGrad, parts: int) -> ValueAndGrad:
    """The same function of (model, batch, key), averaged over parts of the batch."""

    def whole(model: Any, batch: jax.Array, key: jax.Array) -> tuple[jax.Array, Any]:
        def of_part(_: None, part: jax.Array, key: jax.Array) -> Any:
            loss, grads = value_and_grad(model, part, key)
            return grads, (None, loss)

        grads, (_, loss) = accumulated(of_part, parts)(None, batch, key)
        return loss, grads

    return whole

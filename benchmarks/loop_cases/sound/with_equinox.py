"""Sound steps in Equinox."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import optax

from loop_cases import Step
from loop_cases.sound.shared import (
    CLASSES,
    FEATURES,
    HIDDEN,
    LENGTH,
    ROWS,
    Pair,
    classification,
    cross_entropy,
    inputs,
    mse,
    normal,
    regression,
    strong,
)


def mlp(features: int | str, outputs: int | str, **options: Any) -> Any:
    return eqx.nn.MLP(features, outputs, HIDDEN, 1, jnp.tanh, key=jax.random.key(0), **options)


def training(model: Any, loss_fn: Any, batch: Any, key: jax.Array | None = None) -> Step:
    """The usual step for `loss_fn(model, batch)` or `loss_fn(model, batch, key)`."""
    tx = optax.adam(1e-3)

    def step(state: Any, batch: Any, *key: jax.Array) -> Any:
        model, moments = state
        loss, grads = eqx.filter_value_and_grad(loss_fn)(model, batch, *key)
        updates, moments = tx.update(grads, moments)
        return (eqx.apply_updates(model, updates), moments), loss

    return Step(
        eqx.filter_jit(step), (model, tx.init(eqx.filter(model, eqx.is_inexact_array))), batch, key
    )


def partitioned() -> Step:
    """Only the last layer trains, through `eqx.partition`."""
    model, tx = mlp(FEATURES, "scalar"), optax.adam(1e-3)
    trains = eqx.tree_at(
        lambda m: (m.layers[-1].weight, m.layers[-1].bias),
        jax.tree.map(lambda _: False, model),
        (True, True),
    )

    def step(state: Any, batch: Pair) -> Any:
        model, moments = state
        free, frozen = eqx.partition(model, trains)
        loss, grads = eqx.filter_value_and_grad(
            lambda free: mse(jax.vmap(eqx.combine(free, frozen))(batch[0]), batch[1])
        )(free)
        updates, moments = tx.update(grads, moments)
        return (eqx.apply_updates(model, updates), moments), loss

    return Step(eqx.filter_jit(step), (model, tx.init(eqx.filter(model, trains))), regression())


def recurrent() -> Step:
    """A GRU in a short scan, with one dropout mask for all the turns of a sequence."""
    cell_key, head_key, key = jax.random.split(jax.random.key(0), 3)
    model = (
        eqx.nn.GRUCell(FEATURES, HIDDEN, key=cell_key),
        eqx.nn.Linear(HIDDEN, "scalar", key=head_key),
    )

    def loss(model: Any, batch: Pair, key: jax.Array) -> jax.Array:
        cell, head = model

        def predict(xs: jax.Array, key: jax.Array) -> jax.Array:
            mask = jax.random.bernoulli(key, 0.9, (HIDDEN,)) / 0.9
            last, _ = jax.lax.scan(lambda h, x: (cell(x, h * mask), None), jnp.zeros(HIDDEN), xs)
            return head(last)

        return mse(jax.vmap(predict)(batch[0], jax.random.split(key, ROWS)), batch[1])

    return training(model, loss, (normal(0, ROWS, LENGTH, FEATURES), normal(1, ROWS)), key)


def stateful_batch_norm() -> Step:
    """BatchNorm across a named axis, with its statistics in an `eqx.nn.State`."""
    first, second = jax.random.split(jax.random.key(0))
    model, stats = eqx.nn.make_with_state(eqx.nn.Sequential)(
        [
            eqx.nn.Linear(FEATURES, HIDDEN, use_bias=False, key=first),
            eqx.nn.BatchNorm(HIDDEN, "rows", mode="batch"),
            eqx.nn.Lambda(jax.nn.relu),
            eqx.nn.Linear(HIDDEN, CLASSES, key=second),
        ]
    )
    tx = optax.adam(1e-3)

    def loss_fn(model: Any, stats: Any, batch: Pair) -> Any:
        forward = jax.vmap(model, in_axes=(0, None), out_axes=(0, None), axis_name="rows")
        logits, stats = forward(batch[0], stats)
        return cross_entropy(logits, batch[1]), stats

    def step(state: Any, batch: Pair) -> Any:
        model, stats, moments = state
        (loss, stats), grads = eqx.filter_value_and_grad(loss_fn, has_aux=True)(model, stats, batch)
        updates, moments = tx.update(grads, moments)
        return (eqx.apply_updates(model, updates), stats, moments), loss

    moments = tx.init(eqx.filter(model, eqx.is_inexact_array))
    return Step(eqx.filter_jit(step), (model, strong(stats), moments), classification())


def pairwise_ranking() -> Step:
    """A ranking loss over all pairs, from a column of scores and its transpose."""

    def loss(model: Any, batch: Pair) -> jax.Array:
        scores, relevance = jax.vmap(model)(batch[0]), batch[1]
        better = relevance[:, None] > relevance
        return jnp.mean(jax.nn.softplus(scores.T - scores), where=better)

    return training(mlp(FEATURES, 1, use_final_bias=False), loss, regression())


def mmd() -> Step:
    """A generator fitted by maximum mean discrepancy, with distances from squared norms."""

    def kernel(a: jax.Array, b: jax.Array) -> jax.Array:
        squares = jnp.sum(a**2, axis=1, keepdims=True) + jnp.sum(b**2, axis=1) - 2 * a @ b.T
        return jnp.exp(-squares / FEATURES).mean()

    def loss(model: Any, real: jax.Array, key: jax.Array) -> jax.Array:
        fake = jax.vmap(model)(jax.random.normal(key, (len(real), 2)))
        return kernel(real, real) + kernel(fake, fake) - 2 * kernel(real, fake)

    return training(mlp(2, FEATURES), loss, inputs(), jax.random.key(1))


def supervised_contrastive() -> Step:
    """Rows with equal labels attract, and the diagonal is masked with minus infinity."""

    def loss(model: Any, batch: Pair) -> jax.Array:
        z, labels = jax.vmap(model)(batch[0]), batch[1].reshape(-1, 1)
        z /= jnp.linalg.norm(z, axis=1, keepdims=True)
        others = ~jnp.eye(len(z), dtype=bool)
        log_odds = jax.nn.log_softmax(jnp.where(others, z @ z.T / 0.2, -jnp.inf))
        positive = others & (labels == labels.T)
        return -jnp.where(positive, log_odds, 0.0).sum() / positive.sum()

    return training(mlp(FEATURES, 4), loss, classification())


def physics_informed() -> Step:
    """A network that solves u'' = -u, on points drawn from the step's key."""

    def loss(u: Any, span: jax.Array, key: jax.Array) -> jax.Array:
        t = jax.random.uniform(key, (ROWS,), minval=span[0], maxval=span[1])
        residual = jax.vmap(jax.grad(jax.grad(u)))(t) + jax.vmap(u)(t)
        return jnp.mean(residual**2) + (u(span[0]) - 1) ** 2 + jax.grad(u)(span[0]) ** 2

    return training(mlp("scalar", "scalar"), loss, jnp.array([0.0, 3.0]), jax.random.key(1))


def fourier_features() -> Step:
    """A fixed random projection that lives in the model, behind `stop_gradient`."""

    def loss(model: Any, batch: Pair) -> jax.Array:
        projection, net = model
        angles = batch[0] @ jax.lax.stop_gradient(projection)
        return mse(jax.vmap(net)(jnp.hstack([jnp.sin(angles), jnp.cos(angles)])), batch[1])

    return training((normal(3, FEATURES, 4), mlp(8, "scalar")), loss, regression())


MAKERS = (
    partitioned,
    recurrent,
    stateful_batch_norm,
    pairwise_ranking,
    mmd,
    supervised_contrastive,
    physics_informed,
    fourier_features,
)

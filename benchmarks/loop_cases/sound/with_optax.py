"""Sound steps in plain JAX with Optax."""

import logging
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree

from loop_cases import Step
from loop_cases.sound.shared import FEATURES, HIDDEN, Pair, copy, mse, normal, regression, strong

logger = logging.getLogger(__name__)


def weights() -> Any:
    return {
        "body": {"w": 0.4 * normal(10, FEATURES, HIDDEN), "b": jnp.zeros(HIDDEN)},
        "head": {"w": 0.4 * normal(11, HIDDEN, 1), "b": jnp.zeros(1)},
    }


def predict(params: Any, x: jax.Array) -> jax.Array:
    hidden = jnp.tanh(x @ params["body"]["w"] + params["body"]["b"])
    return (hidden @ params["head"]["w"] + params["head"]["b"]).squeeze(-1)


def squared_error(params: Any, batch: Pair) -> jax.Array:
    return mse(predict(params, batch[0]), batch[1])


def training(tx: Any, loss_fn: Any = squared_error, params: Any = None) -> Step:
    """The usual step for `loss_fn(params, batch)`."""
    params = weights() if params is None else params

    @jax.jit
    def step(state: Any, batch: Pair) -> Any:
        params, moments = state
        loss, grads = jax.value_and_grad(loss_fn)(params, batch)
        updates, moments = tx.update(grads, moments, params)
        return (optax.apply_updates(params, updates), moments), loss

    return Step(step, (params, tx.init(params)), regression())


def multi_transform() -> Step:
    """The body is frozen by `optax.set_to_zero`."""
    rules = {"train": optax.adam(1e-3), "frozen": optax.set_to_zero()}
    return training(optax.multi_transform(rules, {"body": "frozen", "head": "train"}))


def masked() -> Step:
    """Adam works out updates for all the weights, and a mask then zeroes the body's."""
    frozen = optax.masked(optax.set_to_zero(), {"body": True, "head": False})
    return training(optax.chain(optax.adam(1e-3), frozen))


def freeze() -> Step:
    """`optax.freeze` zeroes the body's gradients before Adam sees them."""
    return training(optax.chain(optax.freeze({"body": True, "head": False}), optax.adam(1e-3)))


def multi_steps() -> Step:
    """Gradients accumulate, so 15 steps in 16 leave the weights as they are."""
    return training(optax.MultiSteps(optax.adam(1e-3), 16))


def apply_if_finite() -> Step:
    """Clipped updates, which are skipped if a gradient is not finite."""
    tx = optax.chain(optax.clip_by_global_norm(1.0), optax.adam(1e-3))
    return training(optax.apply_if_finite(tx, 5))


def warm_up() -> Step:
    """The rate starts at zero, and the state holds it for logging."""
    rate = optax.warmup_cosine_decay_schedule(0.0, 1e-3, 1000, 10_000)
    return training(optax.inject_hyperparams(optax.adamw)(learning_rate=rate))


def master_weights() -> Step:
    """Float32 weights are cast to bfloat16 for the loss, and the first moment is bfloat16."""

    def loss(params: Any, batch: Pair) -> jax.Array:
        half, x = jax.tree.map(lambda a: a.astype(jnp.bfloat16), (params, batch[0]))
        return mse(predict(half, x).astype(jnp.float32), batch[1])

    return training(optax.adam(1e-4, mu_dtype=jnp.bfloat16), loss)


def logs_while_tracing() -> Step:
    """The loss logs its shapes whenever it is traced."""

    def loss(params: Any, batch: Pair) -> jax.Array:
        logger.info("Tracing the loss for inputs of shape %s", batch[0].shape)
        return squared_error(params, batch)

    return training(optax.rmsprop(1e-3), loss)


def gaussian_process() -> Step:
    """The marginal likelihood of a kernel over all pairs of inputs."""

    def loss(params: Any, batch: Pair) -> jax.Array:
        t, y = batch[0][:, 0], batch[1]
        scale, length, noise = jnp.exp(params)
        gram = scale * jnp.exp(-0.5 * ((jnp.expand_dims(t, 1) - t) / length) ** 2)
        root = jnp.linalg.cholesky(gram + noise * jnp.eye(len(t)))
        fit = y @ jax.scipy.linalg.cho_solve((root, True), y)
        return 0.5 * fit + jnp.log(jnp.diag(root)).sum()

    return training(optax.adam(1e-2), loss, jnp.zeros(3))


def sam() -> Step:
    """Sharpness-aware minimization, which takes both gradients under one dropout mask."""
    params, tx = weights(), optax.sgd(0.05, momentum=0.9)

    def loss_fn(params: Any, batch: Pair, key: jax.Array) -> jax.Array:
        x, y = batch
        return squared_error(params, (x * jax.random.bernoulli(key, 0.9, x.shape) / 0.9, y))

    @jax.jit
    def step(state: Any, batch: Pair, key: jax.Array) -> Any:
        params, moments = state
        loss, grads = jax.value_and_grad(loss_fn)(params, batch, key)
        uphill = optax.tree.add_scale(params, 0.05 / (optax.tree.norm(grads) + 1e-12), grads)
        updates, moments = tx.update(jax.grad(loss_fn)(uphill, batch, key), moments)
        return (optax.apply_updates(params, updates), moments), loss

    return Step(step, (params, tx.init(params)), regression(), jax.random.key(0))


def lbfgs() -> Step:
    """L-BFGS with a line search, whose state starts with an infinite value."""
    params, tx = weights(), optax.lbfgs(memory_size=3)

    @jax.jit
    def step(state: Any, batch: Pair) -> Any:
        params, memory = state

        def loss_fn(params: Any) -> jax.Array:
            return squared_error(params, batch) + 1e-2 * optax.tree.norm(params, squared=True)

        loss, grads = jax.value_and_grad(loss_fn)(params)
        updates, memory = tx.update(grads, memory, params, value=loss, grad=grads, value_fn=loss_fn)
        return (optax.apply_updates(params, updates), strong(memory)), loss

    return Step(step, (params, strong(tx.init(params))), regression())


def ema_and_best() -> Step:
    """A moving average of the weights, and the best weights so far, from a loss of infinity."""
    inner = training(optax.adam(1e-3))

    @jax.jit
    def step(state: Any, batch: Pair) -> Any:
        train, loss = inner.step(state["train"], batch)
        best = optax.tree.where(loss < state["best"][0], (loss, state["train"][0]), state["best"])
        average = optax.incremental_update(train[0], state["average"], 1e-3)
        return {"train": train, "average": average, "best": best}, loss

    params = inner.state[0]
    best = jnp.array(jnp.inf, jnp.float32), copy(params)
    return Step(step, {"train": inner.state, "average": copy(params), "best": best}, inner.batch)


def evolution_strategy() -> Step:
    """Antithetic search: each draw is used with both signs, and nothing is differentiated."""
    mean, unravel = ravel_pytree(weights())
    tx = optax.adam(1e-2)

    @jax.jit
    def step(state: Any, batch: Pair) -> Any:
        mean, moments, key = state
        key, noise_key = jax.random.split(key)
        noise = jax.random.normal(noise_key, (8, mean.size))
        losses: Any = jax.vmap(lambda flat: squared_error(unravel(flat), batch))
        slopes = (losses(mean + 0.05 * noise) - losses(mean - 0.05 * noise)) / 0.1
        updates, moments = tx.update(jnp.mean(slopes[:, None] * noise, axis=0), moments)
        return optax.apply_updates(mean, updates), moments, key

    return Step(step, (mean, tx.init(mean), jax.random.key(0)), regression())


def maml() -> Step:
    """Meta-learning: the weights adapted to half of the batch serve only to score the rest."""

    def loss(params: Any, batch: Pair) -> jax.Array:
        x, y = batch
        grads = jax.grad(squared_error)(params, (x[::2], y[::2]))
        adapted = jax.tree.map(lambda p, g: p - 0.1 * g, params, grads)
        return squared_error(adapted, (x[1::2], y[1::2]))

    return training(optax.adam(1e-3), loss)


MAKERS = (
    multi_transform,
    masked,
    freeze,
    multi_steps,
    apply_if_finite,
    warm_up,
    master_weights,
    logs_while_tracing,
    gaussian_process,
    sam,
    lbfgs,
    ema_and_best,
    evolution_strategy,
    maml,
)

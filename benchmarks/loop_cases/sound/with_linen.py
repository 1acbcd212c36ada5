"""Sound steps in Flax Linen."""

import functools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax.training.train_state import TrainState

from loop_cases import Step
from loop_cases.sound.shared import (
    CLASSES,
    FEATURES,
    HIDDEN,
    ROWS,
    VOCABULARY,
    Pair,
    classification,
    copy,
    cross_entropy,
    inputs,
    mse,
    normal,
    regression,
    tokens,
)


class MLP(nn.Module):
    outputs: int
    dtype: Any = jnp.float32

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        x = nn.gelu(nn.Dense(HIDDEN, dtype=self.dtype, name="body")(x))
        return nn.Dense(self.outputs, dtype=self.dtype, name="head")(x)


class Normed(nn.Module):
    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False) -> jax.Array:
        x = nn.Dense(HIDDEN, use_bias=False)(x)
        x = nn.BatchNorm(use_running_average=not train)(x)
        return nn.Dense(CLASSES)(nn.relu(x))


def create(model: nn.Module, *example: Any, tx: Any = None, seed: int = 0) -> Any:
    params = model.init(jax.random.key(seed), *example)["params"]
    state = TrainState.create(apply_fn=model.apply, params=params, tx=tx or optax.adam(1e-3))
    return state.replace(step=jnp.int32(0))


def trainer(loss_fn: Any) -> Any:
    """The usual step for `loss_fn(params, batch)` or `loss_fn(params, batch, key)`."""

    @jax.jit
    def step(state: Any, batch: Any, *key: jax.Array) -> Any:
        loss, grads = jax.value_and_grad(loss_fn)(state.params, batch, *key)
        return state.apply_gradients(grads=grads), loss

    return step


@functools.lru_cache
def position_table(length: int, width: int) -> Any:
    angles = np.arange(length)[:, None] / 100 ** np.linspace(0, 1, width // 2)
    return np.concatenate([np.sin(angles), np.cos(angles)], axis=1).astype(np.float32)


def masked_attention() -> Step:
    """A language model with causal and padding masks, and a cached NumPy table of positions."""

    class Decoder(nn.Module):
        @nn.compact
        def __call__(self, ids: jax.Array) -> jax.Array:
            mask = nn.combine_masks(
                nn.make_causal_mask(ids), nn.make_attention_mask(ids > 0, ids > 0)
            )
            x = nn.Embed(VOCABULARY, HIDDEN)(ids) + position_table(ids.shape[1], HIDDEN)
            x += nn.MultiHeadDotProductAttention(2, use_bias=False)(nn.LayerNorm()(x), mask=mask)
            return nn.Dense(VOCABULARY)(x)

    model, ids = Decoder(), tokens()

    def loss(params: Any, ids: jax.Array) -> jax.Array:
        logits, targets = model.apply({"params": params}, ids[:, :-1]), ids[:, 1:]
        losses = optax.softmax_cross_entropy_with_integer_labels(logits, targets)
        return jnp.mean(losses, where=targets > 0)

    return Step(trainer(loss), create(model, ids[:, :-1]), ids)


def batch_norm() -> Step:
    """BatchNorm in training, with its running statistics carried in the state."""
    model, batch = Normed(), classification()

    @jax.jit
    def step(carry: Any, batch: Pair) -> Any:
        state, stats = carry

        def loss_fn(params: Any) -> Any:
            variables = {"params": params, "batch_stats": stats}
            logits, new = model.apply(variables, batch[0], train=True, mutable=["batch_stats"])
            return cross_entropy(logits, batch[1]), new["batch_stats"]

        (loss, stats), grads = jax.value_and_grad(loss_fn, has_aux=True)(state.params)
        return (state.apply_gradients(grads=grads), stats), loss

    stats = model.init(jax.random.key(0), batch[0])["batch_stats"]
    return Step(step, (create(model, batch[0]), stats), batch)


def frozen_batch_norm() -> Step:
    """Fine-tuning with fixed running statistics, which pass through the state unchanged."""
    model, batch = Normed(), classification()

    @jax.jit
    def step(carry: Any, batch: Pair) -> Any:
        state, stats = carry

        def loss_fn(params: Any) -> jax.Array:
            logits = model.apply({"params": params, "batch_stats": stats}, batch[0])
            return cross_entropy(logits, batch[1])

        loss, grads = jax.value_and_grad(loss_fn)(state.params)
        return (state.apply_gradients(grads=grads), stats), loss

    stats = model.init(jax.random.key(0), batch[0])["batch_stats"]
    return Step(step, (create(model, batch[0]), stats), batch)


def dropout_with_remat() -> Step:
    """Dropout in a recomputed block, with the step count folded into a fixed key."""

    class Block(nn.Module):
        @nn.compact
        def __call__(self, x: jax.Array) -> jax.Array:
            return nn.Dropout(0.1, deterministic=False)(nn.gelu(nn.Dense(HIDDEN)(x)))

    class Net(nn.Module):
        @nn.compact
        def __call__(self, x: jax.Array) -> jax.Array:
            for _ in range(2):
                x = nn.remat(Block)()(x)
            return nn.Dense(CLASSES)(x)

    model, batch, root = Net(), classification(), jax.random.key(1)

    @jax.jit
    def step(state: Any, batch: Pair) -> Any:
        rngs = {"dropout": jax.random.fold_in(root, state.step)}

        def loss_fn(params: Any) -> jax.Array:
            return cross_entropy(model.apply({"params": params}, batch[0], rngs=rngs), batch[1])

        loss, grads = jax.value_and_grad(loss_fn)(state.params)
        return state.apply_gradients(grads=grads), loss

    return Step(step, create(model, batch[0]), batch)


def linear_probe() -> Step:
    """A head on features that `stop_gradient` freezes."""

    class Probe(nn.Module):
        @nn.compact
        def __call__(self, x: jax.Array) -> jax.Array:
            return nn.Dense(CLASSES)(jax.lax.stop_gradient(MLP(HIDDEN)(x)))

    model, batch = Probe(), classification()

    def loss(params: Any, batch: Pair) -> jax.Array:
        return cross_entropy(model.apply({"params": params}, batch[0]), batch[1])

    return Step(trainer(loss), create(model, batch[0]), batch)


def mixed_precision() -> Step:
    """Layers that compute in bfloat16, with float32 weights and a small rate."""
    model, batch = MLP(CLASSES, jnp.bfloat16), classification()

    def loss(params: Any, batch: Pair) -> jax.Array:
        logits: Any = model.apply({"params": params}, batch[0])
        return cross_entropy(logits.astype(jnp.float32), batch[1])

    return Step(trainer(loss), create(model, batch[0], tx=optax.adamw(1e-5)), batch)


def gan() -> Step:
    """A generator and a discriminator, each with its own optimizer and its own noise."""
    generator, critic, real = MLP(FEATURES), MLP(1), inputs()

    def fake(params: Any, key: jax.Array) -> Any:
        return generator.apply({"params": params}, jax.random.normal(key, (ROWS, 2)))

    def score(params: Any, x: jax.Array) -> Any:
        return critic.apply({"params": params}, x)

    @jax.jit
    def step(state: Any, real: jax.Array, key: jax.Array) -> Any:
        g, d = state
        g_key, d_key = jax.random.split(key)

        def d_loss(params: Any) -> jax.Array:
            on_fake = nn.softplus(score(params, fake(g.params, d_key)))
            return jnp.mean(on_fake + nn.softplus(-score(params, real)))

        def g_loss(params: Any) -> jax.Array:
            return jnp.mean(nn.softplus(-score(d.params, fake(params, g_key))))

        d = d.apply_gradients(grads=jax.grad(d_loss)(d.params))
        loss, grads = jax.value_and_grad(g_loss)(g.params)
        return (g.apply_gradients(grads=grads), d), loss

    state = create(generator, real[:, :2]), create(critic, real, seed=1)
    return Step(step, state, real, jax.random.key(2))


def double_dqn() -> Step:
    """Double Q-learning, with a target network that is replaced every 100 steps."""
    model, (x, actions) = MLP(CLASSES), classification()
    batch = x, actions, normal(3, ROWS), inputs(4), normal(5, ROWS) > 1

    def q(params: Any, x: jax.Array) -> Any:
        return model.apply({"params": params}, x)

    def pick(values: jax.Array, actions: jax.Array) -> jax.Array:
        return jnp.take_along_axis(values, actions[:, None], axis=1).squeeze(1)

    @jax.jit
    def step(carry: Any, batch: Any) -> Any:
        state, target = carry
        x, actions, rewards, after, done = batch
        future = pick(q(target, after), q(state.params, after).argmax(axis=1))
        returns = rewards + 0.99 * jnp.where(done, 0.0, future)
        loss, grads = jax.value_and_grad(lambda p: mse(pick(q(p, x), actions), returns))(
            state.params
        )
        state = state.apply_gradients(grads=grads)
        return (state, optax.periodic_update(state.params, target, state.step, 100)), loss

    state = create(model, x)
    return Step(step, (state, copy(state.params)), batch)


def diffusion() -> Step:
    """A denoiser with sinusoidal time embeddings and an output layer that starts at zero."""

    class Denoiser(nn.Module):
        @nn.compact
        def __call__(self, x: jax.Array, t: jax.Array) -> jax.Array:
            angles = t[:, None] * jnp.exp(-jnp.arange(ROWS) / 3)  # as many frequencies as rows
            times = jnp.concatenate([jnp.sin(angles), jnp.cos(angles)], axis=1)
            x = nn.silu(nn.Dense(HIDDEN)(x) + nn.Dense(HIDDEN)(times))
            return nn.Dense(FEATURES, kernel_init=nn.initializers.zeros)(x)

    model, x = Denoiser(), inputs()
    signal = jnp.cumprod(1 - jnp.linspace(1e-4, 0.05, 100))

    def loss(params: Any, x: jax.Array, key: jax.Array) -> jax.Array:
        time_key, noise_key = jax.random.split(key)
        t = jax.random.randint(time_key, (len(x),), 0, len(signal))
        noise, kept = jax.random.normal(noise_key, x.shape), signal[t].reshape(-1, 1)
        noisy = jnp.sqrt(kept) * x + jnp.sqrt(1 - kept) * noise
        return mse(model.apply({"params": params}, noisy, t), noise)

    return Step(trainer(loss), create(model, x, jnp.arange(ROWS)), x, jax.random.key(1))


def mixture_of_experts() -> Step:
    """Each row goes to its two best experts of four, with a loss that balances the load."""

    class Mixture(nn.Module):
        @nn.compact
        def __call__(self, x: jax.Array) -> Pair:
            odds = nn.softmax(nn.Dense(4)(x))
            weights, chosen = jax.lax.top_k(odds, 2)
            routes = nn.one_hot(chosen, 4)
            outputs = jnp.stack([MLP(1)(x)[:, 0] for _ in range(4)], axis=1)
            mixed = jnp.einsum("nk,nke,ne->n", weights, routes, outputs) / weights.sum(axis=1)
            return mixed, jnp.sum(routes.mean(axis=(0, 1)) * odds.mean(axis=0))

    model, batch = Mixture(), regression()

    def loss(params: Any, batch: Pair) -> jax.Array:
        out: Any = model.apply({"params": params}, batch[0])
        return mse(out[0], batch[1]) + 0.01 * out[1]

    return Step(trainer(loss), create(model, batch[0]), batch)


MAKERS = (
    masked_attention,
    batch_norm,
    frozen_batch_norm,
    dropout_with_remat,
    linear_probe,
    mixed_precision,
    gan,
    double_dqn,
    diffusion,
    mixture_of_experts,
)

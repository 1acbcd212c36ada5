"""Sound steps in Flax NNX. They update their state in place."""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from flax import nnx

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
    tokens,
)


class MLP(nnx.Module):
    def __init__(self, features: int, outputs: int, rngs: nnx.Rngs) -> None:
        self.body = nnx.Linear(features, HIDDEN, rngs=rngs)
        self.head = nnx.Linear(HIDDEN, outputs, rngs=rngs)

    def __call__(self, x: jax.Array) -> jax.Array:
        return self.head(nnx.gelu(self.body(x)))


def training(model: Any, loss_fn: Any, batch: Any, wrt: Any = nnx.Param) -> Step:
    """The usual step for `loss_fn(model, batch)`, which trains what `wrt` selects."""

    @nnx.jit
    def step(state: Any, batch: Any) -> jax.Array:
        model, optimizer = state
        loss, grads = nnx.value_and_grad(loss_fn, argnums=nnx.DiffState(0, wrt))(model, batch)
        optimizer.update(model, grads)
        return loss

    return Step(step, (model, nnx.Optimizer(model, optax.adamw(1e-3), wrt=wrt)), batch)


def classifier_loss(model: Any, batch: Pair) -> jax.Array:
    return cross_entropy(model(batch[0]), batch[1])


def batch_norm_and_dropout() -> Step:
    """A classifier that updates its running statistics, its random stream and its metrics."""
    rngs = nnx.Rngs(0)
    model = nnx.Sequential(
        nnx.Linear(FEATURES, HIDDEN, use_bias=False, rngs=rngs),
        nnx.BatchNorm(HIDDEN, rngs=rngs),
        nnx.relu,
        nnx.Dropout(0.2, rngs=rngs),
        nnx.Linear(HIDDEN, CLASSES, rngs=rngs),
    )

    @nnx.jit
    def step(state: Any, batch: Pair) -> jax.Array:
        model, optimizer, average = state
        loss, grads = nnx.value_and_grad(classifier_loss)(model, batch)
        optimizer.update(model, grads)
        average.update(values=loss)
        return loss

    optimizer = nnx.Optimizer(model, optax.sgd(0.05, momentum=0.9), wrt=nnx.Param)
    return Step(step, (model, optimizer, nnx.metrics.Average()), classification())


def frozen_body() -> Step:
    """Only the head trains, through `nnx.DiffState` and `wrt=`."""
    head = nnx.All(nnx.Param, nnx.PathContains("head"))
    return training(MLP(FEATURES, CLASSES, nnx.Rngs(0)), classifier_loss, classification(), head)


def lora() -> Step:
    """Low-rank adapters on frozen layers. One matrix starts at zero, so the other waits a step."""
    rngs = nnx.Rngs(0)
    model = nnx.Sequential(
        nnx.LoRALinear(FEATURES, HIDDEN, lora_rank=2, rngs=rngs),
        nnx.gelu,
        nnx.LoRALinear(HIDDEN, CLASSES, lora_rank=2, rngs=rngs),
    )
    return training(model, classifier_loss, classification(), nnx.LoRAParam)


def tied_embeddings() -> Step:
    """Two layers of a language model share one embedding variable."""

    class Tied(nnx.Module):
        def __init__(self, rngs: nnx.Rngs) -> None:
            self.embed = nnx.Embed(VOCABULARY, HIDDEN, rngs=rngs)
            self.mlp = MLP(HIDDEN, HIDDEN, rngs)
            self.unembed = nnx.Embed(VOCABULARY, HIDDEN, rngs=rngs)
            self.unembed.embedding = self.embed.embedding

    def loss(model: Tied, ids: jax.Array) -> jax.Array:
        logits = model.unembed.attend(model.mlp(model.embed(ids[:, :-1])))
        return cross_entropy(logits, ids[:, 1:])

    return training(Tied(nnx.Rngs(0)), loss, tokens())


def vae() -> Step:
    """A variational autoencoder that draws its noise from a stream of its own."""

    class VAE(nnx.Module):
        def __init__(self, rngs: nnx.Rngs) -> None:
            self.encoder = MLP(FEATURES, 4, rngs)
            self.decoder = MLP(2, FEATURES, rngs)
            self.rngs = nnx.Rngs(noise=1)

    def loss(model: VAE, x: jax.Array) -> jax.Array:
        mean, log_var = jnp.split(model.encoder(x), 2, axis=1)
        z = mean + jnp.exp(log_var / 2) * jax.random.normal(model.rngs.noise(), mean.shape)
        divergence = 0.5 * jnp.mean(mean**2 + jnp.exp(log_var) - log_var - 1)
        return mse(model.decoder(z), x) + divergence

    return training(VAE(nnx.Rngs(0)), loss, inputs())


def vector_quantizer() -> Step:
    """A straight-through codebook, with as many codes as the batch has rows."""

    class Quantizer(nnx.Module):
        def __init__(self, rngs: nnx.Rngs) -> None:
            self.encoder = MLP(FEATURES, 2, rngs)
            self.codes = nnx.Param(0.5 * normal(1, ROWS, 2))
            self.decoder = MLP(2, FEATURES, rngs)

    def loss(model: Quantizer, x: jax.Array) -> jax.Array:
        z, codes, stop = model.encoder(x), model.codes[...], jax.lax.stop_gradient
        distances = (z**2).sum(1, keepdims=True) + (codes**2).sum(1) - 2 * z @ codes.T
        nearest = codes[distances.argmin(axis=1)]
        rebuilt = model.decoder(z + stop(nearest - z))
        return mse(rebuilt, x) + mse(nearest, stop(z)) + 0.25 * mse(z, stop(nearest))

    return training(Quantizer(nnx.Rngs(0)), loss, inputs())


def two_tower_contrastive() -> Step:
    """A symmetric contrastive loss over all pairs, with a learned temperature."""

    class Towers(nnx.Module):
        def __init__(self, rngs: nnx.Rngs) -> None:
            self.left = MLP(FEATURES, 4, rngs)
            self.right = MLP(FEATURES, 4, rngs)
            self.log_scale = nnx.Param(jnp.ones((), jnp.float32))

    def unit(z: jax.Array) -> jax.Array:
        return z / jnp.linalg.norm(z, axis=1, keepdims=True)

    def loss(model: Towers, batch: Pair) -> jax.Array:
        cosines = unit(model.left(batch[0])) @ unit(model.right(batch[1])).T
        logits, labels = jnp.exp(model.log_scale[...]) * cosines, jnp.arange(len(cosines))
        return (cross_entropy(logits, labels) + cross_entropy(logits.T, labels)) / 2

    return training(Towers(nnx.Rngs(0)), loss, (inputs(), inputs() + 0.1 * inputs(1)))


def mean_teacher() -> Step:
    """A student that also matches a moving average of itself."""

    @nnx.jit
    def step(state: Any, batch: Pair, key: jax.Array) -> jax.Array:
        student, teacher, optimizer = state
        x = batch[0]
        target = teacher(x + 0.1 * jax.random.normal(key, x.shape))
        loss, grads = nnx.value_and_grad(
            lambda model: classifier_loss(model, batch) + mse(model(x), target)
        )(student)
        optimizer.update(student, grads)
        nnx.update(teacher, optax.incremental_update(nnx.state(student), nnx.state(teacher), 0.01))
        return loss

    student = MLP(FEATURES, CLASSES, nnx.Rngs(0))
    graph, weights = nnx.split(student)
    optimizer = nnx.Optimizer(student, optax.adam(1e-3), wrt=nnx.Param)
    state = student, nnx.merge(graph, copy(weights)), optimizer
    return Step(step, state, classification(), jax.random.key(1))


def split_and_merge() -> Step:
    """The functional form under `jax.jit`, with a second pass that only measures accuracy."""
    model = MLP(FEATURES, CLASSES, nnx.Rngs(0))
    graph, state = nnx.split((model, nnx.Optimizer(model, optax.lion(1e-4), wrt=nnx.Param)))

    @jax.jit
    def step(state: Any, batch: Pair) -> Any:
        model, optimizer = nnx.merge(graph, state)
        optimizer.update(model, nnx.grad(classifier_loss)(model, batch))
        accuracy = jnp.mean(model(batch[0]).argmax(axis=1) == batch[1])
        return nnx.state((model, optimizer)), accuracy

    return Step(step, state, classification())


MAKERS = (
    batch_norm_and_dropout,
    frozen_body,
    lora,
    tied_embeddings,
    vae,
    vector_quantizer,
    two_tower_contrastive,
    mean_teacher,
    split_and_merge,
)

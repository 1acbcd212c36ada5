"""Whole scripts, each with its set-up and a slow Python loop."""

import json
from collections.abc import Callable
from functools import partial
from typing import Any

import equinox as eqx
import jax
import numpy as np
import optax
from flax import nnx

from loop_cases import Case
from loop_cases.faulty import toy
from loop_cases.faulty.toy import GITHUB, Batch, Params

Script = Callable[[], object]


def static_rate() -> Script:
    """A decaying learning rate is a static argument."""

    def script() -> object:
        @partial(jax.jit, static_argnames="learning_rate")
        def step(params: Params, batch: Batch, learning_rate: float) -> Params:
            return toy.descend(params, jax.grad(toy.loss)(params, batch), learning_rate)

        params, batch = toy.init(), toy.data()
        for i in range(5):
            params = step(params, batch, learning_rate=0.05 * 0.9**i)
        return jax.block_until_ready(params)

    return script


def fresh_optimizer() -> Script:
    """Each epoch makes a new Optax optimizer, whose functions `nnx.jit` has not seen."""

    def script() -> object:
        @nnx.jit
        def step(model: toy.NnxNet, optimizer: Any, batch: Batch) -> jax.Array:
            loss, grads = nnx.value_and_grad(toy.nnx_loss)(model, batch)
            optimizer.update(model, grads)
            return loss

        model, batch = toy.NnxNet(nnx.Rngs(0)), toy.data()
        for _ in range(4):
            optimizer = nnx.Optimizer(model, optax.adam(1e-2), wrt=nnx.Param)
            for _ in range(3):
                loss = step(model, optimizer, batch)
        return jax.block_until_ready(loss)

    return script


def ragged_episodes() -> Script:
    """Each episode has its own length, and none is padded."""

    def script() -> object:
        @jax.jit
        def step(params: Params, episode: Batch) -> Any:
            return toy.sgd_step(params, episode)

        params = toy.init()
        for length in (12, 31, 18, 25, 40):
            params, _ = step(params, toy.host_data(length))
        return jax.block_until_ready(params)

    return script


def new_lambda() -> Script:
    """Each epoch scans a new lambda, outside any jit."""

    def script() -> object:
        params = toy.init()
        batches = jax.tree.map(lambda *a: np.stack(a), *[toy.host_data(seed=i) for i in range(4)])
        for _ in range(5):
            params, _ = jax.lax.scan(lambda p, batch: toy.sgd_step(p, batch), params, batches)
        return jax.block_until_ready(params)

    return script


def filtered_python_number() -> Script:
    """`eqx.filter_jit` gets the iteration as a Python int, which it holds static."""

    def script() -> object:
        @eqx.filter_jit  # type: ignore[untyped-decorator]
        def step(model: Any, batch: Batch, iteration: int) -> Any:
            grads = eqx.filter_grad(toy.eqx_loss)(model, batch)
            return eqx.apply_updates(model, optax.tree.scale(-0.05 / (1 + iteration), grads))

        model, batch = toy.eqx_net(), toy.data()
        for iteration in range(5):
            model = step(model, batch, iteration)
        return jax.block_until_ready(model)

    return script


def config_hashed_by_identity() -> Script:
    """A static configuration has no `__eq__`, and is built anew for each step."""

    class Config:
        def __init__(self, rate: float) -> None:
            self.rate = rate

    def script() -> object:
        @partial(jax.jit, static_argnums=2)
        def step(params: Params, batch: Batch, config: Config) -> Params:
            return toy.descend(params, jax.grad(toy.loss)(params, batch), config.rate)

        params, batch = toy.init(), toy.data()
        for _ in range(5):
            params = step(params, batch, Config(rate=0.05))
        return jax.block_until_ready(params)

    return script


def parsing_in_loop() -> Script:
    """The loop parses a whole JSON file for each batch."""

    def script() -> object:
        text = json.dumps(toy.normal(2000, toy.FEATURES + 1).tolist())
        step, params = jax.jit(toy.sgd_step), toy.init()
        for i in range(150):
            records = json.loads(text)
            rows = np.array(records[i : i + 16], np.float32)
            params, _ = step(params, {"x": rows[:, :-1], "y": rows[:, -1]})
        return jax.block_until_ready(params)

    return script


def optimizer_outside_jit() -> Script:
    """Only the gradient is jitted, and Adam runs one operation at a time."""

    def script() -> object:
        gradient, tx = jax.jit(jax.grad(toy.loss)), optax.adam(1e-2)
        params, batch = toy.init(), toy.data()
        opt_state = tx.init(params)
        for _ in range(400):
            grads = gradient(params, batch)
            updates, opt_state = tx.update(grads, opt_state)
            params = optax.apply_updates(params, updates)
        return jax.block_until_ready(params)

    return script


def nnx_call_overhead() -> Script:
    """A tiny step under `nnx.jit` spends its time walking the model at each call."""

    def script() -> object:
        @nnx.jit
        def step(model: toy.NnxNet, optimizer: Any, batch: Batch) -> jax.Array:
            loss, grads = nnx.value_and_grad(toy.nnx_loss)(model, batch)
            optimizer.update(model, grads)
            return loss

        model, batch = toy.NnxNet(nnx.Rngs(0)), toy.data()
        optimizer = nnx.Optimizer(model, optax.adam(1e-2), wrt=nnx.Param)
        for _ in range(600):
            loss = step(model, optimizer, batch)
        return jax.block_until_ready(loss)

    return script


def dataset_sent_each_step() -> Script:
    """The whole dataset goes to the device again for each minibatch."""

    def script() -> object:
        @jax.jit
        def step(params: Params, table: jax.Array, start: int) -> Any:
            rows = jax.lax.dynamic_slice_in_dim(table, start, 16)
            return toy.sgd_step(params, {"x": rows[:, :-1], "y": rows[:, -1]})

        # Column-major, as from a data frame, so that even a CPU must copy it.
        params, dataset = toy.init(), toy.normal(toy.FEATURES + 1, 400_000).T
        for i in range(200):
            table = jax.device_put(dataset).block_until_ready()
            params, _ = step(params, table, 16 * i)
        return jax.block_until_ready(params)

    return script


CASES = {
    "static_rate": Case(static_rate, "recompilation", names="learning_rate"),
    "fresh_optimizer": Case(
        fresh_optimizer, "recompilation", GITHUB + "google/flax/issues/5548", "optimizer"
    ),
    "ragged_episodes": Case(ragged_episodes, "recompilation", names="episode"),
    "new_lambda": Case(new_lambda, "recompilation", GITHUB + "jax-ml/jax/issues/14743", "lambda"),
    "filtered_python_number": Case(filtered_python_number, "recompilation", names="iteration"),
    "config_hashed_by_identity": Case(
        config_hashed_by_identity,
        "recompilation",
        GITHUB + "google-deepmind/optax/issues/353",
        "config",
    ),
    "parsing_in_loop": Case(parsing_in_loop, "host", names="json.loads"),
    "optimizer_outside_jit": Case(optimizer_outside_jit, "eager", names="tx.update"),
    "nnx_call_overhead": Case(nnx_call_overhead, "dispatch", names="step(model"),
    "dataset_sent_each_step": Case(dataset_sent_each_step, "transfer", names="device_put"),
}

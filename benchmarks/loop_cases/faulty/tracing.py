"""Steps that cannot be traced once and for all: changing types, and Python's side effects."""

import random
import time
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx, struct
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from loop_cases import Case, Step
from loop_cases.faulty import toy
from loop_cases.faulty.toy import GITHUB, Batch, Params


def weak_temperature() -> Step:
    """A parameter begins weakly typed, and comes back as a strong float32."""

    def loss(params: Params, batch: Batch) -> jax.Array:
        return toy.mse(toy.predict(params, batch["x"]) / params["temperature"], batch["y"])

    tx = optax.sgd(0.05)

    @jax.jit
    def step(state: Any, batch: Batch) -> Any:
        params, opt_state = state
        updates, opt_state = tx.update(jax.grad(loss)(params, batch), opt_state)
        return optax.apply_updates(params, updates), opt_state

    params = {**toy.init(), "temperature": jnp.array(1.0)}
    return Step(step, (params, tx.init(params)), toy.data())


def integer_total() -> Step:
    """A running total begins as int32, and the loss makes it float32."""

    @jax.jit
    def step(state: Any, batch: Batch) -> Any:
        params, loss = toy.sgd_step(state["params"], batch)
        return {"params": params, "total": state["total"] + loss}

    return Step(step, {"params": toy.init(), "total": jnp.zeros((), jnp.int32)}, toy.data())


def momentum_starts_as_none() -> Step:
    """The momentum is None until the first step fills it."""

    @jax.jit
    def step(state: Any, batch: Batch) -> Any:
        velocity = jax.grad(toy.loss)(state["params"], batch)
        if state["velocity"] is not None:
            velocity = jax.tree.map(lambda g, v: g + 0.9 * v, velocity, state["velocity"])
        return {"params": toy.descend(state["params"], velocity), "velocity": velocity}

    return Step(step, {"params": toy.init(), "velocity": None}, toy.data())


def growing_history() -> Step:
    """The state keeps every loss in an array that grows at each step."""

    @jax.jit
    def step(state: Any, batch: Batch) -> Any:
        params, loss = toy.sgd_step(state["params"], batch)
        return {"params": params, "history": jnp.append(state["history"], loss)}

    return Step(step, {"params": toy.init(), "history": jnp.zeros(0, jnp.float32)}, toy.data())


def static_counter() -> Step:
    """The count of steps is a static field of the state."""

    class State(struct.PyTreeNode):
        params: Params
        iteration: int = struct.field(pytree_node=False)

    @jax.jit
    def step(state: State, batch: Batch) -> tuple[State, jax.Array]:
        params, loss = toy.sgd_step(state.params, batch)
        return State(params, state.iteration + 1), loss

    return Step(step, State(toy.init(), 0), toy.data())


def unplaced_state() -> Step:
    """Only the batch is put on the mesh, so the state's sharding changes after one call."""
    mesh = Mesh(np.array(jax.devices()[:1]), ("data",))
    batch = jax.device_put(toy.data(), NamedSharding(mesh, PartitionSpec("data")))
    return Step(jax.jit(toy.sgd_step), toy.init(), batch)


def short_last_batch() -> Step:
    """The last batch of the epoch has fewer rows."""

    @jax.jit
    def step(state: Any, batch: Batch) -> Any:
        def loss(params: Any) -> jax.Array:
            return toy.mse(state.apply_fn({"params": params}, batch["x"]), batch["y"])

        return state.apply_gradients(grads=jax.grad(loss)(state.params))

    first, *rest = [toy.data(rows, seed) for seed, rows in enumerate([16, 16, 16, 16, 5])]
    return Step(step, toy.train_state(toy.LinenNet(), first["x"]), first, later_batches=rest)


def jit_inside_step() -> Step:
    """The step jits a new closure at each call."""

    def step(params: Params, batch: Batch) -> Params:
        gradient = jax.jit(jax.grad(lambda p: toy.loss(p, batch)))
        return toy.descend(params, gradient(params))

    return Step(step, toy.init(), toy.data())


def clip_with_if() -> Step:
    """Gradient clipping branches in Python on the norm."""

    def step(params: Params, batch: Batch) -> Params:
        grads = jax.grad(toy.loss)(params, batch)
        norm = optax.tree.norm(grads)
        if norm > 1.0:
            grads = jax.tree.map(lambda g: g / norm, grads)
        return toy.descend(params, grads)

    return Step(step, toy.init(), toy.data())


def numpy_metric() -> Step:
    """An Equinox step works out a metric with NumPy."""

    def step(model: Any, batch: Batch) -> Any:
        model = eqx.apply_updates(
            model, optax.tree.scale(-0.05, eqx.filter_grad(toy.eqx_loss)(model, batch))
        )
        errors = jax.vmap(model)(batch["x"]) - batch["y"]
        return model, np.median(np.abs(errors))

    return Step(step, toy.eqx_net(), toy.data())


def numpy_noise() -> Step:
    """Augmentation draws from a NumPy generator, which jit freezes."""
    rng = np.random.default_rng(0)

    @jax.jit
    def step(params: Params, batch: Batch) -> Any:
        noise = rng.standard_normal(batch["x"].shape, np.float32)
        return toy.sgd_step(params, {**batch, "x": batch["x"] + 0.1 * noise})

    return Step(step, toy.init(), toy.data())


def python_coin() -> Step:
    """An NNX step flips its batch on a coin from Python's `random`."""

    @nnx.jit
    def step(state: Any, batch: Batch) -> jax.Array:
        model, optimizer = state
        if random.random() < 0.5:
            batch = {"x": -batch["x"], "y": -batch["y"]}
        loss, grads = nnx.value_and_grad(toy.nnx_loss)(model, batch)
        optimizer.update(model, grads)
        return loss

    model = toy.NnxNet(nnx.Rngs(0))
    return Step(step, (model, nnx.Optimizer(model, optax.adam(1e-2), wrt=nnx.Param)), toy.data())


def clock_schedule() -> Step:
    """The learning rate decays with the clock, which jit reads only once."""
    start = time.time()

    @jax.jit
    def step(params: Params, batch: Batch) -> Params:
        rate = 0.05 / (1 + (time.time() - start) / 60)
        return toy.descend(params, jax.grad(toy.loss)(params, batch), rate)

    return Step(step, toy.init(), toy.data())


def python_counter() -> Step:
    """Warm-up counts steps in a Python attribute, which moves only while tracing."""

    class Trainer:
        steps_done = 0

        def step(self, params: Params, batch: Batch) -> Params:
            self.steps_done += 1
            rate = 0.05 * min(1.0, self.steps_done / 100)
            return toy.descend(params, jax.grad(toy.loss)(params, batch), rate)

    return Step(jax.jit(Trainer().step), toy.init(), toy.data())


def python_list() -> Step:
    """The step appends its loss to a Python list, which gets one tracer."""
    losses: list[jax.Array] = []

    @jax.jit
    def step(params: Params, batch: Batch) -> Params:
        params, loss = toy.sgd_step(params, batch)
        losses.append(loss)
        return params

    return Step(step, toy.init(), toy.data())


CASES = {
    "weak_temperature": Case(
        weak_temperature, "recompilation", GITHUB + "google-deepmind/optax/pull/1175", "temperature"
    ),
    "integer_total": Case(
        integer_total, "recompilation", GITHUB + "google-deepmind/optax/issues/1210", "total"
    ),
    "momentum_starts_as_none": Case(
        momentum_starts_as_none, "recompilation", GITHUB + "google/jaxopt/issues/258", "velocity"
    ),
    "growing_history": Case(growing_history, "recompilation", names="history"),
    "static_counter": Case(static_counter, "recompilation", names="iteration"),
    "unplaced_state": Case(unplaced_state, "recompilation", GITHUB + "jax-ml/jax/issues/15924"),
    "short_last_batch": Case(
        short_last_batch, "recompilation", GITHUB + "patrick-kidger/diffrax/issues/111", "batch"
    ),
    "jit_inside_step": Case(jit_inside_step, "recompilation", GITHUB + "jax-ml/jax/issues/14743"),
    "clip_with_if": Case(clip_with_if, "not_jittable", names="if norm > 1.0"),
    "numpy_metric": Case(numpy_metric, "not_jittable", names="np.abs(errors)"),
    "numpy_noise": Case(numpy_noise, "impure", names="standard_normal"),
    "python_coin": Case(python_coin, "impure", names="random.random"),
    "clock_schedule": Case(clock_schedule, "impure", names="time.time"),
    "python_counter": Case(
        python_counter, "impure", GITHUB + "bayesflow-org/bayesflow/issues/223", "steps_done"
    ),
    "python_list": Case(python_list, "impure", names="losses"),
}

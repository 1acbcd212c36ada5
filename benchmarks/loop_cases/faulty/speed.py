"""Steps that waste time or memory."""

from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

from loop_cases import Case, Step
from loop_cases.faulty import toy
from loop_cases.faulty.toy import GITHUB, Batch, Params


def captured_data() -> Step:
    """The step closes over 8 MiB of data, and takes only row numbers."""
    dataset = toy.data(2**19)

    @jax.jit
    def step(params: Params, rows: jax.Array) -> Any:
        return toy.sgd_step(params, {"x": dataset["x"][rows], "y": dataset["y"][rows]})

    return Step(step, toy.init(), jnp.arange(16))


def shared_target_network() -> Step:
    """The target network begins as the very same arrays, and the state is donated."""

    @partial(jax.jit, donate_argnums=0)
    def step(state: Any, batch: Batch) -> Any:
        online, loss = toy.sgd_step(state["online"], batch)
        target = optax.incremental_update(online, state["target"], 0.05)
        return {"online": online, "target": target}, loss

    params = toy.init()
    return Step(step, {"online": params, "target": params}, toy.data())


def undonated_buffer() -> Step:
    """A replay buffer of 80 MiB is not donated, so each step copies it."""

    @jax.jit
    def step(state: Any, rows: jax.Array) -> Any:
        replay = jax.lax.dynamic_update_slice_in_dim(state["replay"], rows, state["cursor"], 0)
        return {"replay": replay, "cursor": (state["cursor"] + len(rows)) % len(replay)}

    state = {"replay": jnp.zeros((81_920, 256)), "cursor": jnp.zeros((), jnp.int32)}
    return Step(step, state, jnp.asarray(toy.normal(16, 256)))


def progress_callback() -> Step:
    """Each member of a vmapped ensemble reports progress through a callback under `cond`."""

    def report(loss: jax.Array) -> None:
        jax.debug.callback(lambda value: None, loss)

    def member(params: Params, count: jax.Array, batch: Batch) -> Any:
        params, loss = toy.sgd_step(params, batch)
        jax.lax.cond(count % 100 == 0, report, lambda _: None, loss)
        return params, count + 1

    @jax.jit
    def step(state: Any, batch: Batch) -> Any:
        params, counts = state
        return jax.vmap(member, in_axes=(0, 0, None))(params, counts, batch)

    ensemble = jax.tree.map(lambda *a: jnp.stack(a), toy.init(1), toy.init(10))
    return Step(step, (ensemble, jnp.zeros(2, jnp.int32)), toy.data())


def unrolled_rnn() -> Step:
    """A recurrent network walks through 80 time steps in a Python loop."""

    def loss(params: Params, sequence: jax.Array) -> jax.Array:
        hidden = jnp.zeros(toy.HIDDEN)
        for x in sequence:
            hidden = jnp.tanh(x @ params["w1"] + params["b1"] + 0.5 * hidden)
        return (hidden @ params["w2"] - 1) ** 2

    @jax.jit
    def step(params: Params, sequence: jax.Array) -> Params:
        return toy.descend(params, jax.grad(loss)(params, sequence))

    return Step(step, toy.init(), toy.data(80)["x"])


def array_per_sensor() -> Step:
    """The state has one tiny array for each of 240 sensors."""

    @jax.jit
    def step(offsets: Params, readings: jax.Array) -> Params:
        table = jnp.stack(list(offsets.values()))
        return dict(zip(offsets, jnp.unstack(table + 0.1 * (readings - table)), strict=True))

    offsets = {f"sensor_{i:03}": jnp.zeros(2) for i in range(240)}
    return Step(step, offsets, jnp.asarray(toy.normal(240, 2)))


def scalars_in_scan() -> Step:
    """An inner scan carries 210 compartments as separate scalars."""

    def turn(levels: list[jax.Array], inflow: jax.Array) -> tuple[list[jax.Array], None]:
        return [0.9 * levels[-1] + inflow, *levels[:-1]], None

    @jax.jit
    def step(levels: jax.Array, inflows: jax.Array) -> jax.Array:
        after, _ = jax.lax.scan(turn, list(jnp.unstack(levels)), inflows)
        return jnp.stack(after)

    return Step(step, jnp.asarray(toy.normal(210)), jnp.asarray(toy.normal(8)))


def dict_in_fori_loop() -> Step:
    """An inner `fori_loop` carries a dict of 256 small vectors."""

    @jax.jit
    def step(positions: jax.Array, wind: jax.Array) -> jax.Array:
        def turn(i: jax.Array, bodies: Params) -> Params:
            table = 0.99 * jnp.stack(list(bodies.values())) + wind[i]
            return dict(zip(bodies, jnp.unstack(table), strict=True))

        bodies = {f"body_{i:03}": row for i, row in enumerate(jnp.unstack(positions))}
        return jnp.stack(list(jax.lax.fori_loop(0, len(wind), turn, bodies).values()))

    return Step(step, jnp.asarray(toy.normal(256, 3)), jnp.asarray(toy.normal(5, 3)))


def stacked_fields() -> Step:
    """A simulation returns its whole field at each turn, 2 GiB in all."""

    @jax.jit
    def step(field: jax.Array, rate: jax.Array) -> Any:
        def turn(field: jax.Array, _: None) -> tuple[jax.Array, jax.Array]:
            field = field + rate * (jnp.roll(field, 1, axis=0) - field)
            return field, field

        return jax.lax.scan(turn, field, length=1024)

    return Step(step, jnp.asarray(toy.normal(512, 1024)), jnp.float32(0.1))


def whole_run_in_one_call() -> Step:
    """One call takes fifty million turns, which Ctrl-C cannot stop."""

    @jax.jit
    def step(params: Params, batch: Batch) -> Params:
        return jax.lax.fori_loop(0, 50_000_000, lambda _, p: toy.sgd_step(p, batch)[0], params)

    return Step(step, toy.init(), toy.data())


def scanned_returns() -> Step:
    """Discounted returns take 512 tiny turns, each a launch on a GPU."""

    def discount(later: jax.Array, reward: jax.Array) -> tuple[jax.Array, jax.Array]:
        now = reward + 0.9 * later
        return now, now

    @jax.jit
    def step(params: Params, batch: Batch) -> Any:
        _, returns = jax.lax.scan(discount, jnp.float32(0), batch["y"], reverse=True)
        return toy.sgd_step(params, {**batch, "y": returns})

    return Step(step, toy.init(), toy.data(512))


def small_cnn() -> Step:
    """The gradients of a Linen CNN have convolutions that are slow inside a scan on a CPU."""

    class Net(nn.Module):
        @nn.compact
        def __call__(self, x: jax.Array) -> jax.Array:
            x = nn.relu(nn.Conv(8, (3, 3))(x))
            x = nn.relu(nn.Conv(16, (3, 3))(x))
            return nn.Dense(1)(x.mean(axis=(1, 2)))[:, 0]

    @jax.jit
    def step(state: Any, batch: Batch) -> Any:
        def loss(params: Any) -> jax.Array:
            return toy.mse(state.apply_fn({"params": params}, batch["x"]), batch["y"])

        return state.apply_gradients(grads=jax.grad(loss)(state.params))

    batch = {"x": jnp.asarray(toy.normal(8, 14, 14, 1)), "y": jnp.asarray(toy.normal(8))}
    return Step(step, toy.train_state(Net(), batch["x"]), batch)


def float64_batch() -> Step:
    """The loader gives 2 MiB of float64, which each call narrows."""
    batch = {name: a.astype(np.float64) for name, a in toy.host_data(2**16).items()}
    return Step(jax.jit(toy.sgd_step), toy.init(), batch)


CASES = {
    "captured_data": Case(captured_data, "constants", GITHUB + "jax-ml/jax/issues/16278"),
    "shared_target_network": Case(
        shared_target_network, "donation", GITHUB + "google/flax/issues/5461", "target"
    ),
    "undonated_buffer": Case(undonated_buffer, "donation"),
    "progress_callback": Case(
        progress_callback,
        "callback",
        GITHUB + "blackjax-devs/blackjax/pull/964",
        "jax.debug.callback",
    ),
    "unrolled_rnn": Case(unrolled_rnn, "unrolled_loop"),
    "array_per_sensor": Case(array_per_sensor, "many_leaves", names="240"),
    "scalars_in_scan": Case(
        scalars_in_scan, "many_leaves", GITHUB + "jax-ml/jax/issues/40150", "210"
    ),
    "dict_in_fori_loop": Case(dict_in_fori_loop, "many_leaves"),
    "stacked_fields": Case(
        stacked_fields, "stacked_outputs", GITHUB + "uwplasma/JAX-in-Cell/pull/37", "jax.lax.scan"
    ),
    "whole_run_in_one_call": Case(
        whole_run_in_one_call, "long_loop", GITHUB + "jax-ml/jax/issues/18246", "fori_loop"
    ),
    "scanned_returns": Case(
        scanned_returns, "inner_loop", GITHUB + "jax-ml/jax/issues/2491", "jax.lax.scan"
    ),
    "small_cnn": Case(small_cnn, "slow_convolution", GITHUB + "jax-ml/jax/issues/12868"),
    "float64_batch": Case(float64_batch, "float64", names="float64"),
}

"""Steps that run without complaint, and train wrongly."""

from typing import Any

import equinox as eqx
import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from flax import nnx

from loop_cases import Case, Step
from loop_cases.faulty import toy
from loop_cases.faulty.toy import GITHUB, Batch, Params


def column_output() -> Step:
    """An Equinox model gives (N, 1), and the targets are (N,)."""

    def loss(model: Any, batch: Batch) -> jax.Array:
        return jnp.mean((jax.vmap(model)(batch["x"]) - batch["y"]) ** 2)

    @eqx.filter_jit  # type: ignore[untyped-decorator]
    def step(model: Any, batch: Batch) -> Any:
        value, grads = eqx.filter_value_and_grad(loss)(model, batch)
        return eqx.apply_updates(model, optax.tree.scale(-0.05, grads)), value

    return Step(step, toy.eqx_net(out_size=1), toy.data())


def column_returns() -> Step:
    """A critic gives (N,), and the rollout stored its returns as (N, 1)."""

    @jax.jit
    def step(state: Any, batch: Batch) -> Any:
        def loss(params: Any) -> jax.Array:
            values = state.apply_fn({"params": params}, batch["obs"])
            return 0.5 * jnp.square(batch["returns"] - values).mean()

        return state.apply_gradients(grads=jax.grad(loss)(state.params))

    batch = {"obs": toy.data()["x"], "returns": jnp.asarray(toy.normal(16, 1, seed=5))}
    return Step(step, toy.train_state(toy.LinenNet(), batch["obs"]), batch)


def column_log_prob() -> Step:
    """Log-probabilities keep an axis of one, and multiply advantages of shape (N,)."""

    def loss(w: jax.Array, batch: Batch) -> jax.Array:
        log_probs = jax.nn.log_softmax(batch["obs"] @ w)
        chosen = jnp.take_along_axis(log_probs, batch["action"][:, None], axis=1)
        return -jnp.mean(chosen * batch["advantage"])

    def step(w: jax.Array, batch: Batch) -> jax.Array:
        return w - 0.05 * jax.grad(loss)(w, batch)

    rows = toy.data()
    batch = {"obs": rows["x"], "action": jnp.arange(16) % 3, "advantage": rows["y"]}
    return Step(step, jnp.asarray(toy.normal(toy.FEATURES, 3)), batch)


def stale_batch_stats() -> Step:
    """BatchNorm's new statistics are worked out, and the old ones returned."""

    class Net(nn.Module):
        @nn.compact
        def __call__(self, x: jax.Array) -> jax.Array:
            x = nn.Dense(toy.HIDDEN, use_bias=False)(x)
            x = nn.BatchNorm(use_running_average=False)(x)
            return nn.Dense(1)(nn.tanh(x))[:, 0]

    @jax.jit
    def step(variables: Any, batch: Batch) -> Any:
        def loss(params: Any) -> tuple[jax.Array, Any]:
            out, mutated = Net().apply(
                {**variables, "params": params}, batch["x"], mutable=["batch_stats"]
            )
            return toy.mse(out, batch["y"]), mutated

        grads, _ = jax.grad(loss, has_aux=True)(variables["params"])
        return {**variables, "params": toy.descend(variables["params"], grads)}

    batch = toy.data()
    return Step(step, Net().init(jax.random.key(0), batch["x"]), batch)


def stale_moments() -> Step:
    """Adam's new state is thrown away."""
    tx = optax.adam(1e-2)

    @jax.jit
    def step(state: Any, batch: Batch) -> Any:
        grads = jax.grad(toy.loss)(state["params"], batch)
        updates, _ = tx.update(grads, state["opt_state"])
        return {**state, "params": optax.apply_updates(state["params"], updates)}

    params = toy.init()
    return Step(step, {"params": params, "opt_state": tx.init(params)}, toy.data())


def unassigned_update() -> Step:
    """`apply_gradients` is called as if it worked in place."""

    @jax.jit
    def step(state: Any, batch: Batch) -> Any:
        def loss(params: Any) -> jax.Array:
            return toy.mse(state.apply_fn({"params": params}, batch["x"]), batch["y"])

        value, grads = jax.value_and_grad(loss)(state.params)
        state.apply_gradients(grads=grads)
        return state, value

    batch = toy.data()
    return Step(step, toy.train_state(toy.LinenNet(), batch["x"]), batch)


def loss_ignores_argument() -> Step:
    """The loss reads `state.params` in place of its argument."""

    @jax.jit
    def step(state: Any, batch: Batch) -> Any:
        def loss(params: Any) -> jax.Array:
            return toy.mse(state.apply_fn({"params": state.params}, batch["x"]), batch["y"])

        value, grads = jax.value_and_grad(loss)(state.params)
        return state.apply_gradients(grads=grads), value

    batch = toy.data()
    return Step(step, toy.train_state(toy.LinenNet(), batch["x"]), batch)


def skipped_layer() -> Step:
    """An NNX model calls one layer twice, and its neighbour never."""

    class Net(toy.NnxNet):
        def __init__(self, rngs: nnx.Rngs) -> None:
            super().__init__(rngs)
            self.block1 = nnx.Linear(toy.HIDDEN, toy.HIDDEN, rngs=rngs)
            self.block2 = nnx.Linear(toy.HIDDEN, toy.HIDDEN, rngs=rngs)

        def __call__(self, x: jax.Array) -> jax.Array:
            x = jnp.tanh(self.hidden(x))
            x = jnp.tanh(self.block1(x))
            x = jnp.tanh(self.block1(x))
            return self.head(x)[:, 0]

    @nnx.jit
    def step(state: Any, batch: Batch) -> jax.Array:
        model, optimizer = state
        loss, grads = nnx.value_and_grad(toy.nnx_loss)(model, batch)
        optimizer.update(model, grads)
        return loss

    model = Net(nnx.Rngs(0))
    return Step(step, (model, nnx.Optimizer(model, optax.adamw(1e-2), wrt=nnx.Param)), toy.data())


def hard_routing() -> Step:
    """A router reaches the loss only through `argmax`."""
    tx = optax.adam(1e-2)

    def loss(params: Params, batch: Batch) -> jax.Array:
        choice = jnp.argmax(batch["x"] @ params["router"], axis=1)
        return toy.mse(jnp.sum(batch["x"] * params["experts"][choice], axis=1), batch["y"])

    def step(state: Any, batch: Batch) -> Any:
        params, opt_state = state
        updates, opt_state = tx.update(jax.grad(loss)(params, batch), opt_state)
        return optax.apply_updates(params, updates), opt_state

    params = {
        "router": jnp.asarray(toy.normal(toy.FEATURES, 2, seed=1)),
        "experts": jnp.asarray(toy.normal(2, toy.FEATURES, seed=2)),
    }
    return Step(step, (params, tx.init(params)), toy.data())


def zero_adapter() -> Step:
    """Both factors of a low-rank adapter begin at zero, and hold each other there."""
    base = toy.init()

    def loss(adapter: Params, batch: Batch) -> jax.Array:
        return toy.loss({**base, "w1": base["w1"] + adapter["lora_a"] @ adapter["lora_b"]}, batch)

    @jax.jit
    def step(adapter: Params, batch: Batch) -> Params:
        return toy.descend(adapter, jax.grad(loss)(adapter, batch))

    adapter = {"lora_a": jnp.zeros((toy.FEATURES, 2)), "lora_b": jnp.zeros((2, toy.HIDDEN))}
    return Step(step, adapter, toy.data())


def one_key_two_draws() -> Step:
    """A flow-matching step draws its times and its noise from one key."""

    @jax.jit
    def step(params: Params, batch: Batch, key: jax.Array) -> Any:
        t = jax.random.uniform(key, (len(batch["x"]), 1))
        noise = jax.random.normal(key, batch["x"].shape)
        return toy.sgd_step(params, {**batch, "x": (1 - t) * batch["x"] + t * noise})

    return Step(step, toy.init(), toy.data(), jax.random.key(0))


def fixed_dropout_key() -> Step:
    """Dropout gets the same key at each step."""
    dropout_key = jax.random.PRNGKey(1)

    @jax.jit
    def step(state: Any, batch: Batch) -> Any:
        def loss(params: Any) -> jax.Array:
            out = state.apply_fn({"params": params}, batch["x"], rngs={"dropout": dropout_key})
            return toy.mse(out, batch["y"])

        return state.apply_gradients(grads=jax.grad(loss)(state.params))

    batch = toy.data()
    return Step(step, toy.train_state(toy.LinenNet(dropout=0.2), batch["x"]), batch)


def key_not_advanced() -> Step:
    """The state's key is split, and the old key kept."""

    def step(state: Any, batch: Batch) -> Any:
        _, subkey = jax.random.split(state["rng"])
        x = batch["x"] + 0.1 * jax.random.normal(subkey, batch["x"].shape)
        params, loss = toy.sgd_step(state["params"], {**batch, "x": x})
        return {**state, "params": params}, loss

    return Step(step, {"params": toy.init(), "rng": jax.random.key(0)}, toy.data())


def same_key_each_turn() -> Step:
    """Each turn of an inner scan picks its minibatch with the same key."""

    @jax.jit
    def step(params: Params, batch: Batch, key: jax.Array) -> Any:
        def turn(params: Params, _: None) -> tuple[Params, jax.Array]:
            rows = jax.random.randint(key, (4,), 0, len(batch["x"]))
            return toy.sgd_step(params, jax.tree.map(lambda a: a[rows], batch))

        return jax.lax.scan(turn, params, length=4)

    return Step(step, toy.init(), toy.data(), jax.random.key(0))


def norm_at_zero() -> Step:
    """Pairwise distances include each point's to itself, where the norm's gradient is NaN."""

    def loss(w: jax.Array, batch: Batch) -> jax.Array:
        points = batch["x"] @ w
        distances = jnp.linalg.norm(points[:, None] - points[None], axis=-1)
        return jnp.mean((distances - 1) ** 2)

    @jax.jit
    def step(w: jax.Array, batch: Batch) -> Any:
        value, grad = jax.value_and_grad(loss)(w, batch)
        return w - 0.05 * grad, value

    return Step(step, jnp.asarray(toy.normal(toy.FEATURES, 2)), toy.data())


def masked_missing_labels() -> Step:
    """`where` hides missing labels from the loss, but not from its gradient."""

    def loss(params: Params, batch: Batch) -> jax.Array:
        errors = (toy.predict(params, batch["x"]) - batch["y"]) ** 2
        return jnp.mean(jnp.where(jnp.isnan(batch["y"]), 0.0, errors))

    @jax.jit
    def step(params: Params, batch: Batch) -> Any:
        value, grads = jax.value_and_grad(loss)(params, batch)
        return toy.descend(params, grads), value

    batch = toy.data()
    return Step(step, toy.init(), {**batch, "y": batch["y"].at[3].set(jnp.nan)})


def bfloat16_fine_tuning() -> Step:
    """Adam's steps of 1e-5 are too small for bfloat16 weights."""
    tx = optax.adam(1e-5)

    @jax.jit
    def step(state: Any, batch: Batch) -> Any:
        params, opt_state = state
        updates, opt_state = tx.update(jax.grad(toy.loss)(params, batch), opt_state)
        return optax.apply_updates(params, updates), opt_state

    params = optax.tree.cast(toy.init(), jnp.bfloat16)
    return Step(step, (params, tx.init(params)), toy.data())


def bfloat16_average() -> Step:
    """A slow moving average of float32 weights is kept in bfloat16."""

    @jax.jit
    def step(state: Any, batch: Batch) -> Any:
        params, loss = toy.sgd_step(state["params"], batch)
        ema = jax.tree.map(lambda e, p: e + 1e-4 * (p.astype(e.dtype) - e), state["ema"], params)
        return {"params": params, "ema": ema}, loss

    params = toy.init()
    return Step(step, {"params": params, "ema": optax.tree.cast(params, jnp.bfloat16)}, toy.data())


def float16_sgd() -> Step:
    """Plain descent on an Equinox model in float16 takes steps under its precision."""

    @eqx.filter_jit  # type: ignore[untyped-decorator]
    def step(model: Any, batch: Batch) -> Any:
        loss, grads = eqx.filter_value_and_grad(toy.eqx_loss)(model, batch)
        return eqx.apply_updates(model, jax.tree.map(lambda g: -2e-5 * g, grads)), loss

    half = (toy.eqx_net(), toy.data())
    model, batch = jax.tree.map(lambda a: a.astype(jnp.float16) if eqx.is_array(a) else a, half)
    return Step(step, model, batch)


CASES = {
    "column_output": Case(
        column_output, "broadcast", GITHUB + "jax-ml/jax/issues/2697", "jax.vmap(model)"
    ),
    "column_returns": Case(
        column_returns, "broadcast", GITHUB + "RLinf/RLinf/issues/1568", "returns"
    ),
    "column_log_prob": Case(
        column_log_prob, "broadcast", GITHUB + "MorvanZhou/pytorch-A3C/issues/5", "advantage"
    ),
    "stale_batch_stats": Case(
        stale_batch_stats, "dropped_update", GITHUB + "google/flax/issues/2467", "batch_stats"
    ),
    "stale_moments": Case(stale_moments, "dropped_update", names="opt_state"),
    "unassigned_update": Case(unassigned_update, "dropped_update"),
    "loss_ignores_argument": Case(loss_ignores_argument, "no_gradient", names="Dense_"),
    "skipped_layer": Case(skipped_layer, "no_gradient", names="block2"),
    "hard_routing": Case(hard_routing, "no_gradient", names="router"),
    "zero_adapter": Case(zero_adapter, "no_gradient", names="lora_"),
    "one_key_two_draws": Case(one_key_two_draws, "key_reuse", names="jax.random.normal"),
    "fixed_dropout_key": Case(fixed_dropout_key, "key_reuse", GITHUB + "jax-ml/jax/issues/170"),
    "key_not_advanced": Case(key_not_advanced, "key_reuse"),
    "same_key_each_turn": Case(same_key_each_turn, "key_reuse", names="randint"),
    "norm_at_zero": Case(norm_at_zero, "non_finite", GITHUB + "ott-jax/ott/pull/411"),
    "masked_missing_labels": Case(masked_missing_labels, "non_finite"),
    "bfloat16_fine_tuning": Case(
        bfloat16_fine_tuning, "rounding", GITHUB + "keras-team/keras-hub/issues/2629", "bfloat16"
    ),
    "bfloat16_average": Case(
        bfloat16_average, "rounding", GITHUB + "d8ahazard/sd_dreambooth_extension/pull/1415", "ema"
    ),
    "float16_sgd": Case(float16_sgd, "rounding", names="float16"),
}

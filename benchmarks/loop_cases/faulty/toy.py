"""Sound data and models for the cases to share."""

from typing import Any

import equinox as eqx
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from flax.training.train_state import TrainState

GITHUB = "https://github.com/"
FEATURES, HIDDEN = 4, 8

Batch = dict[str, Any]
Params = dict[str, jax.Array]


def normal(*shape: int, seed: int = 0) -> np.ndarray:
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def host_data(rows: int = 16, seed: int = 0) -> Batch:
    """Inputs of shape (rows, FEATURES), and targets of shape (rows,)."""
    x = normal(rows, FEATURES, seed=seed)
    return {"x": x, "y": np.sin(x.sum(axis=1))}


def data(rows: int = 16, seed: int = 0) -> Batch:
    return jax.device_put(host_data(rows, seed))


def init(seed: int = 1) -> Params:
    return {
        "w1": jnp.asarray(0.5 * normal(FEATURES, HIDDEN, seed=seed)),
        "b1": jnp.asarray(0.1 * normal(HIDDEN, seed=seed + 1)),
        "w2": jnp.asarray(0.5 * normal(HIDDEN, seed=seed + 2)),
    }


def predict(params: Params, x: jax.Array) -> jax.Array:
    return jnp.tanh(x @ params["w1"] + params["b1"]) @ params["w2"]


def mse(prediction: jax.Array, target: jax.Array) -> jax.Array:
    return jnp.mean((prediction - target) ** 2)


def loss(params: Params, batch: Batch) -> jax.Array:
    return mse(predict(params, batch["x"]), batch["y"])


def descend(params: Any, grads: Any, rate: float | jax.Array = 0.05) -> Any:
    return jax.tree.map(lambda p, g: p - rate * g, params, grads)


def sgd_step(params: Params, batch: Batch) -> tuple[Params, jax.Array]:
    value, grads = jax.value_and_grad(loss)(params, batch)
    return descend(params, grads), value


class LinenNet(nn.Module):
    dropout: float = 0.0

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        x = nn.tanh(nn.Dense(HIDDEN)(x))
        x = nn.Dropout(self.dropout, deterministic=False)(x)
        return nn.Dense(1)(x)[:, 0]


def train_state(model: nn.Module, x: jax.Array) -> Any:
    params = model.init(jax.random.key(0), x)["params"]
    state = TrainState.create(apply_fn=model.apply, params=params, tx=optax.adam(1e-2))
    return state.replace(step=jnp.zeros((), jnp.int32))


class NnxNet(nnx.Module):
    def __init__(self, rngs: nnx.Rngs) -> None:
        self.hidden = nnx.Linear(FEATURES, HIDDEN, rngs=rngs)
        self.head = nnx.Linear(HIDDEN, 1, rngs=rngs)

    def __call__(self, x: jax.Array) -> jax.Array:
        return self.head(jnp.tanh(self.hidden(x)))[:, 0]


def nnx_loss(model: NnxNet, batch: Batch) -> jax.Array:
    return mse(model(batch["x"]), batch["y"])


def eqx_net(out_size: int | str = "scalar") -> Any:
    return eqx.nn.MLP(FEATURES, out_size, HIDDEN, 1, jnp.tanh, key=jax.random.key(0))


def eqx_loss(model: Any, batch: Batch) -> jax.Array:
    return mse(jax.vmap(model)(batch["x"]), batch["y"])

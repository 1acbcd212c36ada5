"""Steps and states as the users of NNX and Equinox write them."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx

from hotloop.measure import diagnose
from support import slow

pytestmark = pytest.mark.usefixtures("untimed")

X = np.ones((4, 3), np.float32)
SGD = optax.sgd(0.1, momentum=0.9)


def problems(*args):
    return [f"{finding.kind}: {finding.problem}" for finding in diagnose(*args).findings]


class Tied(nnx.Module):
    def __init__(self):
        rngs = nnx.Rngs(0)
        self.first, self.last = (nnx.Linear(3, 3, rngs=rngs) for _ in range(2))
        self.last.kernel = self.first.kernel
        self.norm, self.drop = nnx.BatchNorm(3, rngs=rngs), nnx.Dropout(0.5, rngs=rngs)
        self.calls = 0

    def __call__(self, x):
        return self.last(self.drop(self.norm(self.first(x))))


def train(model, optimizer, x):
    loss, grads = nnx.value_and_grad(lambda model: model(x).sum())(model)
    optimizer.update(model, grads)
    return loss


jitted = nnx.jit(train)


@pytest.fixture
def objects():
    """A model and its optimizer, which must be just as they were after the test."""
    model = Tied()
    both = model, nnx.Optimizer(model, SGD, wrt=nnx.Param)
    graph, before = nnx.graphdef(both), jax.tree.leaves(nnx.state(both))
    yield both
    assert nnx.graphdef(both) == graph
    for old, new in zip(before, jax.tree.leaves(nnx.state(both)), strict=True):
        assert new is old and not new.is_deleted()


@pytest.mark.parametrize(
    "step",
    [
        lambda state, x: jitted(*state, x),
        lambda state, x: (train(*state, x), x.sum()),
        lambda state, x: (state, jitted(*state, x)),
        lambda state, x: state[0].first(x),
    ],
    ids=["jitted", "plain", "returned", "evaluates"],
)
def test_an_nnx_step_is_healthy(objects, step):
    assert problems(step, objects, X) == []


def test_an_nnx_step_that_really_recompiles(objects):
    def counting(state, x):
        state[0].calls += 1
        return train(*state, x)

    def sowing(state, x):
        state[0].seen = nnx.Intermediate(x)
        return x.sum(), x.sum()

    (static,) = problems(counting, objects, X)
    (sown,) = problems(sowing, objects, X)
    assert static.startswith("recompilation") and "static field" in static
    assert sown.startswith("recompilation") and "['seen'].value appears" in sown


def test_an_nnx_object_outside_the_state_is_refused_and_unharmed(objects):
    model, optimizer = objects
    with pytest.raises(TypeError, match="Pass all of them as the state"):
        diagnose(lambda model, x: jitted(model, optimizer, x), model, X)
    with pytest.raises(TypeError, match="Pass all of them as the state"):
        diagnose(lambda _, x: jitted(model, optimizer, x), None, X)


def test_a_dict_may_be_updated_in_place():
    def step(state, x):
        state["w"] += x.sum()
        return x.mean()

    state = {"w": (w := jnp.ones(3))}
    assert problems(step, state, X) == []
    assert state["w"] is w


class Pair(NamedTuple):
    w: np.ndarray
    b: np.ndarray


@pytest.mark.parametrize("state", [(X, X[0]), [X, X[0]], Pair(X, X[0])])
def test_the_state_may_be_spread_among_the_outputs(state):
    assert problems(lambda s, x: (s[0] + 1, s[1] + 1, x.sum()), state, X) == []
    assert problems(lambda s, x: (x.sum(), s[0] + 1, s[1] + 1), state, X) == []


@pytest.mark.parametrize("state", [X, {"w": X}, (X, X)])
def test_a_step_that_loses_its_state_is_refused(state):
    with pytest.raises(TypeError, match="neither returns the new state"):
        diagnose(lambda state, x: (x.sum(), x.mean()), state, X)


class Net(eqx.Module):
    mlp: eqx.nn.MLP
    drop: eqx.nn.Dropout
    gain: jax.Array


def net_and_optimizer(gain):
    net = Net(eqx.nn.MLP(3, 1, 4, 1, key=jax.random.key(0)), eqx.nn.Dropout(0.5), gain)
    return net, SGD.init(eqx.filter(net, eqx.is_array))


def update(state, x, key):
    def loss_of(net):
        y = net.gain * jax.vmap(net.mlp)(net.drop(x, key=key))
        return eqx.error_if(y, jnp.isnan(y).any(), "NaN").sum()

    net, opt_state = state
    loss, grads = eqx.filter_value_and_grad(loss_of)(net)
    updates, opt_state = SGD.update(grads, opt_state)
    return eqx.apply_updates(net, updates), opt_state, loss


@pytest.mark.parametrize(
    "step", [slow(update), eqx.filter_jit(update), slow(eqx.filter_jit(update, donate="all"))]
)
def test_an_equinox_step_is_healthy(step):
    assert problems(step, net_and_optimizer(jnp.float32(1)), X) == []


def test_an_equinox_step_that_really_recompiles():
    @eqx.filter_jit
    def rescale(net, x):
        return eqx.tree_at(lambda net: net.gain, net, net.gain * x.mean())

    (weak,) = problems(rescale, net_and_optimizer(jnp.asarray(1.0))[0], X)
    assert "state.gain goes from weakly typed" in weak

    def counting(state, x):
        return state[0] + x, state[1] + 1

    (static,) = problems(eqx.filter_jit(counting), (X, 0), X)
    assert "static field" in static
    assert problems(jax.jit(counting), (X, 0), X) == []


def test_a_modules_number_is_an_array_to_a_plain_jit():
    class Scaled(eqx.Module):
        w: jax.Array
        scale: float

    step = jax.jit(lambda net, x: Scaled(net.w * net.scale, net.scale * 2))
    assert problems(step, Scaled(X, 0.5), X) == []

"""The faults that make a loop fast and wrong, each beside its cured twin."""

import importlib
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax import lax
from jax.sharding import NamedSharding

from harness import in_new_process
from hotloop.measure import diagnose

pytestmark = pytest.mark.usefixtures("untimed")

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(6, 3)).astype(np.float32), RNG.normal(size=6).astype(np.float32)
PARAMS = {"a": X[:3].copy(), "b": X[3:, :1].copy()}
KEY = jax.random.key(0)


def found(*args):
    return {finding.kind: finding.problem for finding in diagnose(*args).findings}


def training(loss_fn, params=PARAMS, optimizer=None):
    optimizer = optimizer or optax.chain(optax.clip_by_global_norm(1), optax.adamw(1e-3))

    def step(state, batch, key):
        params, opt_state = state
        loss, grads = jax.value_and_grad(loss_fn)(params, *batch, key)
        updates, opt_state = optimizer.update(grads, opt_state, params)
        return (optax.apply_updates(params, updates), opt_state), loss

    return step, (params, optimizer.init(params)), (X, Y), KEY


def predict(params, x):
    return jnp.tanh(x @ params["a"]) @ params["b"]


def squared_error(params, x, y, key):
    return jnp.square(predict(params, x)[:, 0] - y).mean()


def test_a_column_against_a_row():
    stray = found(*training(lambda p, x, y, _: jnp.square(predict(p, x) - y).mean()))
    assert "(6, 6)" in stray["broadcast"] and "predict(p, x) - y" in stray["broadcast"]
    reshaped = lambda p, x, y, _: (predict(p, x)[:, 0] - y.reshape(-1, 1)).var()  # noqa: E731
    assert "broadcast" in found(*training(reshaped))
    assert not found(*training(lambda p, x, y, _: jnp.square(predict(p, x) - y[None]).mean()))
    assert not found(*training(lambda p, x, y, _: (predict(p, x)[:, 0][:, None] * y).mean()))


def test_a_weight_without_a_gradient():
    def loss_of(hidden):
        return lambda p, x, y, _: (hidden(x @ p["a"]) @ p["b"]).mean()

    assert "reaches state[0]['a']." in found(*training(loss_of(jnp.round)))["no_gradient"]
    assert not found(*training(loss_of(lax.stop_gradient)))
    frozen = optax.selective_transform(optax.adam(1e-3), freeze_mask={"a": True, "b": False})
    assert not found(*training(loss_of(jnp.round), optimizer=frozen))


def test_two_layers_of_zeros_hold_each_other():
    def loss_fn(params, x, y, key):
        return squared_error(params, x, y - params["c"], key)

    zeros = jax.tree.map(np.zeros_like, PARAMS) | {"c": np.zeros(1, np.float32)}
    assert "starts at zero" in found(*training(loss_fn, zeros))["no_gradient"]
    assert not found(*training(loss_fn, zeros | {"a": PARAMS["a"]}))


def test_an_update_that_is_not_returned():
    step, *rest = training(squared_error, optimizer=optax.sgd(0.1, momentum=0.9))
    stale = found(lambda state, *args: (step(state, *args)[0][0], state[1]), *rest)
    assert "trace['a']" in stale["dropped_update"]


def test_updates_that_round_away():
    def check(dtype, rate):
        params = jax.tree.map(lambda x: x.astype(dtype), PARAMS)
        optimizer = optax.adam(optax.linear_schedule(0, rate, 4))
        return found(*training(squared_error, params, optimizer))

    assert "round away in bfloat16" in check(jnp.bfloat16, 1e-5)["rounding"]
    assert not check(jnp.bfloat16, 0.1)
    assert not check(jnp.float32, 1e-5)


def dropout(x, key):
    return x * jax.random.bernoulli(key, 0.9, x.shape)


def noisy(perturb):
    return training(lambda p, x, y, key: squared_error(p, perturb(x, key), y, key))


@pytest.mark.parametrize(
    ("perturb", "problem"),
    [
        (lambda x, key: dropout(x, key) + jax.random.normal(key), "One key is used"),
        (lambda x, key: dropout(dropout(x, key), key), "again there"),
        (lambda x, k: dropout(dropout(x, jax.random.split(k)[0]), jax.random.split(k)[0]), "One"),
        (lambda x, key: dropout(x, key) * dropout(x, key), "again there"),
        (lambda x, key: dropout(x, jax.random.key(1)), "the same at every step"),
        (lambda x, k: lax.fori_loop(0, 3, lambda _, x: x + jax.random.normal(k), x), "every turn"),
    ],
)
def test_a_key_that_is_used_twice(perturb, problem):
    assert problem in found(*noisy(perturb))["key_reuse"]


@pytest.mark.parametrize(
    "perturb",
    [
        lambda x, k: dropout(dropout(x, jax.random.fold_in(k, 0)), jax.random.fold_in(k, 1)),
        lambda x, k: lax.cond(x[0, 0] > 0, dropout, lambda x, k: x * jax.random.normal(k), x, k),
        lambda x, key: x * jax.random.poisson(key, 2.0),
        lambda x, key: dropout(x + 1, key) - dropout(x - 1, key),
    ],
)
def test_draws_that_are_sound(perturb):
    assert not found(*noisy(perturb))


def test_a_gradient_that_is_not_finite():
    problem = found(*training(lambda p, x, y, _: jnp.linalg.norm(0 * predict(p, x))))["non_finite"]
    assert "state[0]['a']" in problem and "NaN appears" in problem


@pytest.mark.parametrize("wrap", [lambda step: step, jax.jit])
def test_a_step_that_a_loop_would_refuse_is_never_called_healthy(wrap):
    step = wrap(lambda w, x: w + np.random.normal())  # noqa: NPY002
    step(X, X)  # so that a jitted one has its trace already
    diagnosis = diagnose(step, X, X)
    assert [finding.kind for finding in diagnosis.findings] == ["impure"]
    assert "np.random.normal" in str(diagnosis) and "No fault" not in str(diagnosis)


def scanning(w, x, *, carry, length, stack=()):
    def turn(carry, _):
        return jax.tree.map(lambda leaf: leaf + w[0, 0], carry), jnp.full(stack, w[0, 0])

    return w, lax.scan(turn, carry, length=length)


def test_inner_loops_that_are_too_wide_too_long_or_keep_too_much():
    def kinds(**options):
        return list(found(partial(scanning, **options), X, X))

    assert kinds(carry=list(np.ones(210, np.float32)), length=3) == ["many_leaves"]
    assert kinds(carry=Y, length=10**8) == ["long_loop"]
    assert kinds(carry=Y, length=10**5, stack=(10**6,)) == ["stacked_outputs"]
    assert kinds(carry=np.ones(210, np.float32), length=3) == []


def findings_on_two_devices():
    mesh = jax.make_mesh((2,), ("data",), (jax.sharding.AxisType.Auto,))
    x, placed = (jax.device_put(X, NamedSharding(mesh, spec)) for spec in (jax.P("data"), jax.P()))
    return [found(lambda w, x: w - x.mean(), w, x) for w in (X, placed)]


@pytest.mark.slow
def test_a_sharding_that_changes_after_the_first_call(monkeypatch):
    monkeypatch.setenv("JAX_NUM_CPU_DEVICES", "2")
    monkeypatch.syspath_prepend(Path(__file__).parent)
    function = importlib.import_module("test_wrong_results").findings_on_two_devices
    moved, placed = in_new_process(function)
    assert "the sharding of state goes from no device" in moved["recompilation"] and not placed

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from hotloop.vision import optimizers
from support import assert_close

PARAMS = {"kernel": jnp.full((1, 1), 2.0), "bias": jnp.ones(1)}


def update(optimizer, loss):
    optimizer = optax.chain(optimizer, optimizers.constant(1))
    value, grads = jax.value_and_grad(loss)(PARAMS)
    extras = {"value": value, "grad": grads, "value_fn": loss}
    return optimizer.update(grads, optimizer.init(PARAMS), PARAMS, **extras)[0]


def bowl(params):
    return 5 * jnp.square(params["kernel"]).sum()


@pytest.mark.parametrize("name", ["adam", "adamw", "sgd", "polyak", "armijo"])
def test_weight_decay_shrinks_weights_and_spares_biases(name):
    updates = update(getattr(optimizers, name)(0.1, 0.5), lambda params: 0 * bowl(params))
    assert_close(updates["kernel"], -0.1)
    assert updates["bias"] == 0


@pytest.mark.parametrize(("lr", "expected"), [(1.0, -20 * 20 / 400), (0.01, -20 * 0.01)])
def test_polyaks_step_is_loss_over_squared_gradient_up_to_lr(lr, expected):
    assert_close(update(optimizers.polyak(lr, 0), bowl)["kernel"], expected)


def test_armijo_takes_the_first_step_that_lowers_the_loss_enough():
    # On this bowl, a slope of 0.4 admits step sizes up to 0.12. Halving from 1 reaches 1/16.
    updates = update(optimizers.armijo(1.0, 0, slope=0.4, shrink=0.5), bowl)
    assert_close(updates["kernel"], -20 / 16)


def factors(schedule, steps):
    def step(state, _):
        return schedule.update(jnp.ones(()), state)[::-1]

    return np.asarray(jax.lax.scan(step, schedule.init(None), length=steps)[1])


def test_cosine_warms_up_and_comes_down():
    curve = factors(optimizers.cosine(100, warmup=0.2, final=0.1), 101)
    assert curve[0] > 0
    assert (np.diff(curve[:21]) > 0).all()
    assert_close(curve[[20, 60, 100]], np.array([1, 0.55, 0.1]))


@pytest.mark.parametrize("warmup", [0.0, 0.99])
def test_a_run_of_one_step_takes_a_whole_step(warmup):
    assert factors(optimizers.cosine(1, warmup), 1) == 1

"""Loops that differ in their numbers run as one program, each as it would alone."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx
from jax import lax

from hotloop.keys import to_numpy
from hotloop.loop import Loop
from hotloop.loop.results import Start
from hotloop.loop.schedule import Schedule
from hotloop.sweep.merging import by_form
from hotloop.sweep.stack import Group, Stack, traced
from support import KEY, assert_close, slow

SCHEDULE, X = Schedule(4, 2, 0), jnp.linspace(0.5, 1.5, 3)


def scaled_gradient(a):
    f = jax.custom_vjp(lambda x: a * x)
    f.defvjp(lambda x: (f(x), None), lambda _, g: (g * a * a,))
    return f


USES = {
    "python": lambda a, x: x * float(np.exp(a)) + int(10 * a),
    "array": lambda a, x: x * np.linspace(a, 1, 3, dtype=np.float32),
    "key": lambda a, x: x * jax.random.normal(jax.random.key(int(10 * a)), x.shape),
    "half": lambda a, x: (x.astype(jnp.bfloat16) * a).astype(x.dtype),
    "jit": lambda a, x: jax.jit(lambda x: jnp.sin(a * x))(x),
    "remat": lambda a, x: jax.checkpoint(lambda x: jnp.sin(a * x))(x),
    "custom_vjp": lambda a, x: scaled_gradient(a)(x),
    "scan": lambda a, x: lax.scan(lambda c, y: (a * c + y, c * x[0]), 0.0, x, reverse=True)[1],
    "while": lambda a, x: x * lax.while_loop(lambda c: c < 9 * a, lambda c: c + a * a, 0.0),
    "cond": lambda a, x: lax.cond(x.sum() > 0, lambda: a * x, lambda: x / a),
    "scatter": lambda a, x: x.at[jnp.array([0, 0])].add(a * x[1]),
}


def loop_with(use, a):
    def step(x, data, key):
        loss, grad = jax.value_and_grad(lambda x: jnp.square(use(a, x)).sum())(x)
        return x - 0.01 * grad, {"loss": loss}

    return Loop(step, report=lambda x, data: {"size": a * x.sum()})


def assert_each_as_alone(loops, starts, vmap):
    stack = Stack(loops[0], Group(starts, vmap, jax.devices()[:1], loops), SCHEDULE)
    *_, chunks = stack.run(range(len(loops)), SCHEDULE.steps)
    for (ours, _), loop, start in zip(chunks.values(), loops, starts, strict=True):
        *_, alone = loop.run(*start, steps=SCHEDULE.steps, every=SCHEDULE.every)
        assert jax.tree.structure(ours.state) == jax.tree.structure(alone.state)
        arrays = (eqx.filter((c.state, c.metrics, c.report), eqx.is_array) for c in (ours, alone))
        assert_close(*(jax.tree.map(to_numpy, each) for each in arrays))


@pytest.mark.parametrize(
    ("name", "vmap"),
    [("scan", False), *(slow(name, True) for name in USES)],
)
def test_a_number_is_lifted_out_of_wherever_it_went(name, vmap):
    loops, start = [loop_with(USES[name], a) for a in (0.3, 0.7)], Start(X, None, KEY)
    assert len(by_form([traced(loop, start, SCHEDULE)[0] for loop in loops])) == 1
    assert_each_as_alone(loops, [start] * 2, vmap)


@pytest.mark.slow
@pytest.mark.parametrize(
    "use",
    [
        lambda a, x: jnp.sin(x) ** int(10 * a),
        lambda a, x: x if a < 0.5 else jnp.sin(x),
        lambda a, x: x * lax.stop_gradient(x).at[0].apply(lambda y: a + y),
    ],
)
def test_a_number_that_cannot_be_lifted_makes_a_branch(use):
    def stopped(a, x):
        return x * use(a, lax.stop_gradient(x))

    loops, start = [loop_with(stopped, a) for a in (0.3, 0.7)], Start(X, None, KEY)
    assert len(by_form([traced(loop, start, SCHEDULE)[0] for loop in loops])) == 2
    assert_each_as_alone(loops, [start] * 2, vmap=False)


def nnx_work(rate):
    rngs = nnx.Rngs(0)
    model = nnx.Sequential(nnx.Linear(3, 8, rngs=rngs), nnx.Dropout(rate, rngs=rngs))

    def step(state, x, key):
        model, optimizer = state
        loss, grads = nnx.value_and_grad(lambda model: jnp.square(model(x)).sum())(model)
        optimizer.update(model, grads)
        return state, {"loss": loss}

    return step, (model, nnx.Optimizer(model, optax.sgd(0.01 + rate / 10), wrt=nnx.Param))


def equinox_work(rate):
    def step(model, x, key):
        loss, grads = eqx.filter_value_and_grad(lambda m: jnp.square(m(x, key=key)).sum())(model)
        return eqx.apply_updates(model, jax.tree.map(lambda g: -0.01 * g, grads)), {"loss": loss}

    layers = eqx.nn.Linear(3, 8, key=KEY), eqx.nn.Lambda(jnp.tanh), eqx.nn.Dropout(rate)
    return step, eqx.nn.Sequential(layers)


@pytest.mark.parametrize(
    ("work", "vmap"),
    [(equinox_work, False), slow(equinox_work, True), slow(nnx_work, False), slow(nnx_work, True)],
)
def test_a_rate_that_a_model_keeps_in_its_structure_is_each_members_own(work, vmap):
    steps, states = zip(*map(work, (0.0, 0.2, 0.5)), strict=True)
    assert_each_as_alone([Loop(steps[0])] * 3, [Start(state, X, KEY) for state in states], vmap)


def test_a_member_that_is_left_out_takes_no_steps():
    taken = []

    def step(x, data, key):
        jax.debug.callback(lambda x: taken.append(int(x)), x)
        return x + 1, {}

    starts = [Start(np.int32(x), None, KEY) for x in (0, 10)]
    stack = Stack(Loop(step), Group(starts, False, jax.devices()[:1]), SCHEDULE)
    assert [list(chunks) for chunks in (*stack.run([0, 1], 2), *stack.run([1], 4))] == [[0, 1], [1]]
    jax.effects_barrier()
    assert sorted(taken) == [0, 1, 10, 11, 12, 13]

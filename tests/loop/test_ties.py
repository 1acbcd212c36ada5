"""NNX objects that a state holds twice train as they do under `nnx.jit`."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx

from hotloop.inputs import InputError
from hotloop.loop import Loop, LoopError
from hotloop.run import Recorder
from support import KEY, POINTS, assert_close, every_mode


class Descent(nnx.Pytree):
    def __init__(self, model):
        self.weights = nnx.data(nnx.variables(model, nnx.Param))

    def update(self, model, grads):
        for (_, weight), (_, grad) in zip(
            *map(nnx.to_flat_state, (self.weights, grads)), strict=True
        ):
            weight[...] -= 0.05 * grad[...]


class Counting(nnx.Module):
    def __init__(self):
        self.calls = jnp.int32(0)

    def __call__(self, x):
        self.calls += 1
        return x / self.calls


def layer(seed=0):
    return nnx.Linear(2, 2, rngs=nnx.Rngs(seed))


def with_adam(model):
    return model, nnx.Optimizer(model, optax.adam(0.05), wrt=nnx.Param)


def an_optimizer_holds_the_weights():
    return (model := layer()), Descent(model)


def a_tied_kernel():
    first, second = layer(), layer(1)
    second.kernel = first.kernel
    return with_adam(nnx.Sequential(first, jnp.tanh, second))


def shared_modules():
    twice = nnx.Sequential(layer(), Counting())
    return with_adam(nnx.Sequential(twice, twice))


def step(state, x, key=None):
    model, optimizer = state
    loss, grads = nnx.value_and_grad(lambda model: jnp.square(model(x) - 1).mean())(model)
    optimizer.update(model, grads)
    return state, {"loss": loss}


def under_nnx_jit(state, steps=6):
    jitted = nnx.jit(lambda state: step(state, POINTS)[1]["loss"])
    return [jitted(state) for _ in range(steps)]


def losses_of(chunks):
    return np.concatenate([chunk.per_step["loss"] for chunk in chunks])


@pytest.mark.parametrize("mode", ["manual", "scan"])
@pytest.mark.parametrize("make", [an_optimizer_holds_the_weights, a_tied_kernel, shared_modules])
def test_the_losses_are_those_of_nnx_jit(make, mode):
    chunks = list(Loop(step, mode=mode).run(make(), POINTS, KEY, steps=6, every=3))
    assert_close(losses_of(chunks), np.array(under_nnx_jit(make())))


@every_mode
def test_they_come_back_shared_and_a_report_sees_them_so(mode):
    def report(state, x):
        return state[0].kernel is state[1].weights["kernel"]

    loop = Loop(step, report=report, **mode)
    *_, chunk = loop.run(an_optimizer_holds_the_weights(), POINTS, KEY, steps=2, every=2)
    assert chunk.report and report(chunk.state, None)


def test_places_that_only_begin_alike_part():
    def halve(state, batch, key):
        return state | {"weights": jax.tree.map(lambda x: x / 2, state["weights"])}, {}

    def keep_best(state, report):
        return state | {"best": jax.tree.map(jnp.copy, state["weights"])}

    first = nnx.state(layer())
    state = {"best": first, "target": first, "weights": first}
    *_, chunk = Loop(halve, review=keep_best).run(state, None, KEY, steps=2, every=2)
    kernels = {name: x["kernel"][...] / first["kernel"][...] for name, x in chunk.state.items()}
    assert {name: x.max() for name, x in kernels.items()} == {
        "best": 0.25,
        "target": 1,
        "weights": 0.25,
    }


@pytest.mark.parametrize("name", ["step", "review"])
def test_a_function_that_parts_what_the_step_updates_is_refused(name):
    def parted(state):
        return jax.tree.map(jnp.copy, state)

    loops = {
        "step": Loop(lambda *args: (parted(step(*args)[0]), {})),
        "review": Loop(step, review=lambda state, report: parted(state)),
    }
    with pytest.raises(LoopError, match=f"are one NNX object.* but {name} returns two"):
        list(loops[name].run(an_optimizer_holds_the_weights(), POINTS, KEY, steps=2, every=2))


def recorded(folder, steps, **options):
    loop = Loop(step)
    with Recorder(folder, steps, **options) as run:
        state, start = run.restore(an_optimizer_holds_the_weights(), POINTS)
        with run.watching(loop):
            chunks = list(loop.run(state, POINTS, KEY, steps=steps, every=3, start=start))
        run.finish({})
    return losses_of(chunks)


def test_they_stay_shared_after_a_resume_and_after_init(tmp_path):
    expected = np.array(under_nnx_jit(an_optimizer_holds_the_weights()))[3:]
    recorded(tmp_path / "a", 3, weights=["0"])
    assert_close(recorded(tmp_path / "b", 3, init=tmp_path / "a", weights=["0"]), expected)
    assert_close(recorded(tmp_path / "a", 6, resume=True, weights=["0"]), expected)


def test_hijax_variables_change_in_place_but_are_not_stored(tmp_path):
    def count(state, batch, key):
        jax.jit(lambda counter: counter.set_value(counter[...] + 1))(state[0])
        return state, {"count": state[1][...]}

    counter = nnx.Variable(jnp.int32(0), hijax=True)
    (chunk,) = Loop(count).run((counter, counter), None, KEY, steps=3, every=3)
    assert chunk.per_step["count"].tolist() == [1, 2, 3]
    assert chunk.state[0].hijax and chunk.state[0] is chunk.state[1]
    with pytest.raises(InputError, match="hijax"), Recorder(tmp_path, 3) as run:
        run.restore(chunk.state)

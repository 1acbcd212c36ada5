"""`restore`: a run's checkpoint in a state of the user's."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from hotloop.loop import Loop
from hotloop.run import InputError, Recorder, restore
from support import KEY, ROOT


class State(NamedTuple):
    params: Any
    count: Any
    key: Any


def fresh():
    return State({"w": jnp.zeros(2), "none": jnp.zeros(0)}, 0, jax.random.key(0))


def advance(state, batch, key):
    return State(jax.tree.map(lambda x: x + 1, state.params), state.count + 1, KEY), {}


def record(folder, state, step, report=None):
    loop = Loop(step, report=report)
    with Recorder(folder, 3, objective="miss", save_seconds=0) as run:
        state, _ = run.restore(state)
        with run.watching(loop):
            for chunk in loop.run(state, None, KEY, steps=3, every=1):
                run.log(chunk)
    return folder


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    def report(state, data):
        return {"miss": abs(state.count - 2)}

    return record(tmp_path_factory.mktemp("run"), fresh(), advance, report)


@pytest.mark.parametrize(("step", "count"), [("last", 3), ("best", 2), (2, 2)])
def test_each_leaf_keeps_its_kind(folder, step, count):
    state = restore(folder, fresh(), step=step)
    assert isinstance(state.params["w"], jax.Array)
    assert state.params["w"].tolist() == [count, count]
    assert (type(state.count), state.count, state.key) == (int, count, KEY)


def test_the_state_may_be_abstract_partial_or_absent(folder):
    assert restore(folder, jax.eval_shape(fresh)).key == KEY
    assert restore(folder, {"count": 0}) == {"count": 3}
    assert restore(folder, {"w": np.zeros(2, np.float32)}, part="params")["w"].tolist() == [3, 3]
    assert restore(folder / "checkpoints/2")["params"]["w"].tolist() == [2, 2]
    assert restore(str(folder), part="count") == 3


@pytest.mark.parametrize(
    ("state", "options", "message"),
    [
        ({"w": jnp.zeros(2)}, {}, 'no state.w. Try part="params"'),
        ({"cuont": 0}, {}, "nearest are state.count"),
        (None, {"part": "parms"}, "nearest are state.params.w"),
        (jnp.zeros(3), {"part": "params.w"}, r"float32\[2\], and yours is float32\[3\]"),
        (jnp.zeros(2, int), {"part": "params.w"}, r"yours is int32\[2\]"),
        (None, {"step": 1}, r"steps \[2, 3\], not of 1"),
        (None, {"step": "first"}, "not of 'first'"),
    ],
)
def test_what_does_not_fit_is_named(folder, state, options, message):
    with pytest.raises(InputError, match=message):
        restore(folder, state, **options)


def test_a_folder_that_is_no_runs_is_named(tmp_path):
    with pytest.raises(InputError, match="not the folder of a run"):
        restore(tmp_path)
    record(tmp_path / "0", fresh(), advance)
    with pytest.raises(InputError, match="name a member"):
        restore(tmp_path)
    with pytest.raises(InputError, match="no best checkpoint"):
        restore(tmp_path / "0", step="best")


MODELS = {
    "nnx": lambda seed: nnx.Linear(2, 2, rngs=nnx.Rngs(seed)),
    "equinox": lambda seed: eqx.nn.Sequential(
        [eqx.nn.MLP(2, 2, 3, 1, key=jax.random.key(seed)), eqx.nn.Dropout(inference=True)]
    ),
}


@pytest.mark.parametrize("make", MODELS.values(), ids=list(MODELS))
def test_a_model_comes_back_ready_to_call(tmp_path, make):
    record(tmp_path, {"model": make(0)}, lambda state, batch, key: (state, {}))
    x, blank = jnp.ones(2), make(1)
    np.testing.assert_array_equal(restore(tmp_path, blank, part="model")(x), make(0)(x))
    np.testing.assert_array_equal(blank(x), make(1)(x))


def test_the_first_format_is_restored_too():
    kernel = restore(ROOT / "tests/fixtures/run_1", part="params.params.Dense_0.kernel")
    assert len(kernel) == 64

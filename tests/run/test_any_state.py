"""Whatever a loop takes, a run saves, resumes and starts from."""

import collections
import dataclasses
import weakref
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx
from flax.training.train_state import TrainState
from hypothesis import example, given, settings
from hypothesis import strategies as st

from hotloop.inputs import InputError
from hotloop.keys import to_numpy
from hotloop.loop import Loop, strongly_typed
from hotloop.run import Recorder, restore
from hotloop.run.checkpointing.checkpoints import Checkpoints
from support import KEY, read_result

pytestmark = pytest.mark.usefixtures("undrawn")


def train(folder, state, loop, steps, every=2, **options):
    """The state that it starts from, and the last."""
    with Recorder(folder, steps, resume=True, **options) as run:
        first, start = run.restore(state)
        with run.watching(loop):
            for chunk in loop.run(first, None, KEY, steps=steps, every=every, start=start):
                run.log(chunk)
        run.finish({})
    return first, run.last.state


def assert_same_bits(state, other):
    leaves, others = (jax.tree.leaves(strongly_typed(each)) for each in (state, other))
    for a, b in zip(map(to_numpy, leaves), map(to_numpy, others), strict=True):
        assert (a.dtype, a.shape, a.tobytes()) == (b.dtype, b.shape, b.tobytes())


class Pair(NamedTuple):
    left: Any
    right: Any


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Box:
    content: Any


class Holder(eqx.Module):
    content: Any
    activation: Any = jnp.tanh
    rate: float = 0.5


class Variables(nnx.Module):
    def __init__(self, array):
        self.weight = nnx.Param(array)


DTYPES = "bool int4 uint4 int8 uint16 int32 float8_e4m3fn bfloat16 float16 float32 complex64"
SHAPES = st.lists(st.integers(0, 3), max_size=3).map(tuple)
ARRAYS = st.builds(
    lambda kind, shape, dtype: kind(np.arange(np.prod(shape)).reshape(shape).astype(dtype)),
    st.sampled_from([np.asarray, jnp.asarray]),
    SHAPES,
    st.sampled_from([*DTYPES.split(), "float64", "int64"]),
)
LEAVES = st.one_of(
    ARRAYS,
    st.sampled_from([0, 3, 0.0, -1.5, True, 1j, None, "text", np.float64(2), jnp.asarray(2.0)]),
    st.sampled_from([jax.random.key(1), jax.random.key(2, impl="rbg"), jax.random.PRNGKey(3)]),
    st.just(jnp.ones(2)).map(Variables),
)
NAMES = st.lists(st.sampled_from([*"ab0./ ~é\udcff", "..", ".zarray"]), max_size=3).map("".join)


def containers(inner):
    return st.one_of(
        st.lists(inner, max_size=3),
        st.tuples(inner, inner),
        st.dictionaries(NAMES, inner, max_size=3),
        st.dictionaries(st.integers(0, 9), inner, max_size=2).map(collections.OrderedDict),
        st.builds(Pair, inner, inner),
        st.builds(Box, inner),
        st.builds(Holder, inner),
    )


def changed(x):
    if not isinstance(x, jax.Array):
        return x
    if jnp.issubdtype(x.dtype, jax.dtypes.prng_key):
        return jax.random.fold_in(x, 1)
    wide = x if jnp.iscomplexobj(x) else x.astype("float32")
    return ~x if x.dtype == bool else (1.5 * wide + 1).astype(x.dtype)


CHANGING = Loop(lambda state, data, key: (jax.tree.map(changed, state), {"zero": 0.0}))


@settings(max_examples=40)
@given(state=st.recursive(LEAVES, containers, max_leaves=8))
@example(state={"a.b": jnp.ones(1), "a": {"b": jnp.zeros(1)}, "a/": 1, "c": 2, "c/": 3, "c/0": 4})
@example(state=[jnp.zeros((2, 3), dtype) for dtype in DTYPES.split()])
@example(state=None)
def test_any_pytree_resumes_exactly(tmp_path_factory, state):
    folder = tmp_path_factory.mktemp("any")
    _, saved = train(folder, state, CHANGING, 3, every=3)
    resumed, last = train(folder, state, CHANGING, 6, every=3)
    assert read_result(folder)["warnings"] == []
    assert_same_bits(resumed, saved)
    *_, unbroken = CHANGING.run(state, None, KEY, steps=6, every=3)
    assert_same_bits(last, unbroken.state)
    if state is not None:  # which asks `restore` for dicts
        assert_same_bits(restore(folder, state), last)


class Counting(eqx.Module):
    weight: jax.Array
    calls: int = 0
    flag: bool = True


def linen_state(seed=0, tx=optax.adam(0.1)):  # noqa: B008
    params = {"w": jax.random.normal(jax.random.key(seed), (2,))}
    return TrainState.create(apply_fn=None, params=params, tx=tx)


def nnx_state(seed=0):
    rngs = nnx.Rngs(seed)
    model = nnx.Sequential(nnx.Linear(2, 2, rngs=rngs), nnx.Dropout(0.5, rngs=rngs))
    return model, nnx.Optimizer(model, ADAM, wrt=nnx.Param)


def nnx_step(state, data, key):
    model, optimizer = state
    optimizer.update(model, nnx.grad(lambda model: model(jnp.ones(2)).sum())(model))
    return state, {}


ADAM = optax.adam(0.1)
LINEN = Loop(lambda state, data, key: (state.apply_gradients(grads=state.params), {}))
KINDS = {
    "a Python number": (lambda: 0.0, Loop(lambda w, data, key: (w + 0.1, {}))),
    "TrainState": (linen_state, LINEN),
    "NNX": (nnx_state, Loop(nnx_step)),
    "a counter in an Equinox module": (
        lambda: Counting(jnp.zeros(2)),
        Loop(lambda m, data, key: (Counting(m.weight + m.calls, m.calls + 1, m.flag), {})),
    ),
}


@pytest.mark.parametrize(("new", "loop"), KINDS.values(), ids=list(KINDS))
def test_each_librarys_state_resumes_exactly(tmp_path, new, loop):
    train(tmp_path / "cut", new(), loop, 2)
    assert_same_bits(*(train(tmp_path / name, new(), loop, 4)[1] for name in ("cut", "whole")))


def test_a_state_that_could_not_be_resumed_is_refused_before_training(tmp_path, compilations):
    loop = Loop(lambda state, data, key: (state, {}))
    with pytest.raises(InputError, match="could not be resumed"), Recorder(tmp_path, 2) as run:
        params, _ = run.restore(jnp.zeros(2))
        with run.watching(loop):
            list(loop.run((params, jnp.ones(2)), None, KEY, steps=2, every=2))
    assert "jit(chunk)" not in compilations
    assert not (tmp_path / "config.yaml").exists()


def averaging(state, data, key):
    w = state["params"] + state["rate"]
    new = {"params": w, "ema": (state["ema"] + w) / 2, "temperature": state["temperature"] + 1}
    return state | new | {"count": state["count"] + 1, "key": key}, {}


def averaged(rate=1.0):
    weights = {"params": jnp.zeros(2), "ema": jnp.zeros(2), "temperature": 0.0}
    return weights | {"rate": jnp.float32(rate), "count": 0, "key": KEY}


def test_init_takes_all_weights_and_names_what_it_leaves(tmp_path, caplog):
    caplog.set_level("INFO", "hotloop")
    _, last = train(tmp_path / "a", averaged(), Loop(averaging), 2)
    first, _ = train(tmp_path / "b", averaged(0.5), Loop(averaging), 2, init=tmp_path / "a")
    taken = {name: last[name] for name in ("params", "ema", "temperature")}
    assert_same_bits(first, averaged(0.5) | taken)
    assert "These start afresh: count, key, rate" in caplog.text


def test_init_takes_only_the_weights_that_are_declared(tmp_path):
    _, last = train(tmp_path / "a", averaged(), loop := Loop(averaging), 2)
    first, _ = train(tmp_path / "b", averaged(), loop, 2, init=tmp_path / "a", weights=["ema"])
    assert_same_bits(first, averaged() | {"ema": last["ema"]})
    with pytest.raises(InputError, match=r"names state\.parms"):
        train(tmp_path / "c", averaged(), loop, 2, weights=["parms"])


def test_init_leaves_optimizers_and_random_streams(tmp_path):
    loop = Loop(lambda state, *inputs: ({"g": LINEN.functions.step(state["g"], *inputs)[0]}, {}))
    _, last = train(tmp_path / "a", {"g": linen_state()}, loop, 2)
    first, _ = train(tmp_path / "b", {"g": linen_state(1)}, loop, 2, init=tmp_path / "a")
    assert_same_bits(first["g"], linen_state(1).replace(params=last["g"].params))

    _, (model, _) = train(tmp_path / "c", nnx_state(), Loop(nnx_step), 2)
    first, _ = train(tmp_path / "d", nnx_state(1), Loop(nnx_step), 2, init=tmp_path / "c")
    nnx.update((expected := nnx_state(1))[0], nnx.state(model, nnx.Param))
    assert_same_bits(first, expected)


def test_an_optimizers_copy_of_the_weights_follows_them(tmp_path):
    """A schedule-free optimizer's first step goes back to its copy."""
    _, last = train(tmp_path / "a", linen_state(), LINEN, 2)
    state = linen_state(1, optax.contrib.schedule_free_sgd(1e-6))
    _, later = train(tmp_path / "b", state, LINEN, 2, init=tmp_path / "a")
    np.testing.assert_allclose(later.params["w"], last.params["w"], atol=1e-4)


def test_init_names_weights_that_either_run_lacks(tmp_path):
    still, ones = Loop(lambda state, data, key: (state, {})), jnp.ones(2)
    train(tmp_path / "a", {"first": ones, "gone": ones}, still, 2)
    train(tmp_path / "b", {"first": ones, "new": ones}, still, 2, init=tmp_path / "a")
    fresh, unused = read_result(tmp_path / "b")["warnings"][:2]
    assert fresh.endswith("start afresh: new") and unused.endswith("in this model: gone")


def test_the_best_checkpoint_follows_a_steps_metric(tmp_path):
    loop = Loop(lambda x, data, key: (x + 1, {"return": -abs(x - 25)}))
    train(tmp_path, 0.0, loop, 40, every=10, objective="-return", keep=1)
    train(tmp_path, 0.0, loop, 50, every=10, objective="-return", keep=1)
    assert Checkpoints(tmp_path).steps() == [50, 30]
    assert restore(tmp_path, step="best") == 30


def test_short_of_memory_the_best_state_waits_on_disk(tmp_path, monkeypatch):
    monkeypatch.setattr("hotloop.run.checkpointing.saver.LARGE", 0)
    monkeypatch.setattr("hotloop.run.checkpointing.saver.free_on_device", lambda: 0)
    loop, states = Loop(lambda x, data, key: (x + 1, {"miss": abs(x - 1)})), []
    with Recorder(tmp_path, 5, objective="miss") as run, run.watching(loop):
        for chunk in loop.run(0.0, None, KEY, steps=5, every=1):
            run.log(chunk)
            states.append(weakref.ref(chunk.state))
        assert states[1]() is None
    assert (run.best.step, run.best.state) == (2, 2)


def test_a_resumed_state_that_stays_the_best_outlives_its_donation(tmp_path):
    loop = Loop(lambda x, data, key: (x + 1, {"loss": x}), donate=True)
    train(tmp_path, jnp.zeros(()), loop, 2, objective="loss")
    with Recorder(tmp_path, 4, objective="loss", resume=True) as run:
        state, start = run.restore(jnp.zeros(()))
        with run.watching(loop):
            for chunk in loop.run(state, None, KEY, steps=4, every=2, start=start):
                run.log(chunk)
    assert run.best.state == 2

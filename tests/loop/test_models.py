"""Equinox and NNX objects as a state, against the loops that their own libraries teach."""

import dataclasses
import importlib
import warnings
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx
from jax.sharding import NamedSharding, PartitionSpec

from harness import in_new_process
from hotloop import sharding
from hotloop.launch.workload import Workload
from hotloop.loop import Loop, LoopError, NonFiniteError, Status, Stream
from hotloop.loop.results import Start
from hotloop.loop.schedule import Schedule
from hotloop.loop.settings import Settings
from hotloop.sweep.stack import Group, run_members
from hotloop.tools.compare.runner import Runner
from support import KEY, MODES, POINTS, assert_close, four_points, slow

WAYS = [
    MODES["scan"],
    slow({"mode": "manual", "donate": True}),
    slow(MODES["jit"]),
    slow(MODES["manual"]),
    slow(MODES["whole"]),
    slow({"mode": "scan", "donate": True}),
]
each_way = pytest.mark.parametrize("way", WAYS, ids=str)
SGD = optax.sgd(0.05, momentum=0.9)


def last(loop, state, data=POINTS, steps=4):
    return list(loop.run(state, data, KEY, steps=steps, every=2))[-1]


def key_of_step(number):
    return jax.random.fold_in(jax.random.split(KEY)[1], number)


class Net(eqx.Module):
    mlp: eqx.nn.MLP
    norm: eqx.nn.BatchNorm
    dropout: eqx.nn.Dropout
    scale: float  # no parameter, though a float
    outputs: int

    def __init__(self, key):
        self.mlp = eqx.nn.MLP(2, 3, 4, 1, activation=lambda x: jnp.tanh(x), key=key)
        self.norm = eqx.nn.BatchNorm(3, "batch", eps=0.1, mode="batch")
        self.dropout, self.scale, self.outputs = eqx.nn.Dropout(0.25), 2.0, 2

    def __call__(self, x, stats, key):
        x, stats = self.norm(self.mlp(x), stats)
        return self.scale * self.dropout(x, key=key)[: self.outputs], stats


def equinox_state():
    net, stats = eqx.nn.make_with_state(Net)(KEY)
    return net, stats, SGD.init(eqx.filter(net, eqx.is_array))


def equinox_loss(net, stats, x, key):
    batched = jax.vmap(net, (0, None, None), (0, None), "batch")
    y, stats = batched(x, stats, key)
    return jnp.square(y - x).mean(), stats


def equinox_step(state, x, key):
    net, stats, opt_state = state
    (loss, stats), grads = eqx.filter_value_and_grad(equinox_loss, has_aux=True)(net, stats, x, key)
    updates, opt_state = SGD.update(grads, opt_state)
    return (eqx.apply_updates(net, updates), stats, opt_state), {"loss": loss}


def equinox_report(state, x):
    return {"loss": equinox_loss(eqx.nn.inference_mode(state[0]), state[1], x, None)[0]}


@pytest.fixture(scope="module")
def equinox_expected():
    state, step = equinox_state(), eqx.filter_jit(equinox_step)
    for number in range(4):
        state, _ = step(state, POINTS, key_of_step(number))
    return state


def arrays_of(tree):
    return [x for x in jax.tree.leaves(tree) if eqx.is_inexact_array(x)]


@each_way
def test_an_equinox_state_trains_as_under_filter_jit(way, equinox_expected):
    chunk = last(Loop(equinox_step, report=equinox_report, **way), equinox_state())
    assert_close(arrays_of(chunk.state), arrays_of(equinox_expected))
    net = chunk.state[0]
    assert (net.scale, net.dropout) == (2.0, eqx.nn.Dropout(0.25)) and type(net.scale) is float
    assert_close(chunk.report, eqx.filter_jit(equinox_report)(chunk.state, POINTS))


@pytest.mark.slow
def test_solve_and_a_sweep_hand_back_whole_equinox_states(equinox_expected):
    loop, state = Loop(equinox_step), equinox_state()
    solved = eqx.filter_jit(loop.solve)(state, POINTS, KEY, steps=4, every=2).state
    group = Group([Start(state, POINTS, KEY)] * 2, True, jax.devices()[:1])
    member = list(run_members(loop, group, Schedule(4, 2, 0)))[-1][1][0].state
    for end in (solved, member):
        assert_close(arrays_of(end), arrays_of(equinox_expected))
        assert end[0].mlp.activation is state[0].mlp.activation


class Counter(eqx.Module):
    count: int = 0
    twice: int = 0
    reset: float = 1.0
    reviews: int = 0
    scale: float = 0.5
    limit: int = 3


@pytest.mark.parametrize("mode", ["manual", "scan"])
def test_a_modules_number_becomes_an_array_only_if_it_is_used_as_one(mode):
    def step(c, data, key):
        assert type(c.limit) is int
        new = {"count": c.count + 1, "twice": 2 * c.count, "reset": 0.0}
        return dataclasses.replace(c, **new), {"scale": c.scale.astype(jnp.float32)}

    def review(c, report):
        return dataclasses.replace(c, reviews=c.reviews + 1)

    end = last(Loop(step, review=review, mode=mode), Counter()).state
    assert dataclasses.astuple(end) == (4, 6, 0.0, 2, 0.5, 3)


def test_a_module_may_be_data_and_a_state_may_hold_functions_and_text():
    def step(state, teacher, key):
        return state | {"x": state["squash"](teacher(state["x"]))}, {}

    teacher = eqx.nn.MLP(2, 2, 3, 1, key=KEY)
    end = last(Loop(step), {"x": POINTS[0], "squash": jnp.tanh, "name": "a"}, teacher, 1).state
    assert_close(end["x"], jnp.tanh(teacher(POINTS[0])))
    assert end["name"] == "a"


def test_a_diverged_equinox_state_is_handed_back_whole():
    def step(mlp, x, key):
        return mlp, {"loss": jnp.log(-jnp.abs(mlp(x[0]))).sum()}

    with pytest.raises(NonFiniteError, match="in log") as failure:
        last(Loop(step), eqx.nn.MLP(2, 1, 2, 1, key=KEY))
    assert failure.value.state.activation is jax.nn.relu


class Opaque:
    def __init__(self):
        self.weights = [jnp.ones(2)]


class OpaqueModel(Opaque):
    def __call__(self, x):
        return self.weights[0] * x


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ({"model": Opaque()}, r"state\['model'\] is a Opaque, which JAX cannot look into"),
        ({"model": OpaqueModel()}, "is a OpaqueModel"),
        ({"names": np.array(["a"])}, "is a ndarray"),
        ({"phase": "warm"}, r"step changes state\['phase'\] from 'warm' to 'hot'"),
    ],
)
def test_what_a_loop_cannot_carry_is_named(state, message):
    with pytest.raises(LoopError, match=message):
        last(Loop(lambda state, x, key: (state | {"phase": "hot"}, {})), state)


class Model(nnx.Module):
    def __init__(self, rngs):
        self.linear = nnx.Linear(2, 2, use_bias=False, rngs=rngs)
        self.norm = nnx.BatchNorm(2, momentum=0.5, rngs=rngs)
        self.dropout = nnx.Dropout(0.25, rngs=rngs)

    def __call__(self, x):
        return self.dropout(self.norm(self.linear(x)))


def nnx_state():
    model = Model(nnx.Rngs(0))
    return model, nnx.Optimizer(model, SGD, wrt=nnx.Param), nnx.Rngs(1)


def nnx_step(state, x, key=None):
    model, optimizer, rngs = state
    noisy = x + 0.1 * jax.random.normal(rngs(), x.shape)
    loss, grads = nnx.value_and_grad(lambda model: jnp.square(model(noisy) - x).mean())(model)
    optimizer.update(model, grads)
    return state, {"loss": loss}


LIBRARIES = {"equinox": (equinox_state, equinox_step), "nnx": (nnx_state, nnx_step)}


def nnx_report(state, x):
    state[0].eval()  # of the report's own copy
    return {"loss": jnp.square(state[0](x) - x).mean()}


@pytest.fixture(scope="module")
def nnx_expected():
    state, step = nnx_state(), nnx.jit(lambda state, x: nnx_step(state, x)[1])
    for _ in range(4):
        step(state, POINTS)
    return state


@each_way
def test_nnx_objects_train_as_under_nnx_jit(way, nnx_expected):
    start = nnx_state()
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        model, optimizer, rngs = end = last(Loop(nnx_step, report=nnx_report, **way), start).state
    assert_close(arrays_of(end), arrays_of(nnx_expected))
    counts = optimizer.step, model.dropout.rngs.count, rngs.default.count
    assert [int(count[...]) for count in counts] == [4, 4, 4]
    assert not model.dropout.deterministic
    assert way.get("donate") or start[1].step[...] == 0


def test_a_step_that_switches_an_nnx_models_mode_is_told_in_a_few_words():
    def step(model, x, key):
        model.eval()
        return model, {}

    with pytest.raises(LoopError, match=r"state.layers\[0\].deterministic from False to True"):
        last(Loop(step), nnx.Sequential(nnx.Dropout(0.5, rngs=nnx.Rngs(0))))


def test_an_equinox_run_stops_on_its_report_and_goes_on_from_its_state():
    loop = Loop(
        lambda c, data, key: (dataclasses.replace(c, count=c.count + 1), {}),
        until=lambda c, report: c.count >= c.limit,
    )
    stopped = last(loop, Counter(), steps=99)
    assert (stopped.step, stopped.status) == (4, Status.CONVERGED)
    assert last(loop, stopped.state).state.count == 6


@pytest.mark.slow
@pytest.mark.parametrize("library", ["equinox", "nnx"])
def test_compare_runs_such_states_in_its_own_loops(library):
    state, step = LIBRARIES[library]
    donating = Settings(donate=True)
    work = Workload(step, four_points, None, None, None, state(), POINTS, KEY, 4, 2, donating)
    assert Runner("scan", work).survey().flops > 0
    assert_close(*(Runner(mode, work).state_after(2) for mode in ("jit_host", "scan")))


def train_on_devices(count):
    """Each library's weights, from a stream whose batches the devices share."""
    mesh, ends = sharding.mesh_of(jax.devices()[:count]), []
    shares = mesh and NamedSharding(mesh, PartitionSpec(sharding.BATCH))
    for state, step in LIBRARIES.values():
        stream = Stream.of([POINTS[n : n + 8] for n in range(4)], shares)
        assert len(jnp.asarray(stream.block(0, 1, 1)).addressable_shards[0].data[0]) == 8 // count
        end = last(Loop(step), sharding.replicated(state(), mesh), stream).state
        assert len(sharding.devices_of(end)) == count
        ends += map(np.asarray, arrays_of(end))
    return ends


@pytest.mark.slow
def test_two_devices_train_them_as_one_does(monkeypatch):
    monkeypatch.setenv("JAX_NUM_CPU_DEVICES", "2")
    monkeypatch.syspath_prepend(Path(__file__).parent)
    train = importlib.import_module("test_models").train_on_devices  # by a name that a child finds
    assert_close(in_new_process(train, 2), train(1))

"""Each fault that `diagnose` names, in a step that has it and in its cured twin."""

from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import struct
from flax.training.train_state import TrainState
from jax import lax

from hotloop.measure import diagnose
from hotloop.vision.conv import Conv
from hotloop.vision.models import CNN

W, X = np.ones((8, 8), np.float32), np.ones((4, 8), np.float32)
TABLE = np.ones((1024, 512), np.float32)

pytestmark = pytest.mark.usefixtures("untimed")


def descend(w, x):
    loss, grad = jax.value_and_grad(lambda w: jnp.square(x @ w).mean())(w)
    return w - 0.01 * grad, {"loss": loss}


def only_finding(kind, *args, **options):
    (finding,) = diagnose(*args, **options).findings
    assert finding.kind == kind
    assert finding.cure
    return finding.problem


def assert_healthy(*args, **options):
    result = diagnose(*args, **options)
    assert result.findings == []
    assert "Warning" not in str(result)


def training(model, images):
    params = jax.eval_shape(model.init, jax.random.key(0), images)
    params = jax.tree.map(lambda x: np.full(x.shape, 0.01, x.dtype), params)
    state = TrainState.create(apply_fn=model.apply, params=params, tx=optax.adam(1e-3))

    def step(state, images):
        loss, grads = jax.value_and_grad(lambda p: model.apply(p, images).sum())(state.params)
        return state.apply_gradients(grads=grads), loss

    return step, state.replace(step=np.int32(0)), images


@pytest.mark.parametrize(
    "step",
    [
        descend,
        jax.jit(descend),
        jax.jit(descend, donate_argnums=0),
        lambda w, x: descend(w, x)[0],
        lambda w, x: descend(w, x)[::-1],
        lambda w, x: (descend(w, x)[1]["loss"], w / 2, x),
        lambda w, x, key: descend(w, x + jax.random.normal(key, x.shape)),
        lambda w, x, scale=2: descend(w, x * scale),
    ],
)
def test_a_healthy_step_of_any_form_gets_no_warning(step):
    assert_healthy(step, W, X, later_batches=[X, X + 1])


def test_the_recipes_cnn_gets_no_warning():
    assert_healthy(*training(CNN(10), np.ones((4, 12, 12, 1), np.uint8)))


def test_a_step_of_another_form_is_refused():
    with pytest.raises(TypeError, match="Adapt it with a lambda"):
        diagnose(lambda params, opt_state, x, y: params, W, X)


def test_a_step_that_reads_a_number_cannot_be_jitted():
    def step(w, x):
        w, metrics = descend(w, x)
        return w, float(metrics["loss"])

    result = diagnose(step, W, X)
    assert [finding.kind for finding in result.findings] == ["not_jittable"]
    assert 'float(metrics["loss"])' in result.findings[0].cure
    assert result.speed is None


@pytest.mark.parametrize(
    ("later", "change"),
    [
        ({"x": X[:3]}, "batch['x'] goes from float32[4, 8] to float32[3, 8]"),
        ({"x": X.astype(np.uint8)}, "batch['x'] goes from float32[4, 8] to uint8[4, 8]"),
        ({"x": X, "mask": X}, "batch['mask'] appears"),
    ],
)
def test_recompilation_names_the_batch_that_changed(later, change):
    step, batch = lambda w, batch: descend(w, batch["x"]), {"x": X}
    problem = only_finding("recompilation", step, W, batch, later_batches=[batch, later])
    assert problem.startswith("Batch 3") and change in problem


@struct.dataclass
class Counted:
    w: jax.Array
    count: int = struct.field(pytree_node=False)


def test_recompilation_names_the_state_that_changed():
    def step(state, x):
        return {"w": state["w"] / 2, "mean": descend(state["w"], x)[1]["loss"]}, {}

    weak = only_finding("recompilation", step, {"w": W, "mean": 0.0}, X)
    assert "state['mean'] goes from weakly typed float32[] to float32[]" in weak
    assert "state['mean'] appears" in only_finding("recompilation", step, {"w": W, "mean": None}, X)
    assert_healthy(step, {"w": W, "mean": np.float32(0)}, X)

    counting = lambda state, x: state.replace(count=state.count + 1)  # noqa: E731
    assert "state.count goes from 0 to 1" in only_finding(
        "recompilation", counting, Counted(W, 0), X
    )


def test_a_jit_made_in_every_call_recompiles():
    def step(w, x):
        return jax.jit(lambda w: descend(w, x))(w)

    assert "jax.jit(lambda w" in only_finding("recompilation", step, W, X)
    jitted = jax.jit(descend)
    assert_healthy(lambda w, x: jitted(w, x), W, X)


@pytest.mark.parametrize("wrap", [lambda step: step, jax.jit])
def test_captured_constants(wrap):
    def step(w, batch):
        return descend(w, jnp.asarray(TABLE)[batch, :8])

    assert "2.0 MiB" in only_finding("constants", wrap(step), W, np.arange(4))
    assert_healthy(wrap(lambda w, b: descend(w, b[0][b[1], :8])), W, (TABLE, np.arange(4)))


@pytest.mark.parametrize(
    "call",
    [
        lambda x, calls: jax.debug.print("{} {}", x, x),
        lambda x, calls: jax.debug.callback(calls.append, x),
        lambda x, calls: jax.experimental.io_callback(calls.append, None, x),
        lambda x, calls: jax.pure_callback(np.sin, jax.ShapeDtypeStruct(x.shape, x.dtype), x),
        lambda x, calls: lax.cond(x[0, 0] > 0, lambda: jax.debug.print("late"), lambda: None),
    ],
)
def test_callbacks_are_found_and_not_run(call):
    calls = []

    def step(w, x):
        call(x, calls)
        return descend(w, x)

    assert "lambda x, calls" in only_finding("callback", step, W, X)
    assert diagnose(step, W, X).speed is None
    assert calls == []


def test_an_unrolled_loop():
    def unrolled(w, x, turns):
        for _ in range(turns):
            x = jnp.tanh(x @ w)
        return w, x

    def scanned(w, x):
        return w, lax.fori_loop(0, 100, lambda _, x: jnp.tanh(x @ w), x)

    problem = only_finding("unrolled_loop", partial(unrolled, turns=100), W, X)
    assert "100 times" in problem and "x = jnp.tanh(x @ w)" in problem
    assert_healthy(scanned, W, X)
    assert_healthy(partial(unrolled, turns=8), W, X)


def test_many_small_leaves():
    def step(state, x):
        return jax.tree.map(lambda leaf: leaf + x[0], state), {}

    rows = np.ones((300, 8), np.float32)
    assert "300 arrays of 32 bytes" in only_finding("many_leaves", step, list(rows), X)
    assert_healthy(step, rows, X)


def test_float64_by_accident():
    def keep_dtype(w, x):
        return (w + (x @ w).mean()).astype(w.dtype)

    with jax.enable_x64(True):
        assert "batch is float64" in only_finding("float64", keep_dtype, W, X.astype(float))
        noisy = lambda w, x: keep_dtype(w, x * np.linspace(0, 1, 8))  # noqa: E731
        assert "np.linspace" in only_finding("float64", noisy, W, X)
        assert_healthy(descend, W, X)
        assert_healthy(descend, W.astype(float), X.astype(float))  # on purpose

    assert "converts" in only_finding("float64", descend, W, np.ones((2**14, 8)))
    assert_healthy(descend, W, np.ones((2**14, 8), np.float32))


def test_buffers_that_cannot_be_donated():
    assert "batch (float32[4, 8])" in only_finding(
        "donation", jax.jit(descend, donate_argnums=(0, 1)), W, X
    )

    def track(state, x):
        return {"w": descend(state["w"], x)[0], "average": (state["w"] + state["average"]) / 2}

    w = jnp.asarray(W)
    shared = only_finding("donation", track, {"w": w, "average": w}, X)
    assert "state['average'] and state['w'] are one array" in shared
    assert_healthy(track, {"w": w, "average": w.copy()}, X)


def test_a_large_state_that_is_not_donated():
    state, step = np.zeros(2**24, np.float32), lambda state, x: state + x.sum()
    assert "64.0 MiB" in only_finding("donation", jax.jit(step), state, X)
    assert_healthy(jax.jit(step, donate_argnums=0), state, X)

    jitted, small = jax.jit(step), jax.jit(lambda w, frozen: w + frozen[0])
    assert "64.0 MiB" in only_finding("donation", lambda state, x: jitted(state, x), state, X)
    assert_healthy(lambda both, x: (both[0], small(both[1], both[0])), (state, W), X)
    assert_healthy(lambda state, x: jnp.where(True, state, state), state, X)  # JAX's own jit


def test_a_convolution_on_the_cpus_slow_path(monkeypatch):
    images = np.ones((2, 8, 8, 3), np.float32)
    step, state, _ = training(nn.Conv(4, (3, 3)), images)
    assert "model.apply" in only_finding("slow_convolution", step, state, images)
    assert_healthy(lambda state, x: (state, state.apply_fn(state.params, x)), state, images)
    assert_healthy(*training(Conv(4, (3, 3)), images))
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    assert_healthy(step, state, images)

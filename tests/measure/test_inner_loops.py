import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from hotloop.measure import diagnose

pytestmark = pytest.mark.usefixtures("untimed")

W = np.eye(4, dtype=np.float32)


def recur(w, turns, **options):
    return lax.scan(lambda h, _: (jnp.tanh(h @ w), None), w, length=turns, **options)[0]


def turns_of(step):
    return [loop.turns for loop in diagnose(lambda w, x: step(w), W, 1.0).loops]


@pytest.mark.parametrize(
    ("step", "turns"),
    [
        (lambda w: recur(w, 500), [500]),
        (jax.grad(lambda w: recur(w, 500).sum()), [1000]),
        (lambda w: recur(w, 500, unroll=10), [50]),
        (lambda w: recur(w, 20, unroll=True), []),
        (lambda w: recur(w, 1), []),
        (lambda w: recur(w, 0), []),
        (lambda w: lax.fori_loop(0, 3, lambda _, w: recur(w, 7), w), [21, 3]),
        (lambda w: jax.vmap(jax.jit(lambda row: recur(w * row, 30)[0]))(w), [30]),
        (lambda w: (recur(w, 500), w + 1)[1], []),  # nothing needs its result
        (lambda w: lax.while_loop(lambda w: w.sum() > 1, lambda w: w / 2, w), [None]),
        (lambda w: recur(w, 20, unroll=jax.default_backend() == "gpu" or 1), []),
    ],
)
def test_turns_are_counted_as_a_gpu_would_take_them(step, turns):
    assert turns_of(step) == turns


def test_many_small_turns_are_a_fault_only_on_a_gpu(monkeypatch):
    def step(w, x):
        return recur(w, 500)

    on_cpu = diagnose(step, W, 1.0)
    assert on_cpu.findings == [] and [f.kind for f in on_cpu.on_gpu] == ["inner_loop"]
    text = " ".join(str(on_cpu).split())
    assert "counts, not times" in text and "at least 500 launches a step" in text
    assert "lax.scan(lambda h" in text and "unroll=" in text
    assert "No fault" not in text and "Warning" not in text

    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    assert diagnose(step, W, 1.0).findings == on_cpu.on_gpu


@pytest.mark.parametrize(
    ("step", "w", "words"),
    [
        (lambda w: recur(w, 24), np.eye(512, dtype=np.float32), "has 24 turns"),
        (lambda w: recur(w, 3), W, "has 3 turns"),
        (lambda w: lax.cond(w[0, 0] > 9, lambda: recur(w, 99), lambda: w), W, "takes its branch"),
        (lambda w: w * jnp.gcd(w.astype(int), 6), W, "function of JAX"),
        (lambda w: lax.while_loop(lambda w: w.sum() > 1, jnp.sin, w), W, "waits for the device"),
    ],
)
def test_other_loops_are_counted_and_not_blamed(step, w, words):
    result = diagnose(lambda w, x: step(w), w, 1.0)
    assert words in str(result.loops[0])
    assert str(result).endswith("No fault found.")

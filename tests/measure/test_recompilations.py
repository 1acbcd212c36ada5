"""`watch` says why a function compiles again, and keeps set-up apart from the loop."""

import dataclasses
import linecache
import subprocess
import sys
import time
from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx, struct

from hotloop.measure import watch

X = np.ones((4, 2), np.float32)


@dataclasses.dataclass(frozen=True)
class Config:
    depth: int
    rate: float


@struct.dataclass
class State:
    w: jax.Array
    epoch: int = struct.field(pytree_node=False)


def changes_in(call, values):
    with watch(quiet=True) as activity:
        for value in values:
            call(value)
    return [list(map(str, each.changes)) for each in activity.recompilations]


def test_a_static_argument_is_named_and_a_traced_number_is_not():
    scaled = jax.jit(lambda x, shift, eps: x * eps + shift, static_argnames="eps")
    changes = changes_in(lambda n: scaled(X, n + 7.5, eps=n / 2), [1, 1, 4])
    assert changes == [["eps goes from 0.5 to 2.0"]]


@pytest.mark.parametrize(
    ("values", "change"),
    [
        ([{"x": X}, {"x": X[:3]}], "tree['x'] goes from float32[4, 2] to float32[3, 2]"),
        ([0.0, np.float32(0)], "tree goes from weakly typed float32[] to float32[]"),
        ([[None], [X]], "tree[0] goes from None to float32[4, 2]"),
        ([[X], [X, X]], "tree goes from a list of 1 to a list of 2"),
        ([{"x": X}, {"x": X, "y": X}], "tree['y'] goes from absent to float32[4, 2]"),
        ([State(X, 0), State(X, 1)], "tree.epoch goes from 0 to 1"),
    ],
)
def test_the_place_is_named_with_its_two_values(values, change):
    assert changes_in(jax.jit(lambda tree: tree), values) == [[change]]


def test_a_field_of_a_static_config_and_a_number_under_filter_jit():
    step = jax.jit(lambda cfg, x: x * cfg.rate, static_argnums=0)
    assert changes_in(lambda r: step(Config(2, r), X), [0.1, 0.2]) == [
        ["cfg.rate goes from 0.1 to 0.2"]
    ]
    filtered = eqx.filter_jit(lambda x, count: x * count)
    assert changes_in(partial(filtered, X), [3, 4]) == [["count goes from 3 to 4"]]


def test_a_fresh_optimizer_comes_first_with_the_callers_line():
    model = nnx.Linear(2, 1, rngs=nnx.Rngs(0))

    @nnx.jit
    def fit(model, optimizer):
        optimizer.update(model, nnx.grad(lambda model: model(X).sum())(model))

    with watch(quiet=True) as activity:
        for _ in range(3):
            fit(model, nnx.Optimizer(model, optax.sgd(0.1), wrt=nnx.Param))
    first, second, third, *rest = str(activity).splitlines()
    assert "compiling again" in first and "jit(fit) 3 times" in second
    assert "test_recompilations.py:" in third and "fit(model, nnx.Optimizer" in third
    assert rest[0].split()[0] == "optimizer.tx.init"


def test_a_function_that_is_made_anew_is_told_from_two_of_one_name():
    assert changes_in(lambda n: jax.jit(lambda x: x + n)(X), [1, 2, 3]) == [[], []]
    double, triple = jax.jit(lambda x: x * 2), eqx.filter_jit(lambda x: x * 3)
    square = eqx.filter_jit(lambda x: x * x)
    assert changes_in(lambda _: (double(X), triple(X), square(X[0])), [1, 2]) == []


def test_the_loop_is_traced_after_a_set_up_that_outlasts_a_trace():
    step = jax.jit(lambda x: x + 1)
    with watch(quiet=True, trace_s=0.3) as activity:
        for _ in range(15):
            time.sleep(0.1)  # reading files
        x = step(jnp.ones(3))
        for _ in range(200):
            time.sleep(0.005)  # loading a batch
            x = step(x)
    assert "range(200)" in linecache.getline(*activity.loop)
    assert "loading a batch" in str(activity.causes[0])
    assert activity.setup.seconds >= 1.5 and "reading files" in str(activity)


SCRIPT = """
import os, sys
os.environ["JAX_NUM_CPU_DEVICES"] = "3"
import jax, numpy as np
from beside import step
for size in range(1, 4):
    step(np.ones(size, np.float32))
print(__name__, jax.device_count(), sys.argv[1:])
sys.exit(7)
"""


def command(*arguments):
    words = [sys.executable, "-c", "from hotloop.cli import main; main()", "watch", *arguments]
    return subprocess.run(words, capture_output=True, text=True)


def test_the_command_runs_a_script_as_python_would(tmp_path):
    (tmp_path / "beside.py").write_text("import jax\nstep = jax.jit(lambda x: x + 1)")
    (script := tmp_path / "train.py").write_text(SCRIPT)
    done = command(script, "--help", "lr=1")
    assert (done.returncode, done.stdout) == (7, "__main__ 3 ['--help', 'lr=1']\n")
    assert "x goes from float32[1] to float32[2]" in done.stderr and "train.py:7" in done.stderr


def test_the_command_says_what_it_cannot_watch(tmp_path):
    script = tmp_path / "plain.py"
    assert "there is no file" in command(script).stderr
    script.write_text("pass")
    done = command(script)
    assert done.returncode and "never imported JAX" in done.stderr

import time

import jax
import jax.numpy as jnp
import pytest

from hotloop.measure import watch


def test_it_reports_a_loop_that_sleeps_and_recompiles(capsys):
    @jax.jit
    def train_step(x):
        return x + 1

    with watch() as activity:
        for size in (1, 2, 3, 3, 3):
            train_step(jnp.ones(size)).block_until_ready()
            time.sleep(0.1)
    assert activity.compilations["jit(train_step)"] == 3
    assert activity.traced_s * (1 - activity.busy) >= 0.5
    assert activity.compile_s > 0
    assert activity.wall_s - activity.compile_s >= 0.5
    printed = capsys.readouterr().err
    assert "jit(train_step) 3 times" in printed and "waits for the host" in printed


def test_it_waits_for_queued_work_and_leaves_out_compilation(capsys):
    @jax.jit
    def step(x):
        time.sleep(1)  # while tracing
        return jax.lax.fori_loop(0, 20, lambda _, y: jnp.tanh(y @ x), x)

    x = jnp.full((800, 800), 0.01).block_until_ready()
    with watch(quiet=True) as activity:
        y = step(step(x))
    assert y.is_ready()
    assert activity.compile_s >= 1
    assert activity.traced_s <= activity.wall_s - 0.9
    assert activity.busy > 0.5
    assert activity.compilations == {"jit(step)": 1}
    assert capsys.readouterr().err == ""


def test_tracing_ends_early_but_counting_does_not():
    with watch(trace_s=0.1, quiet=True) as activity:
        jnp.ones(3).block_until_ready()
        time.sleep(1.5)
        jax.jit(lambda x: x * 3)(1.0)
    assert 0.1 <= activity.traced_s < 1.5
    assert activity.compilations["jit(<lambda>)"] == 1


def test_it_decorates_and_reports_after_an_error(capsys):
    @watch()
    def train():
        raise KeyboardInterrupt

    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            train()
        assert "No busy fraction: the trace shows no operation" in capsys.readouterr().err

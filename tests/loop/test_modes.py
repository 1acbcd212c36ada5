"""Every mode, chunk size and start does the same training."""

import functools
import math
import shutil
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hotloop.loop import Loop, LoopError, Status
from hotloop.loop.drivers import ScanDriver
from support import (
    KEY,
    MODES,
    POINTS,
    ROOT,
    assert_close,
    chunked_modes,
    every_mode,
    four_points,
    noisy_descent,
)

X0 = np.zeros(2, np.float32)


def total(x, points):
    return {"total": x.sum()}


@functools.cache
def descent(mode, unroll=1):
    return Loop(noisy_descent, four_points, report=total, unroll=unroll, **MODES[mode])


@functools.cache
def by_hand():
    """The states before each of 50 steps and after the last, and the losses, with no engine."""
    sample_key, step_key = jax.random.split(KEY)
    states, losses, sample = [X0], [], jax.jit(four_points)
    for number in range(50):
        batch = sample(POINTS, sample_key, number)
        x, metrics = noisy_descent(states[-1], batch, jax.random.fold_in(step_key, number))
        states.append(x)
        losses.append(metrics["loss"])
    return np.array(states), np.array(losses)


@pytest.mark.parametrize("mode", MODES)
@given(ends=st.lists(st.integers(0, 50), min_size=2, max_size=2), every=st.integers(1, 60))
def test_any_steps_chunk_size_and_start_give_the_same_result(mode, ends, every):
    (start, steps), (states, losses) = sorted(ends), by_hand()
    chunks = list(
        descent(mode).run(states[start], POINTS, KEY, steps=steps, every=every, start=start)
    )

    expected_ends = [n for n in range(start + 1, steps + 1) if n % every == 0 or n == steps]
    assert [chunk.step for chunk in chunks] == expected_ends
    for first, chunk in zip([start, *expected_ends], chunks, strict=False):
        last = chunk.step == steps
        assert chunk.status is (Status.STEPS if last else Status.RUNNING)
        assert_close(chunk.metrics["loss"], losses[first : chunk.step].mean())
        assert_close(chunk.report["total"], states[chunk.step].sum())
        if mode != "whole":
            assert_close(chunk.per_step["loss"], losses[first : chunk.step])
        if mode != "whole" or last:
            assert_close(chunk.state, states[chunk.step])


@pytest.mark.parametrize("mode", ["scan", "whole"])
def test_unrolling_keeps_the_result(mode):
    *_, last = descent(mode, unroll=4).run(X0, POINTS, KEY, steps=23, every=10)
    assert_close(last.state, by_hand()[0][23])


def test_unrolling_repeats_the_step_in_the_program():
    def sines(unroll):
        loop = Loop(lambda x, batch, key: (jnp.sin(x), {}), unroll=unroll)
        solve = jax.jit(lambda x: loop.solve(x, None, KEY, steps=8, every=8).state)
        return solve.lower(1.0).compile().as_text().count(" sine(")

    assert sines(4) == 4 * sines(1) > 0


@pytest.mark.optimized
@chunked_modes
def test_resuming_in_the_same_mode_is_exact(mode):
    straight = list(descent(mode).run(X0, POINTS, KEY, steps=40, every=10))
    *_, stopped = descent(mode).run(X0, POINTS, KEY, steps=13, every=10)
    *_, resumed = descent(mode).run(stopped.state, POINTS, KEY, steps=40, every=10, start=13)
    np.testing.assert_array_equal(resumed.state, straight[-1].state)


@every_mode
def test_without_a_sampler_the_batch_is_the_data(mode):
    loop = Loop(lambda x, data, key: (x + data["by"].sum(), None), **mode)
    *_, last = loop.run(0.0, {"by": np.ones(3)}, jax.random.PRNGKey(0), steps=4, every=3)
    assert last.state == 12


@every_mode
def test_state_may_hold_keys_and_metrics_any_dtype(mode):
    def step(state, batch, key):
        odd = state["n"] % 2 == 1
        metrics = {"odd": odd, "n": state["n"], "half": jnp.ones(2, jnp.bfloat16), "one": 1.0}
        return {"n": state["n"] + 1, "key": jax.random.split(state["key"])[0]}, metrics

    (chunk,) = Loop(step, **mode).run({"n": 0, "key": KEY}, None, KEY, steps=300, every=300)
    assert_close(chunk.metrics, {"odd": 0.5, "n": 149.5, "half": np.ones(2), "one": 1})


@every_mode
def test_float64_survives(mode):
    with jax.enable_x64(True):
        loop = Loop(lambda x, batch, key: (x + 1e-12, {"x": x}), four_points, **mode)
        *_, last = loop.run(1.0, POINTS, KEY, steps=5, every=2)
        assert float(last.state) - 1 == pytest.approx(5e-12, rel=1e-3, abs=0)
        assert last.metrics["x"].dtype == np.float64


@chunked_modes
def test_the_next_chunk_is_dispatched_before_the_caller_gets_this_one(mode):
    begun = []

    def step(n, batch, key):
        jax.debug.callback(begun.append, n)
        return n + 1, {}

    chunks = Loop(step, mode=mode).run(0, None, KEY, steps=100, every=20)
    assert next(chunks).step == 20
    jax.effects_barrier()
    assert 20 <= max(begun) < 40


@pytest.mark.parametrize(("threshold_s", "steps_begun"), [(0, 30), (math.inf, 40)])
def test_only_quick_chunks_are_queued_early_and_a_spare_one_is_dropped(
    monkeypatch, threshold_s, steps_begun
):
    monkeypatch.setattr(ScanDriver, "queue_ahead_below_s", threshold_s)
    monkeypatch.setattr("hotloop.loop.host._is_ahead", lambda *_: True)
    begun = []

    def step(n, batch, key):
        jax.debug.callback(begun.append, n)
        return n + 1, {}

    *_, last = Loop(step, until=lambda n, report: n >= 30).run(0, None, KEY, steps=99, every=10)
    jax.effects_barrier()
    assert (last.step, last.state, len(begun)) == (30, 30, steps_begun)


@pytest.mark.parametrize(
    ("settings", "lengths", "message"),
    [
        ({"mode": "fast"}, {}, "mode must be manual, jit, scan or graph"),
        ({"mode": "jit", "whole": True}, {}, "whole needs the scan mode"),
        ({"mode": "manual", "unroll": 2}, {}, "unroll needs the scan mode"),
        ({}, {"every": 0}, "every must be from 1"),
        ({}, {"steps": 1e3}, "steps must be a Python integer"),
        ({}, {"steps": 2**31}, "steps must be from 0 to 2,147,483,647"),
        ({}, {"start": 11}, "start must be from 0 to 10"),
    ],
)
def test_bad_settings_are_named(settings, lengths, message):
    with pytest.raises(LoopError, match=message):
        next(
            Loop(noisy_descent, **settings).run(
                X0, POINTS, KEY, **{"steps": 10, "every": 5} | lengths
            )
        )


def test_a_copy_of_the_folder_runs_with_only_jax_and_numpy(tmp_path):
    shutil.copytree(ROOT / "common/hotloop/loop", tmp_path / "engine")
    program = """
import sys, jax, numpy
before = {name.split(".")[0] for name in sys.modules}
from engine import Loop
print({name.split(".")[0] for name in sys.modules} - before - sys.stdlib_module_names)
print(Loop(lambda x, b, k: (x + 1, {})).solve(0, None, jax.random.key(0), steps=3, every=2).state)
"""
    output = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
    assert output.split() == ["{'engine'}", "3"]

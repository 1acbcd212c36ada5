"""The engine's branches for a GPU, run on the CPU, and its timing where launches block."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hotloop.loop import Loop, LoopError, Status
from hotloop.loop.drivers import ScanDriver
from hotloop.loop.lean import draw_ahead
from hotloop.measure.gpu.compiler import gpu_branches
from support import KEY, POINTS, assert_close, four_points, noisy_descent, slow

X0 = np.zeros(2, np.float32)


def many_metrics(x, batch, key):
    x, metrics = noisy_descent(x, batch, key)
    return x, metrics | {"x": x, "above": (x > 1).sum(), "first": x[0], "far": x[0] > 2, "one": 1}


def sometimes_doubled(points, key, number):
    batch = four_points(points, key, number)
    return jax.lax.cond(number % 2, lambda: 2 * batch, lambda: batch)


@pytest.mark.parametrize(
    "options",
    [
        {"mode": "graph"},
        slow({"mode": "graph", "whole": True}),
        slow({"mode": "scan", "unroll": 3}),
    ],
    ids=str,
)
@pytest.mark.parametrize("sample", [four_points, slow(sometimes_doubled), slow(None)])
@settings(max_examples=3)
@given(start=st.integers(0, 9), more=st.integers(1, 20), every=st.integers(1, 12))
def test_a_gpus_scan_trains_as_a_jitted_step_does(options, sample, start, more, every):
    def chunks(**options):
        loop = Loop(many_metrics, sample, **options)
        return list(loop.run(X0, POINTS, KEY, steps=start + more, every=every, start=start))

    with gpu_branches():
        lean = chunks(**options)
    plain = chunks(mode="jit")
    assert_close(lean[-1].state, plain[-1].state)
    assert_close([chunk.metrics for chunk in lean], [chunk.metrics for chunk in plain])
    if not options.get("whole"):
        assert_close([chunk.per_step for chunk in lean], [chunk.per_step for chunk in plain])
        assert jax.tree.map(np.result_type, lean[0].per_step) == jax.tree.map(
            np.result_type, plain[0].per_step
        )


def test_batches_are_drawn_ahead_only_where_that_is_small_and_changes_nothing():
    def ahead(sample, room=2**20):
        return draw_ahead(sample, jnp.arange(10), room)

    def shuffled(number):
        return jax.random.permutation(jax.random.fold_in(KEY, number), 100_000)[:4]

    def of_rbg(number):
        return jax.random.normal(jax.random.fold_in(jax.random.key(0, impl="rbg"), number))

    expected = [four_points(POINTS, KEY, number) for number in range(10)]
    np.testing.assert_array_equal(ahead(lambda n: four_points(POINTS, KEY, n)), expected)
    assert ahead(lambda n: four_points(POINTS, KEY, n), room=100) is None
    assert ahead(shuffled) is None
    assert ahead(of_rbg) is None
    assert ahead(lambda n: (jax.debug.print("{}", n), n)[1]) is None


def test_on_a_cpu_a_graph_is_exactly_a_scan():
    scan, graph = (
        list(Loop(noisy_descent, four_points, mode=mode).run(X0, POINTS, KEY, steps=9, every=4))
        for mode in ("scan", "graph")
    )
    np.testing.assert_array_equal(graph[-1].state, scan[-1].state)


@pytest.mark.parametrize("xla", ["no_ynn_conv", "unrolled_graph", "concurrent"])
def test_this_xla_knows_each_set_of_options(xla):
    loop = Loop(lambda n, batch, key: (n + 1, {}), xla=xla)
    assert next(loop.run(0, None, KEY, steps=3, every=3)).state == 3
    with pytest.raises(LoopError, match="xla must be one of"):
        Loop(noisy_descent, xla=xla.upper())


def test_where_a_launch_blocks_each_chunk_is_timed_alone_and_none_is_wasted(monkeypatch):
    now, launch = [0.0], ScanDriver.launch

    def blocking(*arguments):
        pending = launch(*arguments)
        jax.block_until_ready(pending())
        now[0] += 0.01
        return pending

    monkeypatch.setattr(ScanDriver, "launch", blocking)
    for module in ("clock", "host"):
        monkeypatch.setattr(f"hotloop.loop.{module}.perf_counter", lambda: now[0])
    loop = Loop(lambda n, batch, key: (n + 1, {}), until=lambda n, report: n >= 60)
    chunks = list(loop.run(0, None, KEY, steps=1000, every=10))
    assert chunks[-1].status is Status.CONVERGED
    assert_close(np.diff([0, *(chunk.timing.run_s for chunk in chunks)]), np.full(6, 0.01))
    assert now[0] == pytest.approx(0.06)

import jax
import numpy as np

from hotloop.loop import clock


class SlowArray:
    """Ready two seconds after it is waited for, and impossible to copy."""

    def __init__(self, now):
        self.now = now

    def block_until_ready(self):
        self.now[0] += 2

    def __array__(self, *args, **kwargs):
        raise AssertionError("copied to the host")


def test_the_clock_waits_for_every_leaf_and_keeps_compilation_apart(monkeypatch):
    now = [100.0]
    monkeypatch.setattr(clock, "perf_counter", lambda: now[0])
    watch = clock.Clock()
    with watch.compiling():
        jax.jit(lambda x: x + 1)(np.ones(1))
        now[0] += 5

    timing = watch.read({"a": SlowArray(now), "b": [SlowArray(now)]}, steps=12)
    assert (timing.compile_s, timing.compilations) == (5, 1)
    assert (timing.run_s, timing.steps_per_s) == (4, 3)


def test_an_unexpected_compilation_is_counted():
    watch = clock.Clock()
    with watch.running():
        jax.jit(lambda x: x + 2)(np.ones(1))
    jax.jit(lambda x: x + 3)(np.ones(1))  # the caller's own
    assert watch.read((), steps=1).compilations == 1

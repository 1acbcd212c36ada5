import jax
import jax.numpy as jnp
import numpy as np
import pytest

from hotloop.measure import Times, diagnose, diagnosis
from hotloop.measure.diagnosis import Speed


@pytest.mark.parametrize(
    ("speed", "bound", "words"),
    [
        (Speed(40e-6, 10e-6), "dispatch", "expect about 4.0 times"),
        (Speed(41e-3, 40e-3), "compute", "little or nothing"),
        (Speed(41e-3, 40e-3, remaps_memory=True), "compute", "little or nothing"),
        (Speed(68e-3, 40e-3, remaps_memory=True), "allocation", "MALLOC_"),
    ],
)
def test_the_verdict_follows_the_times(speed, bound, words):
    assert speed.bound == bound
    assert words in str(speed)


def test_both_rivals_take_the_same_steps_on_copies(monkeypatch):
    """With a clock that counts steps, so that no verdict here depends on the machine."""
    cost = {"jit": 0.01, "scan": 0.002}

    def steps_so_far(result):
        return int(jax.tree.leaves(result)[0][0])

    def race(rivals, rounds):
        times = {}
        for name, rival in rivals.items():
            first, second = steps_so_far(rival()), steps_so_far(rival())
            steps = second - first if name == "jit" else second  # the Python loop carries on
            times[name] = Times(9.0, [steps * cost[name]] * rounds)
        return times

    monkeypatch.setattr(diagnosis, "race", race)
    step = jax.jit(lambda state, x: (x.sum(), state + 1), donate_argnums=0)
    state = jnp.zeros(3)
    result = diagnose(step, state, np.ones(2, np.float32))
    assert result.speed[:2] == pytest.approx((0.01, 0.002))
    assert str(result).startswith("Dispatch-bound") and str(result).endswith("No fault found.")
    assert state.tolist() == [0, 0, 0]


def test_a_state_that_cannot_be_carried_is_not_timed():
    result = diagnose(lambda state, x: state.astype(jnp.int32), jnp.zeros(3), 1.0)
    assert result.speed is None
    assert str(result).startswith("Not timed")

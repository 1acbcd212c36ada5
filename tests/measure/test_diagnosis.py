import subprocess
import sys

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from hotloop.loop import memory
from hotloop.measure import diagnose
from hotloop.measure.diagnosis import speed
from hotloop.measure.diagnosis.diagnose import Speed


@pytest.mark.parametrize(
    ("times", "bound", "words"),
    [
        (Speed(40e-6, 10e-6), "dispatch", "expect about 4.0 times"),
        (Speed(41e-3, 40e-3), "compute", "little or nothing"),
        (Speed(41e-3, 40e-3, remaps_memory=True), "compute", "little or nothing"),
        (Speed(68e-3, 40e-3, remaps_memory=True), "allocation", "MALLOC_"),
        (Speed(2e-3, 2e-3, written_s=6e-3), "dispatch", "3.0 times the speed. A step takes 6.0 ms"),
        (Speed(2e-3, 2e-3, written_s=2.1e-3), "compute", "little or nothing"),
    ],
)
def test_the_verdict_follows_the_times(times, bound, words):
    assert times.bound == bound
    assert words in str(times)


@pytest.fixture
def rounds(monkeypatch):
    """Each timed round's arrays, before and after. A step takes 10 ms, on any machine."""
    seen = []

    def seconds(rival, state):
        before = [(x.unsafe_buffer_pointer(), x.max().item()) for x in jax.tree.leaves(state)]
        new = jax.tree.leaves(rival(state)[0])
        seen.append((before, [(x.unsafe_buffer_pointer(), x.max().item()) for x in new]))
        return 0.01 * new[-1].max().item()

    monkeypatch.setattr(speed, "_seconds", seconds)
    return seen


@pytest.mark.parametrize("array", [jnp.zeros, np.zeros])
def test_the_rivals_take_the_same_steps_in_place_on_a_copy(rounds, array):
    def step(state, x):
        rows, i = state
        return x.sum(), (rows.at[i].set(x), i + 1)

    state = array((2**12, 64), np.float32), array((), np.int32)
    result = diagnose(jax.jit(step, donate_argnums=0), state, np.ones(64, np.float32))
    assert result.speed[:2] == pytest.approx((0.01, 0.01))
    assert str(result).startswith("Compute-bound") and str(result).endswith("No fault found.")
    assert len(rounds) >= 4
    for ((place, first), (_, start)), ((new_place, last), (_, end)) in rounds[-4:]:
        assert new_place == place
        assert (first, start, last, end) == (0, 0, 1, 5)
    assert not state[0].any() and state[1] == 0


def test_objects_are_also_timed_as_written(rounds):
    class Count(nnx.Module):
        def __init__(self):
            self.n = nnx.Variable(jnp.int32(0))

    def count(model, x):
        model.n[...] += 1

    model, x = Count(), jnp.ones(3)
    assert diagnose(nnx.jit(count), model, x).speed.written_s == pytest.approx(0.01)
    assert diagnose(nnx.jit(count, donate_argnums=0), model, x).speed.written_s
    assert diagnose(nnx.jit(count, donate_argnums=(0, 1)), model, x).speed.written_s is None
    assert model.n[...] == 0 and x.sum() == 3


def test_a_state_with_no_room_for_a_copy_is_not_timed(monkeypatch):
    monkeypatch.setattr(memory, "free_on_device", lambda: 2**20)
    result = diagnose(lambda state, x: state + x, np.zeros(2**25, np.float32), 1.0)
    assert str(result).startswith("Not timed: a copy of the state needs 128 MiB")


def test_a_step_whose_own_check_fails_is_not_timed():
    result = diagnose(lambda n, x: eqx.error_if(n + 1, n > 0, "too far"), jnp.int32(0), 1.0)
    assert result.findings == []
    assert str(result).startswith("Not timed: the step failed when repeated")
    assert "too far" in result.why_no_speed


@pytest.mark.slow
def test_a_step_that_spans_a_cpus_devices_is_timed_without_a_deadlock():
    code = """
import jax, jax.numpy as jnp
from hotloop.measure import diagnose

jax.config.update("jax_num_cpu_devices", 2)
mesh = jax.make_mesh((2,), ("d",), axis_types=(jax.sharding.AxisType.Auto,))
batch = jax.device_put(jnp.ones((4, 16)), jax.NamedSharding(mesh, jax.P("d")))
assert diagnose(lambda w, x: w + x.mean(), jnp.ones(3), batch).speed
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_mutable_array_is_left_alone():
    total = jax.new_ref(jnp.float32(0))

    def step(state, x):
        total[...] += x
        return state

    assert "jax.Ref" in diagnose(step, jnp.zeros(3), 1.0).findings[0].problem
    with pytest.raises(TypeError, match=r"state\[1\] is a jax.Ref"):
        diagnose(step, (jnp.zeros(3), total), 1.0)
    assert total[...] == 0


def test_a_state_that_cannot_be_carried_is_not_timed():
    result = diagnose(lambda state, x: state.astype(jnp.int32), jnp.zeros(3), 1.0)
    assert result.speed is None
    assert "Not timed" in str(result)

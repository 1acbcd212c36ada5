import jax
import jax.numpy as jnp
import numpy as np
import pytest

from hotloop.inputs import InputError
from hotloop.loop import Status, Timing
from hotloop.run.checkpoints import About, Checkpoints, as_arrays, restore_into

STATE = {
    "key": jax.random.key(3),
    "a/b": [np.float32(np.nan), jnp.arange(3, dtype=jnp.bfloat16), np.zeros((0, 2))],
    "flag": np.bool_(True),
}


def write(checkpoints, step, state=STATE):
    facts = {"status": Status.RUNNING, "best_step": None, "timing": Timing(1, 1, 1, 1), "data": 0}
    rows = [{"step": step, "x": float("inf")}]
    checkpoints.write(state, About(step=step, report={}, rows=rows, config={}, **facts))


def test_any_state_comes_back_exactly(tmp_path):
    write(checkpoints := Checkpoints(tmp_path), 1)
    arrays, about = checkpoints.read(1)
    restored = restore_into(STATE, arrays)
    assert restored["key"] == STATE["key"]
    assert [x.tobytes() for x in as_arrays(restored).values()] == [
        x.tobytes() for x in as_arrays(STATE).values()
    ]
    assert about.rows == [{"step": 1, "x": float("inf")}]


def test_another_dtype_is_refused_and_not_cast(tmp_path):
    write(checkpoints := Checkpoints(tmp_path), 1)
    with pytest.raises(InputError, match=r"state.flag is bool\[\], and the recipe's is int32"):
        restore_into(STATE | {"flag": np.int32(1)}, checkpoints.read(1)[0])


def test_an_older_or_the_same_step_is_saved_too(tmp_path):
    checkpoints = Checkpoints(tmp_path)
    for step, value in ((5, 0), (2, 1), (5, 2)):
        write(checkpoints, step, [np.int32(value)])
    assert [checkpoints.read(step)[0]["state.0"] for step in checkpoints.steps()] == [2, 1]

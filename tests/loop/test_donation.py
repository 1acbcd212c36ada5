import jax
import jax.numpy as jnp
import numpy as np
import pytest

from hotloop.loop import Loop, LoopError, NonFiniteError
from support import KEY, POINTS, assert_close, every_mode, four_points, noisy_descent


def fill(state, batch, key):
    buffer, n = state
    return (buffer.at[n].set(n), n + 1), {}


@every_mode
def test_donation_changes_no_result(mode):
    kept, donated = (
        [
            (chunk.metrics, None if chunk.state is None else np.array(chunk.state))
            for chunk in Loop(noisy_descent, four_points, donate=donate, **mode).run(
                jnp.zeros(2), POINTS, KEY, steps=11, every=4
            )
        ]
        for donate in (False, True)
    )
    np.testing.assert_equal(donated, kept)


@pytest.mark.parametrize("mode", ["jit", "scan", "graph"])
def test_the_state_stays_in_one_buffer(mode):
    buffer = jnp.zeros(2**16)
    address, loop = buffer.unsafe_buffer_pointer(), Loop(fill, mode=mode, donate=True)
    for chunk in loop.run((buffer, 0), None, KEY, steps=9, every=3):
        assert chunk.state[0].unsafe_buffer_pointer() == address
    assert chunk.state[0][:10].tolist() == [*range(9), 0]
    with pytest.raises(LoopError, match="was donated"):
        next(loop.run((buffer, 0), None, KEY, steps=9, every=3))


@every_mode
def test_numpys_arrays_the_data_and_shared_leaves_are_not_spoiled(mode):
    def step(state, data, key):
        return jax.tree.map(lambda x: x + data, state), {}

    raw = np.ones(2**16 + 16, np.float32)
    on_host = raw[-raw.ctypes.data % 64 // 4 :][: 2**16]  # aligned, so JAX need not copy it
    data, twice = jnp.ones(2**16), jnp.ones(2**16)
    loop = Loop(step, donate=True, **mode)
    *_, last = loop.run([on_host, data, twice, twice], data, KEY, steps=4, every=2)
    assert_close(last.state, [np.full(2**16, 5)] * 4)
    assert (on_host == 1).all() and (data == 1).all()


@every_mode
def test_a_non_finite_step_is_still_named(mode):
    loop = Loop(lambda x, batch, key: (x - 1, {"log": jnp.log(x)}), donate=True, **mode)
    with pytest.raises(NonFiniteError, match="log is not finite at step 5") as caught:
        list(loop.run(jnp.float32(5), None, KEY, steps=9, every=3))
    assert caught.value.state is None

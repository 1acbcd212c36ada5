"""Conditions, non-finite values and Ctrl-C."""

import signal

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from hotloop.loop import Loop, LoopError, NonFiniteError, Status
from support import KEY, POINTS, assert_close, chunked_modes, every_mode, four_points, noisy_descent


def count_down(x, batch, key):
    root = jnp.sqrt(x)
    return x - 1, {"x": x, "root": root}


@every_mode
@pytest.mark.parametrize("steps", [12, 100])
def test_until_stops_at_the_next_chunk_boundary(mode, steps):
    loop = Loop(
        count_down,
        report=lambda x, data: {"left": x},
        until=lambda x, report: report["left"] < 90,
        **mode,
    )
    chunks = list(loop.run(100.0, None, KEY, steps=steps, every=4))
    assert [(c.step, c.status) for c in chunks] == [
        (4, Status.RUNNING),
        (8, Status.RUNNING),
        (12, Status.CONVERGED),
    ]
    assert chunks[-1].state == 88


@every_mode
def test_review_changes_the_state_between_report_and_until(mode):
    loop = Loop(
        count_down,
        report=lambda x, data: {"left": x},
        review=lambda x, report: report["left"] / 2,
        until=lambda x, report: x < 10,
        **mode,
    )
    chunks = list(loop.run(100.0, None, KEY, steps=100, every=4))
    assert [chunk.report["left"] for chunk in chunks] == [96, 44, 18]
    assert (chunks[-1].state, chunks[-1].status) == (9, Status.CONVERGED)


@every_mode
def test_a_bad_step_is_replayed_with_the_reviews_that_it_had(mode):
    loop = Loop(count_down, review=lambda x, report: x / 2, **mode)
    with pytest.raises(NonFiniteError) as failure:
        list(loop.run(6.0, None, KEY, steps=100, every=4))
    assert (failure.value.step, failure.value.state) == (6, -1)


def test_review_must_keep_the_states_types():
    loop = Loop(count_down, review=lambda x, report: x[None])
    with pytest.raises(LoopError, match="review changes the shape of state"):
        list(loop.run(6.0, None, KEY, steps=1, every=1))


def test_each_member_of_a_vmapped_solve_has_its_own_status():
    loop = Loop(count_down, until=lambda x, report: x == 10)
    solve = jax.jit(jax.vmap(lambda x: loop.solve(x, None, KEY, steps=18, every=4)))
    solution = solve(jnp.array([18.0, 100.0, 5.0]))

    assert solution.status.tolist() == [Status.CONVERGED, Status.STEPS, Status.NON_FINITE]
    assert solution.step.tolist() == [8, 18, 8]
    assert solution.chunks.tolist() == [2, 5, 2]
    assert solution.bad_step.tolist() == [-1, -1, 6]
    assert solution.state.tolist() == [10, 82, -3]
    assert_close(solution.metrics["x"][0], np.array([16.5, 12.5, np.nan, np.nan, np.nan]))
    assert_close(solution.metrics["x"][1], np.array([98.5, 94.5, 90.5, 86.5, 83.5]))


def test_members_with_their_own_keys_and_data_match_their_solo_runs():
    loop = Loop(noisy_descent, four_points)
    keys, data = jax.random.split(KEY, 2), np.stack([POINTS, -POINTS])
    together = jax.vmap(lambda d, k: loop.solve(jnp.zeros(2), d, k, steps=20, every=5))(data, keys)
    for member in range(2):
        *_, solo = loop.run(jnp.zeros(2), data[member], keys[member], steps=20, every=5)
        assert_close(together.state[member], solo.state)


def test_solving_no_steps_returns_the_state():
    solution = Loop(count_down).solve(3.0, None, KEY, steps=5, every=2, start=5)
    assert (solution.state, solution.step, solution.status) == (3, 5, Status.STEPS)


@every_mode
@pytest.mark.parametrize("bad_step", [0, 4, 6])
def test_a_nan_names_its_first_step_and_line(mode, bad_step):
    chunks = []
    with pytest.raises(NonFiniteError) as caught:
        for chunk in Loop(count_down, **mode).run(bad_step - 1.0, None, KEY, steps=50, every=4):
            chunks.append(chunk)

    assert f"root is not finite at step {bad_step}." in str(caught.value)
    assert "test_stopping.py" in str(caught.value)
    assert "`root = jnp.sqrt(x)`" in str(caught.value)
    assert (caught.value.step, caught.value.state) == (bad_step, -1)
    assert (chunks[-1].step, chunks[-1].status) == (bad_step // 4 * 4 + 4, Status.NON_FINITE)


def test_an_infinity_is_found_too():
    loop = Loop(lambda x, batch, key: (x - 1, {"loss": 1 / x}))
    with pytest.raises(NonFiniteError, match=r"loss is not finite at step 3\..*first infinity"):
        list(loop.run(3.0, None, KEY, steps=9, every=9))


@every_mode
def test_a_last_update_that_spoils_the_state_shows_in_the_report(mode):
    loop = Loop(
        lambda x, batch, key: (jnp.sqrt(x) - 1, {"loss": x}),
        report=lambda x, data: {"valid_loss": x, "best": jnp.inf},
        **mode,
    )
    assert list(loop.run(1.0, None, KEY, steps=2, every=1))[-1].status is Status.STEPS
    with pytest.raises(NonFiniteError, match=r"^valid_loss is not finite at step 2"):
        list(loop.run(1.0, None, KEY, steps=3, every=3))


@chunked_modes
def test_ctrl_c_ends_the_run_within_a_chunk(mode):
    loop, handler = Loop(count_down, mode=mode), signal.getsignal(signal.SIGINT)
    with loop.interruptible():
        for chunk in loop.run(1000.0, None, KEY, steps=900, every=20):
            if chunk.step == 40:
                signal.raise_signal(signal.SIGINT)

    assert chunk.status is Status.INTERRUPTED
    assert 40 < chunk.step <= 60
    assert chunk.state == 1000 - chunk.step
    assert_close(chunk.metrics["x"], 1000 - np.arange(40, chunk.step).mean())
    assert signal.getsignal(signal.SIGINT) is handler
    assert list(loop.run(1000.0, None, KEY, steps=60, every=20))[-1].status is Status.STEPS


def test_a_second_ctrl_c_is_not_held_back():
    with Loop(count_down).interruptible():
        signal.raise_signal(signal.SIGINT)
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)

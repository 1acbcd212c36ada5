"""`may_be_nan`: a metric that has no value at some steps."""

import jax.numpy as jnp
import numpy as np
import pytest

from hotloop.loop import Loop, LoopError, NonFiniteError, Status
from support import KEY, every_mode

NAN = np.nan


def run(values, every=3, losses=None, **settings):
    def step(number, data, key):
        return number + 1, {"loss": data[1][number], "episode": {"return": data[0][number]}}

    data = np.float32(values), np.float32(np.ones(len(values)) if losses is None else losses)
    return list(Loop(step, **settings).run(0, data, KEY, steps=len(values), every=every))


@every_mode
def test_the_mean_leaves_out_the_steps_without_a_value(mode):
    chunks = run([1, NAN, 4, NAN, NAN, NAN, NAN, 7], may_be_nan=["episode.return"], **mode)
    np.testing.assert_equal([c.metrics["episode"]["return"] for c in chunks], [2.5, NAN, 7])
    assert chunks[-1].status is Status.STEPS


def test_each_entry_of_an_array_has_its_own_count_and_a_group_covers_its_metrics():
    (chunk,) = run([[1, NAN], [2, 8], [6, NAN]], may_be_nan="episode")
    np.testing.assert_equal(chunk.metrics["episode"]["return"], [3, 8])
    assert np.isnan(chunk.per_step["episode"]["return"]).sum() == 2


def test_a_reports_value_may_be_declared():
    (chunk,) = run([1], report=lambda number, data: {"score": jnp.nan}, may_be_nan="score")
    assert np.isnan(chunk.report["score"]) and chunk.status is Status.STEPS


@pytest.mark.parametrize("donate", [False, True])
def test_an_undeclared_nan_names_the_option(donate):
    with pytest.raises(NonFiniteError, match=r"at step 1\..*may_be_nan=\['episode.return'\]"):
        run([1, NAN], may_be_nan="episode.ret", donate=donate)


def test_a_nan_that_reached_the_state_is_not_offered_the_option():
    with pytest.raises(NonFiniteError) as failure:
        list(Loop(lambda x, *_: (x * NAN, {"loss": x})).run(1.0, None, KEY, steps=3, every=3))
    assert "may_be_nan" not in str(failure.value)


def test_other_metrics_and_infinities_still_end_the_run():
    with pytest.raises(NonFiniteError, match=r"^loss is not finite at step 1\."):
        run([NAN, NAN], losses=[1, NAN], may_be_nan="episode")
    with pytest.raises(NonFiniteError, match=r"^episode.return is not finite at step 1\."):
        run([NAN, np.inf], may_be_nan="episode")


def test_the_option_takes_names():
    with pytest.raises(LoopError, match="takes the names of metrics"):
        Loop(lambda x, batch, key: (x, {}), may_be_nan=True)

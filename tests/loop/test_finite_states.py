"""A state that is no longer finite ends a run. A step that the optimizer skipped does not."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from hotloop.loop import Loop, NonFiniteError, Status
from hotloop.run import Recorder
from support import KEY, assert_close, every_mode

pytestmark = pytest.mark.filterwarnings("error:Some donated buffers")

START = {"w": jnp.ones(2), "best": jnp.inf, "log": jnp.full(3, jnp.nan)}


def explode(state, batch, key):
    """Its weights overflow in step 4, and its metric never shows it."""
    w = state["w"] * 1e9
    return state | {"w": w}, {"accuracy": (w > 0).mean()}


@every_mode
def test_the_first_step_that_spoils_the_state_is_named(mode):
    chunks = []
    with pytest.raises(
        NonFiniteError, match=r"^state.w is not finite at step 4\..*\* 1e9"
    ) as failure:
        chunks.extend(Loop(explode, **mode).run(START, None, KEY, steps=9, every=3))
    assert [chunk.status for chunk in chunks] == [Status.RUNNING, Status.NON_FINITE]
    assert_close(failure.value.state["w"], np.full(2, 1e36, np.float32))


@pytest.mark.parametrize("mode", ["jit", "scan"])
def test_a_gpus_chunk_checks_its_own_state(mode, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    with pytest.raises(NonFiniteError, match=r"^state.w is not finite at step 4"):
        list(Loop(explode, mode=mode).run(START, None, KEY, steps=9, every=3))


def test_solve_and_a_donating_loop_see_it_too():
    assert Loop(explode).solve(START, None, KEY, steps=9, every=3).status == Status.NON_FINITE
    with pytest.raises(NonFiniteError, match=r"^The state is not finite at step 5"):
        list(
            Loop(explode, donate=True).run(
                jax.tree.map(jnp.array, START), None, KEY, steps=9, every=3
            )
        )


def test_a_review_that_spoils_it_is_seen():
    loop = Loop(lambda w, *_: (w, {}), review=lambda w, report: w / 0)
    with pytest.raises(NonFiniteError, match=r"^state is not finite at step 2"):
        list(loop.run(1.0, None, KEY, steps=9, every=3))


def test_a_declared_part_may_become_infinite():
    *_, last = Loop(explode, may_be_nan="state.w").run(START, None, KEY, steps=9, every=3)
    assert last.status is Status.STEPS and np.isinf(last.state["w"]).all()


def test_it_is_never_saved(tmp_path):
    loop = Loop(explode)
    with pytest.raises(NonFiniteError), Recorder(tmp_path, 9) as run:
        state, _ = run.restore(START)
        with run.watching(loop):
            for chunk in loop.run(state, None, KEY, steps=9, every=3):
                run.log(chunk)
        run.finish({})
    assert [path.name for path in (tmp_path / "checkpoints").glob("[0-9]*")] == ["3"]
    assert json.loads((tmp_path / "result.json").read_text())["stopped"] == "non_finite"


def descend(optimizer, scales, **settings):
    def step(state, scale, key):
        w, opt_state = state
        loss, grad = jax.value_and_grad(lambda w: scale * w)(w)
        update, opt_state = optimizer.update(grad, opt_state)
        return (w + update, opt_state), {"loss": loss}

    loop = Loop(step, lambda data, key, number: data[number], **settings)
    state = jnp.float32(8), optimizer.init(jnp.float32(8))
    return list(loop.run(state, np.float32(scales), KEY, steps=len(scales), every=3))


@every_mode
def test_a_skipped_step_is_left_out_of_the_mean(mode):
    first, last = descend(optax.apply_if_finite(optax.sgd(1), 5), [1, np.inf, 1, np.nan, 1], **mode)
    assert (first.metrics["loss"], last.metrics["loss"]) == (7.5, 6)
    assert (last.status, last.state[0]) == (Status.STEPS, 5)


def test_multi_steps_may_skip_too():
    optimizer = optax.MultiSteps(optax.sgd(1), 1, should_skip_update_fn=optax.skip_not_finite)
    (chunk,) = descend(optimizer, [1, np.inf, 1])
    assert chunk.per_step["loss"].tolist() == [8, np.inf, 7]


def test_an_optimizer_that_gives_up_ends_the_run():
    with pytest.raises(NonFiniteError, match="at step 2"):
        descend(optax.apply_if_finite(optax.sgd(1), 1), [1, np.inf, np.inf, 1])

"""What goes wrong when people compile a loop, and what the engine does about it."""

import warnings

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from hotloop.loop import Loop, LoopError
from support import KEY, MODES, POINTS, chunked_modes, every_mode, four_points, noisy_descent

BIG = np.ones((1024, 512), np.float32)


def run(loop, state, data=None, steps=6, every=3, start=0):
    return list(loop.run(state, data, KEY, steps=steps, every=every, start=start))


@every_mode
def test_closed_over_data_is_warned_of(mode):
    loop = Loop(lambda i, batch, key: (i + 1, {"x": jnp.asarray(BIG)[i, 0]}), **mode)
    with pytest.warns(UserWarning, match=r"step closes over 2\.0 MiB.*Pass them as data"):
        run(loop, 0)


def test_data_closed_over_by_an_inner_jit_is_warned_of():
    big = jnp.asarray(BIG)
    pick = jax.jit(lambda data, key, i: big[i])
    with pytest.warns(UserWarning, match="sample closes over"):
        run(Loop(lambda x, batch, key: (x + batch[0], {}), lambda *args: pick(*args)), 0.0)


@every_mode
def test_data_passed_as_data_draws_no_warning(mode):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        run(Loop(lambda x, batch, key: (x + batch[0, 0], {}), four_points, **mode), 0.0, BIG)


def test_a_sampler_that_ignores_the_step_number_is_warned_of():
    loop = Loop(noisy_descent, lambda points, key, number: jax.random.choice(key, points, (4,)))
    with pytest.warns(UserWarning, match="every batch will be the same"):
        run(loop, jnp.zeros(2), POINTS)


@pytest.mark.parametrize("mode", ["jit", "scan", "whole"])
def test_weak_types_do_not_trace_the_step_twice(mode, capsys):
    def step(state, batch, key):
        print("traced")
        return (state[0] + jnp.float32(1), 2.0), {}

    assert run(Loop(step, **MODES[mode]), (0.0, jnp.float32(0)), steps=7)[-1].state == (7, 2)
    assert capsys.readouterr().out == "traced\n"


@every_mode
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda s: s | {"w": s["w"] * jnp.float32(2)},
            r"dtype of state\['w'\] from bfloat16 to float32.*astype",
        ),
        (
            lambda s: s | {"w": s["w"][:, None]},
            r"shape of state\['w'\] from \(3,\) to \(3, 1\).*final shape",
        ),
        (lambda s: s | {"aux": s["w"]}, r"structure.*state\['aux'\] appears.*as metrics"),
        (lambda s: {"aux": None}, r"structure.*state\['w'\] disappears"),
        (lambda s: s | {"aux": ()}, r"structure.*None.*becomes"),
    ],
    ids=["dtype", "shape", "new leaf", "lost leaf", "container"],
)
def test_a_changed_state_names_the_leaf_and_the_cure(mode, change, message):
    loop = Loop(lambda state, batch, key: (change(state), {}), **mode)
    with pytest.raises(LoopError, match=message):
        run(loop, {"w": jnp.ones(3, jnp.bfloat16), "aux": None})


@every_mode
def test_branching_on_a_traced_value_names_the_line_and_the_cure(mode):
    def step(x, batch, key):
        if x > 0:
            x = -x
        return x, {}

    with pytest.raises(
        LoopError, match=r"step branches.*test_faults.py:\d+ \(`if x > 0:`.*jnp.where"
    ):
        run(Loop(step, **mode), 1.0)


@pytest.mark.parametrize(
    ("functions", "message"),
    [
        ({"step": lambda x, b, k: (x, {"x": float(x[0])})}, "step needs a Python number.*metrics"),
        ({"step": lambda x, b, k: (np.sin(x), {})}, "step hands a traced value to NumPy"),
        ({"step": lambda x, b, k: (x, {"m": x[x > 0].sum()})}, "step selects rows"),
        ({"step": lambda x, b, k: x}, "step must return a pair"),
        ({"step": lambda x, b, k: (x, {"phase": "warm"})}, "step returns something other than"),
        ({"sample": lambda d, k, i: [d, d][i]}, "sample uses a traced value as a Python integer"),
        ({"report": lambda x, d: {"x": max(x[0], 0)}}, "report branches on a traced value"),
        ({"until": lambda x, report: x > 0}, "until must return one boolean"),
    ],
)
def test_other_tracing_mistakes_are_explained(functions, message):
    with pytest.raises(LoopError, match=message):
        run(Loop(**{"step": noisy_descent} | functions), jnp.zeros(2), POINTS)


def test_a_loop_that_passed_with_one_state_still_checks_another():
    loop = Loop(lambda x, batch, key: (x + 0.5, {}))
    assert run(loop, 0.0)[-1].state == 3
    with pytest.raises(LoopError, match="dtype of state from int32 to float32"):
        run(loop, 0)


def test_a_leaf_that_is_no_array_is_named():
    with pytest.raises(LoopError, match=r"data\['name'\] is a str"):
        run(Loop(noisy_descent), 0.0, {"name": "digits"})


@chunked_modes
def test_shared_buffers_the_initial_state_and_old_chunks_all_stay_valid(mode):
    x = jnp.zeros(3)
    chunks = run(Loop(lambda s, b, k: ((s[0] + 1, s[1] + 2, s[2]), {}), mode=mode), (x, x, x), x, 9)
    assert [[int(leaf[0]) for leaf in c.state] for c in chunks] == [
        [3, 6, 0],
        [6, 12, 0],
        [9, 18, 0],
    ]
    assert x.tolist() == [0, 0, 0]


@every_mode
def test_nothing_compiles_after_the_first_chunk_or_in_a_second_run(mode, compilations):
    loop = Loop(lambda *args: noisy_descent(*args), four_points, **mode)
    x, data = jnp.zeros(2), jnp.asarray(POINTS)
    compilations.clear()
    chunks = loop.run(x, data, KEY, steps=11, every=3)
    timing = next(chunks).timing
    assert timing.compilations == len(compilations) > 0

    list(chunks)
    assert run(loop, x, data, steps=14, start=3)[-1].timing.compilations == (mode == MODES["whole"])
    assert len(compilations) == timing.compilations + (mode == MODES["whole"])


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="a GPU compiles each chunk length")
@pytest.mark.parametrize("whole", [False, True])
def test_a_scanned_run_is_one_program_short_chunks_included(whole):
    loop = Loop(noisy_descent, four_points, whole=whole)
    assert run(loop, jnp.zeros(2), POINTS, steps=11, start=1)[-1].timing.compilations == 1


def test_an_accelerator_gets_only_fixed_trip_counts(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    loop = Loop(lambda x, batch, key: (x + 1, {}))
    last = run(loop, jnp.zeros(()), steps=11)[-1]
    assert (last.state, last.timing.compilations) == (11, 2)


def test_lax_control_flow_does_not_compile_at_each_manual_step(compilations):
    def step(x, batch, key):
        return lax.while_loop(lambda y: y < x + 2, lambda y: y + 1, x), {}

    chunks = Loop(step, mode="manual").run(0, None, KEY, steps=6, every=2)
    next(chunks)
    compilations.clear()
    assert int(list(chunks)[-1].state) == 12
    assert compilations == []


@every_mode
def test_batch_norm_statistics_move_and_the_report_sees_them(mode):
    norm = nn.BatchNorm(momentum=0.5)

    def step(variables, batch, key):
        _, moved = norm.apply(variables, batch, use_running_average=False, mutable="batch_stats")
        return variables | moved, {}

    def report(variables, points):
        return {"mean": norm.apply(variables, points, use_running_average=True).mean()}

    variables = norm.init(KEY, POINTS, use_running_average=True)
    chunks = run(Loop(step, report=report, **mode), variables, POINTS, steps=20, every=1)
    assert chunks[0].report["mean"] > 1
    assert abs(chunks[-1].report["mean"]) < 1e-3


def test_outputs_that_would_fill_memory_are_refused():
    loop = Loop(lambda x, batch, key: (x, {"x": x}))
    with pytest.raises(LoopError, match=r"372\.5 GiB; the limit is 1\. Lower `every`"):
        run(loop, jnp.ones(10**6), steps=10**5, every=10**5)
    with pytest.raises(LoopError, match="Raise `every`"):
        loop.solve(jnp.ones(10**6), None, KEY, steps=10**5, every=1)


def test_a_whole_run_keeps_a_row_for_each_chunk_not_for_each_step():
    loop = Loop(noisy_descent, four_points)
    shapes = jax.eval_shape(lambda: loop.solve(jnp.zeros(2), POINTS, KEY, steps=10**9, every=10**6))
    assert shapes.metrics["loss"].shape == (1000,)


def test_compiled_code_has_no_callback_and_scans_a_fixed_length():
    loop = Loop(noisy_descent, four_points, until=lambda x, report: x[0] > 3)
    program = str(
        jax.make_jaxpr(lambda x: loop.solve(x, POINTS, KEY, steps=70, every=7))(POINTS[0])
    )
    assert "callback" not in program
    assert "length=7" in program

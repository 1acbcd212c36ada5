import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from hotloop.inputs import InputError
from hotloop.loop import Loop, Status, Timing
from hotloop.loop.memory import OutOfMemory
from hotloop.run import Recorder
from hotloop.run.checkpoints import About, Checkpoints, as_arrays, restore_into
from support import KEY, read_result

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


COUNTING = Loop(lambda x, data, key: (x + 1, {"loss": x}))
ODD = st.sampled_from([*"[]*?\\{}$%#:=,~!'\" \n.é東\udcff", "a", "..", "%2F", "gs:", ".orbax"])
NAMES = st.lists(ODD, min_size=1, max_size=6).map("".join).filter(lambda x: x not in (".", ".."))


def count_to(steps, folder):
    with Recorder(folder, steps, resume=True) as run:
        state, start = run.restore(jnp.float32(0))
        with run.watching(COUNTING):
            for chunk in COUNTING.run(state, None, KEY, steps=steps, every=2, start=start):
                run.log(chunk)
        run.finish({"start": start, "count": run.last.state})
    return read_result(folder)


@pytest.fixture
def undrawn(monkeypatch, caplog):
    caplog.set_level("WARNING", "hotloop")  # xdist cannot pass on a log of names that are no text
    monkeypatch.setattr("hotloop.run.plots.Plots.begin", lambda *_: None)


@pytest.mark.usefixtures("undrawn")
@given(names=st.lists(NAMES, min_size=1, max_size=2))
@example(names=["Project [2026]"])
@example(names=["a\\b", "lr=0.1,model.widths=[8,8]"])
def test_a_run_resumes_under_any_path(tmp_path_factory, names):
    root = tmp_path_factory.mktemp("odd")
    count_to(2, root.joinpath(*names))
    record = count_to(4, root.joinpath(*names))
    assert (record["result"], record["warnings"]) == ({"start": 2, "count": 4}, [])
    assert [entry.name for entry in root.iterdir()] == names[:1]


@pytest.mark.usefixtures("undrawn")
def test_a_save_that_does_not_open_is_reported_and_replaces_none(tmp_path, monkeypatch, caplog):
    count_to(2, tmp_path)
    monkeypatch.setattr("hotloop.run.checkpoints.save_arrays", lambda x, _: x.mkdir(parents=True))
    (warning,) = count_to(4, tmp_path)["warnings"]
    assert "Checkpoint 4" in warning and "was not saved" in warning and warning in caplog.text
    assert [entry.name for entry in (tmp_path / "checkpoints").iterdir()] == ["2"]


def test_a_save_that_memory_cannot_hold_is_not_begun(tmp_path, monkeypatch):
    monkeypatch.setattr("hotloop.loop.memory.free_on_host", lambda: 2**26)
    with pytest.raises(OutOfMemory, match="needs 112 MiB of memory, and 64 MiB is free"):
        write(Checkpoints(tmp_path), 1, [np.zeros(2**22)])

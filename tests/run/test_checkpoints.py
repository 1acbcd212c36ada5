import shutil
from unittest import mock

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
from hotloop.run.checkpointing import array_store
from hotloop.run.checkpointing.arrays import as_plain, named_arrays, restore_into
from hotloop.run.checkpointing.checkpoints import Checkpoints
from hotloop.run.checkpointing.records import Damaged, Metadata
from support import KEY, read_result

STATE = {
    "key": jax.random.key(3),
    "a/b": [np.float32(np.nan), jnp.arange(3, dtype=jnp.bfloat16), np.zeros((0, 2))],
    "flag": np.bool_(True),
}


def as_arrays(state):
    return {name: np.asarray(as_plain(x)) for name, x in named_arrays(state).items()}


def write(checkpoints, step, state=STATE):
    facts = {"status": Status.RUNNING, "best_step": None, "timing": Timing(1, 1, 1, 1), "data": 0}
    rows = [{"step": step, "x": float("inf")}]
    about = Metadata(step=step, report={}, rows=rows, config={}, **facts)
    checkpoints.write(as_arrays(state), about, keep=9)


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


def test_an_older_step_is_saved_too_and_the_same_never_passed_over(tmp_path):
    checkpoints = Checkpoints(tmp_path)
    for step, value in ((5, 0), (2, 1)):
        write(checkpoints, step, [np.int32(value)])
    with pytest.raises(ValueError, match="already exists"):
        write(checkpoints, 5, [np.int32(2)])
    assert [checkpoints.read(step)[0]["state.0"] for step in checkpoints.steps()] == [0, 1]


@given(shape=st.lists(st.sampled_from([1, 2, 7, 12]), min_size=1, max_size=3), data=st.data())
def test_any_slice_of_an_array_in_many_pieces_is_read(tmp_path_factory, shape, data):
    checkpoints = Checkpoints(tmp_path_factory.mktemp("pieces"))
    array = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
    with mock.patch.object(array_store, "_LEAST_PIECE", 4 * max(array.size // 5, 1)):
        write(checkpoints, 1, array)
    starts = [data.draw(st.integers(0, n - 1)) for n in shape]
    index = tuple(
        slice(a, data.draw(st.integers(a + 1, n))) for a, n in zip(starts, shape, strict=True)
    )
    with checkpoints.opened(1) as (arrays, about):
        assert len(about.arrays["state"].pieces) >= min(array.size, 5)
        np.testing.assert_array_equal(arrays["state"][index], array[index])


def test_the_arrays_of_another_step_are_damage(tmp_path):
    checkpoints = Checkpoints(tmp_path)
    for step in (1, 2):
        write(checkpoints, step, [np.int32(step)])
    shutil.rmtree(checkpoints.folder / "2/state")
    shutil.copytree(checkpoints.folder / "1/state", checkpoints.folder / "2/state")
    with pytest.raises(Damaged, match="checksum"):
        checkpoints.read(2)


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
    blocks = array_store._blocks  # the trial before the training has no scalar, and passes
    losing = lambda shards, shape: blocks(shards * (shards[0][1].ndim > 0), shape)  # noqa: E731
    monkeypatch.setattr(array_store, "_blocks", losing)
    (warning,) = count_to(4, tmp_path)["warnings"]
    assert "Checkpoint 4" in warning and "was not saved" in warning and warning in caplog.text
    assert [entry.name for entry in (tmp_path / "checkpoints").iterdir()] == ["2"]


@pytest.mark.usefixtures("undrawn")
@pytest.mark.parametrize(
    ("name", "stand_in", "message"),
    [
        (
            "hotloop.run.checkpointing.saver.free_on_host",
            lambda: 2**20,
            "needs 34 MiB of memory, and 1 MiB is",
        ),
        ("shutil.disk_usage", lambda _: mock.Mock(free=7), "its checkpoints need"),
        ("tensorstore.open", mock.Mock(side_effect=OSError("no")), "cannot take a checkpoint: no"),
    ],
)
def test_a_run_that_could_not_save_does_not_train(tmp_path, monkeypatch, name, stand_in, message):
    monkeypatch.setattr(name, stand_in)
    with pytest.raises((InputError, OutOfMemory), match=message):
        count_to(2, tmp_path)
    assert not (tmp_path / "metrics.csv").exists()

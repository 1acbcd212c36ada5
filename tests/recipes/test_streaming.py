"""data.stream=true, through the command line."""

import json

import numpy as np
import pytest

from hotloop.inputs import InputError
from hotloop.run import Recorder
from hotloop.tools.compare.command import main as compare
from hotloop.tools.compare.table import loader_verdict
from hotloop.vision.data import dataset, load_folder, load_idx
from support import assert_same_run, slow, write_idx, write_photos

WORK = "batch_size=4", "every=7", "schedule=constant"


@pytest.mark.parametrize("kind", ["folder", slow("idx")])
def test_a_streamed_run_resumes_and_is_the_resident_one(command, tmp_path, kind):
    path = tmp_path / "data"
    write_photos(path) if kind == "folder" else write_idx(path, suffix="")
    work = *WORK, f"data={kind}", f"data.path={path}"
    folder = command(*work, "data.stream=true", "steps=14")
    command(f"resume={folder}", "steps=30", folder=folder)
    assert_same_run(folder, command(*work, "steps=30"))


@pytest.mark.parametrize(("sides", "size"), [((8, 20), None), ((300, 200), None), ((90, 70), 16)])
def test_streamed_pixels_are_the_resident_ones(tmp_path, sides, size):
    path = str(write_photos(tmp_path, 12, sides, "jpg"))
    streamed, resident = (load_folder(path, size, stream=stream) for stream in (True, False))
    np.testing.assert_array_equal(np.asarray(streamed.train.images), resident.train.images)


def test_only_a_stream_may_pass_the_memory_limit(tmp_path, monkeypatch):
    path = str(write_idx(tmp_path, suffix=""))
    monkeypatch.setattr(dataset, "MAX_BYTES", 10_000)
    monkeypatch.setattr(dataset, "STREAMED_VALID_EXAMPLES", 5)
    with pytest.raises(InputError, match=r"data\.stream=true"):
        load_idx(path)
    data = load_idx(path, valid=0.5, stream=True).for_training(4)
    assert len(data.valid.labels) == 5
    assert data.train.read(np.zeros((3, 4), int)).images.shape == (3, 4, 28, 28, 1)
    with pytest.raises(InputError, match="Lower every"):
        data.train.read(np.zeros((4, 4), int))


@pytest.mark.parametrize(
    ("suffix", "more", "message"),
    [
        (".gz", "steps=2", "gzipped, so it cannot be streamed"),
        ("", "loop.whole=true", "cannot read streamed data"),
        ("", "sweep.seeds=2", "cannot stream its data"),
    ],
)
def test_what_cannot_stream_is_refused(command, tmp_path, suffix, more, message):
    path = write_idx(tmp_path / "data", suffix=suffix)
    with pytest.raises(SystemExit, match=message):
        command(*WORK, "data=idx", f"data.path={path}", "data.stream=true", more)


@pytest.mark.slow
def test_an_image_spoiled_on_the_way_is_named_and_can_be_put_back(command, tmp_path, monkeypatch):
    path = write_photos(tmp_path / "data", 255)
    files = sorted(path.glob("*/*.png"))
    trained = load_folder(str(path), stream=True).train.images.rows
    victim, log = files[trained[0]], Recorder.log
    content = victim.read_bytes()

    def log_and_spoil(run, chunk):
        log(run, chunk)
        if chunk.step == 1:
            victim.write_bytes(b"spoiled")

    monkeypatch.setattr(Recorder, "log", log_and_spoil)
    work = "data=folder", f"data.path={path}", "data.stream=true", "batch_size=4", "every=1"
    with pytest.raises(SystemExit, match=f"^error: {victim} is corrupt, or not an image$"):
        command(*work, "steps=100", folder=tmp_path / "run")
    assert list(tmp_path.glob("run/checkpoints/*"))
    victim.write_bytes(content)
    monkeypatch.setattr(Recorder, "log", log)
    command(f"resume={tmp_path / 'run'}", folder=tmp_path / "run")
    assert_same_run(tmp_path / "run", command(*work, "steps=100"))


@pytest.mark.slow
def test_the_comparison_measures_the_wait_for_the_loader(tmp_path, capfd):
    data = "data=folder", f"data.path={write_photos(tmp_path / 'data')}", "data.stream=true"
    quick = "--modes", "jit_host,scan,whole", "--repeats", "1", "--seconds", "0.1"
    compare(["image_classif", *WORK, *data, *quick, "--out", str(tmp_path)])
    record = json.loads((tmp_path / "compare.json").read_text())
    host, scan = record["rows"]
    assert host["loader_wait"] == 0 < scan["loader_wait"] < 1
    assert scan["difference"] < 1e-4
    assert "waits for loader" in capfd.readouterr().out

    for wait, verdict in {0.5: "scan waits for it 50%", 0.01: "The loader keeps up"}.items():
        scan["loader_wait"] = wait
        assert verdict in loader_verdict(record)

"""The recipe through its command line, with the real Hydra."""

import gzip
import json

import numpy as np
import pytest
from PIL import Image

from support import assert_close, labelled_images, read_metrics, read_result, slow, write_idx


@pytest.mark.plots
@pytest.mark.optimized
def test_the_default_run_learns_digits_and_keeps_the_contract(command, capsys):
    folder = command()
    record, rows = read_result(folder), read_metrics(folder)
    result, timing = record["result"], record["timing"]

    assert result["test_accuracy"] >= 0.97
    assert (result["test_examples"], result["classes"]) == (359, list("0123456789"))
    assert 0 < result["train_loss"] < result["test_loss"]
    expected = {"format": 1, "recipe": "image_classif", "loop": "scan", "stopped": "steps"}
    assert record.items() >= (expected | {"devices": 1, "steps": 5000}).items()
    assert timing["steps_per_s"] == pytest.approx(5000 / timing["run_s"])
    assert timing["compilations"] == 1
    assert list(rows[0]) == ["step", "accuracy", "loss", "valid_accuracy", "valid_loss"]
    assert rows[-1]["accuracy"] == 1
    assert [row["step"] for row in rows] == [1000, 2000, 3000, 4000, 5000]
    for plot in ("curves.png", "confusion.png"):
        with Image.open(folder / plot) as image:
            assert image.format == "PNG"

    printed = capsys.readouterr()
    assert printed.out.count("valid_accuracy") == 6
    assert "\r" not in printed.out + printed.err


@pytest.mark.parametrize(
    "work",
    [
        "model.dropout=0.2",
        slow("model=cnn model.channels=[4,8] optimizer=sgd"),
        slow("optimizer=armijo"),
    ],
)
def test_all_loops_train_alike(command, work):
    common = [*work.split(), "steps=20"]
    reference = command(*common, "every=8")
    for loop in ("loop=manual", "loop=jit", "loop.whole=true"):
        folder = command(*common, "every=8", loop)
        assert_close(read_metrics(folder), read_metrics(reference), 1e-4)
    other_chunks = read_result(command(*common, "every=20"))["result"]
    assert_close(other_chunks["test_loss"], read_result(reference)["result"]["test_loss"], 1e-4)


def test_a_run_logs_its_utilization_and_saves_a_trace(command, capsys):
    folder = command("utilization=true", "trace=true", "steps=30", "every=10")
    (busy,) = [row["device_busy"] for row in read_metrics(folder) if "device_busy" in row]
    assert read_result(folder)["utilization"]["mean"] == pytest.approx(busy, abs=1e-3)
    assert "device_busy" in capsys.readouterr().out
    assert list(folder.glob("trace/plugins/profile/*/*.xplane.pb"))
    (perfetto,) = folder.glob("trace/plugins/profile/*/perfetto_trace.json.gz")
    events = json.loads(gzip.decompress(perfetto.read_bytes()))["traceEvents"]
    assert any(event.get("args", {}).get("hlo_module") == "jit_chunk" for event in events)


def test_a_target_accuracy_stops_the_run(command):
    folder = command("target_accuracy=0.9", "every=20")
    accuracies = [row["valid_accuracy"] for row in read_metrics(folder)]
    assert read_result(folder)["stopped"] == "converged"
    assert max(accuracies[:-1]) < 0.9 <= accuracies[-1]


@pytest.mark.parametrize("loop", ["loop=jit", "loop.whole=true"])
def test_divergence_names_its_step_and_still_writes_results(command, tmp_path, loop):
    with pytest.raises(SystemExit, match=r"error: loss is not finite at step 1\."):
        command("optimizer=sgd", "lr=1e30", "every=10", loop, folder=tmp_path)
    record = read_result(tmp_path)
    assert (record["stopped"], record["steps"], record["bad_step"]) == ("non_finite", 10, 1)
    assert record["result"]["test_loss"] is None


def test_idx_files_train_without_validation_or_printing(command, tmp_path, capsys):
    path = write_idx(tmp_path / "données (2), copy")
    folder = command(
        "data=idx", f"data.path={path}", "data.valid=0", "batch_size=30", "steps=2", "logger=none"
    )
    assert read_result(folder)["result"]["test_examples"] == 9
    assert list(read_metrics(folder)[0]) == ["step", "accuracy", "loss"]
    assert capsys.readouterr().out == ""


def test_a_folder_under_the_home_folder_trains(command, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    names = ["$5 & $10", "café", "猫"]
    for row, (image, label) in enumerate(zip(*labelled_images(30, 9, (3,)), strict=True)):
        file = tmp_path / "photos" / names[label] / f"{row}.png"
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.where(np.arange(3) == label, image, 0).astype(np.uint8)).save(file)
    folder = command("data=folder", "data.path=~/photos", "model=cnn", "batch_size=8", "steps=30")
    result = read_result(folder)["result"]
    assert (result["classes"], result["test_accuracy"]) == (names, 1)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("stpes=10", "stpes is not a setting (did you mean steps?)"),
        ("sweep.seed=2", "sweep.seed is not a setting (did you mean seeds?)"),
        ("data.path=here", "data.path is not a setting of this data"),
        ("+stpes=10", "stpes is not a setting (did you mean steps?)"),
        ("+model.width=10", "model.width is not a setting (did you mean widths?)"),
        ("model=cnnn", "Could not find 'model/cnnn'"),
        ("batch_size=0", "batch_size=0: should be greater than or equal to 1"),
        ("batch_size=true", "batch_size=True: should be a number"),
        ("batch_size=5000", "batch_size=5000 is larger than the 1,295 training examples"),
        ("lr=abc", "lr=abc: should be a valid number"),
        ("lr=nan", "lr=nan"),
        ("lr=${rate}", "lr: Interpolation key 'rate' not found"),
        ("steps=2.5", "steps=2.5"),
        ("seed=-1", "seed=-1"),
        ("model.widths=[8,0]", "model.widths.1=0"),
        ("model._target_=no.Such", "cannot import its _target_, no.Such"),
        ("optimizer.b1=2", "optimizer.b1=2: should be less than 1"),
        ("loop=jit loop.whole=true", "need loop=scan"),
        ("data=folder", "data.path needs a value"),
        ("data=folder data.path=absent", "'absent' does not exist"),
        ("data=idx data.path=.", "no file like train-images"),
        ("data=mnist data.download=false data.train_split=train[:10%]", "mnist is not prepared"),
        ("data.valid=0 target_accuracy=0.9", "needs a validation set"),
        ("model=cnn model.channels=[2,2,2,2]", "at least 16x16"),
    ],
)
def test_bad_input_gets_one_message_before_anything_compiles(
    command, capsys, compilations, overrides, message
):
    with pytest.raises(SystemExit) as caught:
        command(*overrides.split())
    printed = capsys.readouterr().err + str(caught.value)
    assert caught.value.code
    assert message in printed
    assert "Traceback" not in printed
    assert compilations == []


def test_a_folder_can_be_used_after_a_mistake_but_not_after_a_run(command, tmp_path):
    with pytest.raises(SystemExit):
        command("batch_size=5000", folder=tmp_path)
    command("steps=2", folder=tmp_path)
    files = [tmp_path / name for name in ("result.json", "metrics.csv", "config.yaml")]
    before = [file.read_bytes() for file in files]
    with pytest.raises(SystemExit, match="already holds a run"):
        command("steps=3", folder=tmp_path)
    assert [file.read_bytes() for file in files] == before


def test_the_compilation_cache_is_on_unless_switched_off(command, tmp_path, monkeypatch):
    monkeypatch.setenv("HOTLOOP_CACHE_DIR", str(tmp_path / "cache"))
    command("steps=2", "compilation_cache=false")
    assert not list(tmp_path.glob("cache/jax/*"))
    command("steps=2")
    assert list(tmp_path.glob("cache/jax/jit_chunk*"))


def test_a_sweep_writes_a_folder_for_each_job(command, tmp_path):
    command("steps=2", "seed=0,1", f"hydra.sweep.dir={tmp_path}", "--multirun")
    first, second = (read_result(tmp_path / job)["result"]["test_loss"] for job in "01")
    assert first != second

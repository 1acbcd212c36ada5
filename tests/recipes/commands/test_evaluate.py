"""`hotloop evaluate`."""

import csv
import json
import shutil
from pathlib import Path

import pytest
from PIL import Image

from hotloop.vision.data import load_digits
from pictures import fill
from support import ROOT, read_result, write_idx


@pytest.fixture
def evaluate(tool, tmp_path):
    def run(*arguments):
        shutil.rmtree(out := tmp_path / "out", ignore_errors=True)
        printed = tool("evaluate", *arguments, "--out", out)
        record = json.loads((out / "evaluation.json").read_text())
        assert f"accuracy  {record['accuracy']:.4f}" in printed
        return record

    return run


@pytest.fixture
def run(stored):
    return stored("steps=20", "every=10")


def assert_as_the_run_scored(record, folder):
    result = read_result(folder)["result"]
    expected = [result[f"test_{name}"] for name in ("examples", "accuracy", "loss")]
    assert record["accuracy_interval"] == pytest.approx(result["test_accuracy_interval"])
    assert [record["examples"], record["accuracy"], record["loss"]] == pytest.approx(expected, 1e-5)


def test_it_repeats_the_runs_test_score_and_lists_the_mistakes(evaluate, run):
    assert_as_the_run_scored(record := evaluate(run, "digits"), run)
    assert record["trained_on"] == 0
    rows = list(csv.DictReader(Path("out/mistakes.csv").read_text().splitlines()))
    assert len(rows) == round(359 * (1 - record["accuracy"]))
    assert rows == sorted(rows, key=lambda row: -float(row["loss"]))
    assert rows[0]["true"] == str(load_digits().test.labels[int(rows[0]["file"][5:-1])])
    assert Image.open("out/mistakes.png").format == Image.open("out/confusion.png").format == "PNG"


@pytest.mark.slow
def test_a_folders_classes_are_matched_by_name(evaluate, run, tmp_path, caplog):
    by_class = evaluate(run, "digits")["classes"]
    for row, (image, label) in enumerate(zip(*load_digits().test, strict=True)):
        if label in (3, 7):
            Path(f"new/{label}").mkdir(parents=True, exist_ok=True)
            Image.fromarray(image[..., 0]).convert("RGB").save(f"new/{label}/{row}.png")
    fill(tmp_path / "new", "10")
    record = evaluate(run, "new")
    assert record["classes"] == {name: by_class[name] for name in "37"}
    assert record["of_unknown_classes"] == 5

    for name in ("3", "10"):
        shutil.rmtree(f"new/{name}")
    assert evaluate(run, "new")["accuracy"] == by_class["7"]["accuracy"]
    Path("new/7/bad.png").write_text("no image")
    with pytest.raises(SystemExit, match="1 images could not be read"):
        evaluate(run, "new")


@pytest.mark.slow
@pytest.mark.parametrize("split", ["picture", "count"])
def test_on_the_runs_own_folder_it_knows_what_was_trained_on(command, evaluate, tmp_path, split):
    data = "data=folder", f"data.path={fill(tmp_path / 'a=b', *'xy', count=30)}"
    folder = command(*data, f"data.split={split}", "steps=4", "batch_size=4")
    trained = evaluate(folder, *data, f"data.split={split}", "--split", "train")["examples"]
    counts = {"examples": 60 - trained, "trained_on": trained}
    assert evaluate(folder, "a=b").items() >= counts.items()
    assert_as_the_run_scored(evaluate(folder, "a=b", "--split=test"), folder)


@pytest.mark.slow
def test_idx_files_and_a_table_of_labels_are_recognized(command, evaluate, run, tmp_path):
    folder = command(
        "data=idx", f"data.path={write_idx(tmp_path / 'idx')}", "batch_size=4", "steps=4"
    )
    assert_as_the_run_scored(evaluate(folder, "idx"), folder)
    assert evaluate(run, "idx", "--split", "all")["examples"] == 39  # made smaller for that model

    fill(tmp_path, "loose", count=3)
    Path("loose/labels.csv").write_text("file,label\n0.png,4\n1.png,4\n2.png,9\n")
    classes = evaluate(run, "loose/labels.csv")["classes"]
    assert {name: each["examples"] for name, each in classes.items()} == {"4": 2, "9": 1}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("digits", r"none of the data's classes \('0'.*\('a', 'b'\)"),
        ("nowhere", "not a folder of images"),
        ("digits lr=1", "only its keys"),
        ("digits data.valid=0 --split valid", "has no valid split"),
    ],
)
def test_bad_input_writes_nothing(evaluate, arguments, message):
    with pytest.raises(SystemExit, match=message):
        evaluate(ROOT / "tests/fixtures/mlp_1.safetensors", *arguments.split())
    assert not Path("out").exists()

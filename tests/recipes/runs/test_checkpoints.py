"""Saving and resuming, through the command line."""

import shutil
from contextlib import suppress

import numpy as np
import pytest
import yaml

from hotloop.run.checkpointing.checkpoints import Checkpoints
from hotloop.sweep.ranking import rank
from support import (
    ROOT,
    assert_close,
    files_in,
    final_state,
    read_metrics,
    read_result,
    recipe_file,
    slow,
    write_idx,
)

WORK = "steps=60", "every=10", "model.dropout=0.2"


@pytest.mark.parametrize(
    ("name", "work"),
    [
        *(("image_classif", [*WORK, f"loop={loop}"]) for loop in ("scan", "jit")),
        slow("image_classif", [*WORK, "loop=manual"]),
        ("image_classif", [*WORK, "optimizer=armijo"]),
        slow("resnet", ["steps=12", "every=2", "model=resnet8", "model.width=2", "batch_size=8"]),
        ("flow", ["steps=100", "every=20", "ensemble=2", "layers=1", "loop=jit"]),
    ],
)
def test_a_resumed_run_ends_bit_for_bit_as_an_unbroken_one(
    command, interrupted, resume, name, work
):
    recipe = {"recipe": recipe_file(name)}
    unbroken, folder = command(*work, **recipe), interrupted(*work, **recipe)
    stop = read_result(folder)
    assert stop["stopped"] == "interrupted"
    assert Checkpoints(folder).steps()[0] == stop["steps"] < read_result(unbroken)["steps"]

    resume(folder, **recipe)
    np.testing.assert_equal(final_state(folder), final_state(unbroken))
    assert read_result(folder)["result"] == read_result(unbroken)["result"]
    steps = {row["step"] for row in read_metrics(unbroken)} | {stop["steps"]}
    assert [row["step"] for row in read_metrics(folder)] == sorted(steps)
    timing = read_result(folder)["timing"]
    assert timing["steps_per_s"] == pytest.approx(max(steps) / timing["run_s"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("lr=0.1", "lr=0.1 does not fit"),
        ("seed=1", "seed=1 does not fit"),
        ("model.widths=[8]", r"model.widths=\[8\] does not fit .* model.widths=\[64\]"),
        ("optimizer=sgd", "optimizer._target_=.*sgd does not fit"),
        ("experiment=fashion_mlp", "does not fit"),
        ("steps=1", "steps=1 is below the 2 of the stored run"),
    ],
)
def test_a_config_that_no_longer_fits_is_named(stored, resume, change, message):
    folder = stored("steps=2")
    before = files_in(folder)
    with pytest.raises(SystemExit, match=message):
        resume(folder, "steps=4", change)
    assert files_in(folder) == before


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda c: c["model"].update(widths=[8]), r"widths=\[8\] does not fit"),
        (lambda c: c.update(lr=0.1), "lr=0.1 does not fit its lr=0.005.*init="),
        (lambda c: c["optimizer"].update(b1=0.5), "optimizer.b1=0.5 does not fit"),
        (lambda c: c["optimizer"].pop("b1"), "optimizer.b1=None does not fit"),
        (lambda c: c["data"].update(_target_="os.getcwd"), "calls os.getcwd"),
        (lambda c: c["data"].update(_target_="hotloop.run.recorder.os.getcwd"), "calls hotloop"),
        (lambda c: c.update(patience=3), "another recipe"),
        (dict.clear, "is damaged"),
    ],
)
def test_an_edited_stored_config_is_refused(stored, resume, edit, message):
    folder = stored("steps=2")
    config = yaml.safe_load((folder / "config.yaml").read_text())
    edit(config)
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    with pytest.raises(SystemExit, match=message):
        resume(folder, "steps=4")
    assert read_result(folder)["steps"] == 2


def test_the_wrong_recipe_or_a_folder_inside_the_run_is_named(stored, resume):
    folder = stored("steps=2")
    with pytest.raises(SystemExit, match="another recipe, image_classif"):
        resume(folder, recipe=recipe_file("resnet"))
    with pytest.raises(SystemExit, match=f"did you mean {folder}"):
        resume(folder / "checkpoints/2")


def test_a_newer_format_is_refused_and_not_called_damaged(stored, resume):
    folder = stored("steps=2")
    (folder / "checkpoints/2/about.json").write_text('{"format": 4}')
    with pytest.raises(SystemExit, match=r"has format 4.* upgrade"):
        resume(folder, "steps=4")
    assert Checkpoints(folder).steps() == [2]


def test_data_may_move_but_not_change(command, resume, tmp_path):
    def data(name):
        return "data=idx", f"data.path={write_idx(tmp_path / name, suffix='')}"

    folder = command(*data("here"), "steps=2", "batch_size=4")
    assert read_result(resume(folder, *data("there"), "steps=4"))["steps"] == 4
    other, images = data("other"), tmp_path / "other/train-images-idx3-ubyte"
    images.write_bytes(images.read_bytes()[:16] + bytes(30 * 28 * 28))
    with pytest.raises(SystemExit, match="the training set had"):
        resume(folder, *other, "steps=6")


def test_a_diverged_run_keeps_its_last_sound_checkpoint(command, resume, tmp_path):
    with suppress(SystemExit):
        command("optimizer=sgd", "lr=100", "weight_decay=1", "every=1", folder=tmp_path)
    assert all(np.isfinite(x).all() for x in final_state(tmp_path).values())
    with pytest.raises(SystemExit, match="diverged at step"):
        resume(tmp_path)


@pytest.mark.parametrize("name", ["run_1", "run_1_under_brackets", "run_2", "run_3"])
def test_a_run_of_any_format_is_ranked_and_extended(command, resume, tmp_path, name):
    folder = shutil.copytree(ROOT / "tests/fixtures" / name, tmp_path / "stored [2026]")
    stored = read_result(folder)["objective"]["value"]
    assert f"{stored:.4g}" in rank(folder)
    resume(folder, "steps=8")
    assert read_metrics(folder)[:2] == read_metrics(ROOT / "tests/fixtures" / name)
    assert Checkpoints(folder).steps() == [8, 4]
    assert not list(folder.glob("checkpoints/damaged*"))
    unbroken = command("model.widths=[2]", "schedule=constant", "every=2", "steps=8")
    assert_close(final_state(folder), final_state(unbroken), 1e-4)


def test_a_result_that_names_no_objective_is_ranked(tmp_path):
    folder = shutil.copytree(ROOT / "tests/fixtures/run_1_without_objective", tmp_path / "stored")
    assert f"{read_result(folder)['result']['valid_loss']:.4g}" in rank(folder)

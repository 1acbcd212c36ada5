"""Saving and resuming, through the command line."""

import json
import shutil
import signal
from contextlib import suppress

import numpy as np
import pytest
import yaml
from safetensors.numpy import load_file

from hotloop.run import Recorder
from hotloop.run.checkpointing.checkpoints import Checkpoints
from hotloop.sweep.ranking import rank
from support import (
    ROOT,
    assert_close,
    assert_same_run,
    files_in,
    final_state,
    read_metrics,
    read_result,
    recipe_file,
    slow,
    write_idx,
)

WORK = "steps=60", "every=10", "model.dropout=0.2"


@pytest.fixture
def interrupted(command, monkeypatch, tmp_path):
    """Recorder a command that gets SIGTERM as it logs its second chunk."""

    def run(*overrides, **options):
        log, steps = Recorder.log, []

        def log_and_signal(run, chunk):
            log(run, chunk)
            steps.append(chunk.step)
            if len(set(steps)) == 2:
                signal.raise_signal(signal.SIGTERM)

        with monkeypatch.context() as patch, pytest.raises(SystemExit) as caught:
            patch.setattr(Recorder, "log", log_and_signal)
            command(*overrides, folder=tmp_path / "stopped", **options)
        assert caught.value.code == 143
        return tmp_path / "stopped"

    return run


@pytest.fixture
def resume(command):
    return lambda folder, *more, **options: command(
        f"resume={folder}", *more, folder=folder, **options
    )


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


@pytest.mark.parametrize("loop", ["loop=jit", "loop=manual", "loop.whole=true"])
def test_another_loop_can_take_over(stored, interrupted, resume, loop):
    work = "steps=45", "every=10"
    folder = resume(interrupted(*work), loop)
    assert_close(final_state(folder), final_state(stored(*work)), 1e-4)


def test_a_sweep_resumes_as_one_and_a_member_alone(command, interrupted, resume):
    work = "every=10", "schedule=constant"
    sweep = *work, "steps=50", "sweep.lr=[0.01,0.001]"
    unbroken, folder = command(*sweep), interrupted(*sweep)
    assert read_result(folder / "1")["stopped"] == "interrupted"
    resume(folder / "0", "steps=40")  # so that the two then start from different steps
    resume(folder)
    for member in "01":
        assert_close(final_state(folder / member), final_state(unbroken / member), 1e-4)
        assert_close(read_metrics(folder / member), read_metrics(unbroken / member), 1e-4)


def test_a_finished_run_is_left_alone_or_extended(command, resume, capsys):
    work = "every=10", "schedule=constant"
    folder = command(*work, "steps=30", "optimizer=sgd", "lr=0.02")
    before = files_in(folder)
    assert files_in(resume(folder)) == before
    assert "is finished" in capsys.readouterr().err

    resume(folder, "steps=50")
    assert_same_run(folder, command(*work, "steps=50", "optimizer=sgd", "lr=0.02"))
    for name in ("result.json", "model.safetensors", "best/model.safetensors", "config.yaml"):
        assert (folder / "earlier/1" / name).read_bytes() == before[name]


def test_a_converged_run_goes_on_only_under_a_new_rule(command, resume):
    folder = command("every=10", "target_accuracy=0.5")
    steps = read_result(folder)["steps"]
    (folder / "result.json").unlink()  # as if killed after its last checkpoint
    record = read_result(resume(folder))
    assert (record["stopped"], record["steps"]) == ("converged", steps)
    assert_same_run(
        resume(folder, "target_accuracy=0.9"), command("every=10", "target_accuracy=0.9")
    )


def test_the_latest_and_the_best_are_kept(command, resume):
    overfitting = "every=100", "lr=0.1", "schedule=constant", "checkpoint.keep=2"
    folder = command(*overfitting, "steps=600")
    for steps in (700, 800, 900):
        resume(folder, f"steps={steps}")
    best = int(min(read_metrics(folder), key=lambda row: row["valid_loss"])["step"])
    assert Checkpoints(folder).steps() == [900, 800, best]
    np.testing.assert_array_equal(
        load_file(folder / "best/model.safetensors")["params/Dense_0/kernel"],
        Checkpoints(folder).read(best)[0]["state.params.params.Dense_0.kernel"],
    )
    assert not (command("steps=2", "checkpoint.keep=0") / "checkpoints").exists()


def largest_file(checkpoint):
    return max((f for f in checkpoint.rglob("*") if f.is_file()), key=lambda f: f.stat().st_size)


def flip_a_byte(checkpoint):
    content = bytearray(largest_file(checkpoint).read_bytes())
    content[len(content) // 2] ^= 1
    largest_file(checkpoint).write_bytes(content)


def change_a_row(checkpoint):
    about = json.loads((checkpoint / "about.json").read_text())
    about["rows"][0]["loss"] += 1
    (checkpoint / "about.json").write_text(json.dumps(about))


@pytest.mark.parametrize(
    "damage",
    [
        flip_a_byte,
        change_a_row,
        lambda checkpoint: largest_file(checkpoint).write_bytes(b""),
        lambda checkpoint: (checkpoint / "about.json").unlink(),
    ],
)
def test_a_damaged_newest_checkpoint_is_passed_over(stored, resume, capsys, damage):
    work = "every=10", "schedule=constant"
    folder = resume(stored(*work, "steps=20"), "steps=30")
    damage(folder / "checkpoints/30")
    capsys.readouterr()
    resume(folder, "steps=40")
    printed = capsys.readouterr().err
    assert "Checkpoint 30 is damaged" in printed and "from step 20" in printed
    assert list(folder.glob("checkpoints/damaged-30-*/state"))
    assert_same_run(folder, stored(*work, "steps=40"))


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


def test_resume_auto_warns_without_a_fixed_folder(command, capsys):
    command("steps=2", "resume=auto")
    assert "needs hydra.run.dir" not in capsys.readouterr().err
    command("steps=2", "resume=auto", folder="outputs/${now:%f}")
    assert "needs hydra.run.dir" in capsys.readouterr().err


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


def test_only_auto_starts_in_an_empty_folder(command, resume, tmp_path):
    with pytest.raises(SystemExit, match="there is no run to continue"):
        resume(tmp_path / "typo")
    assert not (tmp_path / "typo").exists()
    for steps in (2, 4):
        command("resume=auto", f"steps={steps}", "every=2", folder=tmp_path / "run")
    assert [row["step"] for row in read_metrics(tmp_path / "run")] == [2, 4]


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


@pytest.mark.parametrize("more", ["loop=scan", "loop=jit", "sweep.seeds=[0]"])
def test_a_run_that_donates_keeps_the_same_checkpoints_and_best_model(command, more):
    work = "every=20", "steps=160", "lr=0.1", "schedule=constant", "checkpoint.seconds=0", more
    kept, donated = (
        command(*work, f"loop.donate={donate}") / ("0" if "sweep" in more else "")
        for donate in (False, True)
    )
    assert_same_run(donated, kept)
    best = (files_in(folder)["best/model.safetensors"] for folder in (kept, donated))
    assert next(best) == next(best) != files_in(kept)["model.safetensors"]

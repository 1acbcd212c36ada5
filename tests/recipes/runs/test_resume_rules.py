"""What a resume does, whatever the recipe. `test_checkpoints.py` has the real ones."""

import json
from functools import partial

import numpy as np
import pytest
from safetensors.numpy import load_file

from hotloop.run.checkpointing.checkpoints import Checkpoints
from support import (
    ROOT,
    assert_close,
    assert_same_run,
    files_in,
    final_state,
    read_metrics,
    read_result,
)

TOY = ROOT / "tests/recipes/toy/drift.py"


@pytest.fixture
def command(command):
    return partial(command, recipe=TOY)


@pytest.fixture
def stored(stored):
    return partial(stored, recipe=TOY)


@pytest.mark.parametrize("loop", ["loop=jit", "loop=manual", "loop.whole=true"])
def test_another_loop_can_take_over(stored, interrupted, resume, loop):
    work = "steps=45", "every=10"
    folder = resume(interrupted(*work), loop)
    assert_close(final_state(folder), final_state(stored(*work)), 1e-4)


def test_a_sweep_resumes_as_one_and_a_member_alone(command, interrupted, resume):
    sweep = "steps=50", "sweep.lr=[0.01,0.001]"
    unbroken, folder = command(*sweep), interrupted(*sweep)
    assert read_result(folder / "1")["stopped"] == "interrupted"
    resume(folder / "0", "steps=40")  # so that the two then start from different steps
    resume(folder)
    for member in "01":
        assert_close(final_state(folder / member), final_state(unbroken / member), 1e-4)
        assert_close(read_metrics(folder / member), read_metrics(unbroken / member), 1e-4)


def test_a_finished_run_is_left_alone_or_extended(command, resume, capsys):
    folder = command("steps=30", "lr=0.02")
    before = files_in(folder)
    assert files_in(resume(folder)) == before
    assert "is finished" in capsys.readouterr().err

    resume(folder, "steps=50")
    assert_same_run(folder, command("steps=50", "lr=0.02"))
    for name in ("result.json", "model.safetensors", "best/model.safetensors", "config.yaml"):
        assert (folder / "earlier/1" / name).read_bytes() == before[name]


def test_a_converged_run_goes_on_only_under_a_new_rule(command, resume):
    folder = command("target=2")
    steps = read_result(folder)["steps"]
    (folder / "result.json").unlink()  # as if killed after its last checkpoint
    record = read_result(resume(folder))
    assert (record["stopped"], record["steps"]) == ("converged", steps)
    assert_same_run(resume(folder, "target=4"), command("target=4"))


def test_the_latest_and_the_best_are_kept(command, resume):
    folder = command("checkpoint.keep=2", "steps=60")
    for steps in (70, 80, 90):
        resume(folder, f"steps={steps}")
    best = int(min(read_metrics(folder), key=lambda row: row["valid_loss"])["step"])
    assert Checkpoints(folder).steps() == [90, 80, best]
    np.testing.assert_array_equal(
        load_file(folder / "best/model.safetensors")["model"],
        Checkpoints(folder).read(best)[0]["state.x"],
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
    folder = resume(stored("steps=20"), "steps=30")
    damage(folder / "checkpoints/30")
    capsys.readouterr()
    resume(folder, "steps=40")
    printed = capsys.readouterr().err
    assert "Checkpoint 30 is damaged" in printed and "from step 20" in printed
    assert list(folder.glob("checkpoints/damaged-30-*/state"))
    assert_same_run(folder, stored("steps=40"))


def test_resume_auto_warns_without_a_fixed_folder(command, capsys):
    command("steps=2", "resume=auto")
    assert "needs hydra.run.dir" not in capsys.readouterr().err
    command("steps=2", "resume=auto", folder="outputs/${now:%f}")
    assert "needs hydra.run.dir" in capsys.readouterr().err


def test_only_auto_starts_in_an_empty_folder(command, resume, tmp_path):
    with pytest.raises(SystemExit, match="there is no run to continue"):
        resume(tmp_path / "typo")
    assert not (tmp_path / "typo").exists()
    for steps in (2, 4):
        command("resume=auto", f"steps={steps}", "every=2", folder=tmp_path / "run")
    assert [row["step"] for row in read_metrics(tmp_path / "run")] == [2, 4]


@pytest.mark.parametrize("more", ["loop=scan", "loop=jit", "sweep.seeds=[0]"])
def test_a_run_that_donates_keeps_the_same_checkpoints_and_best_model(command, more):
    work = "steps=60", "checkpoint.seconds=0", more
    kept, donated = (
        command(*work, f"loop.donate={donate}") / ("0" if "sweep" in more else "")
        for donate in (False, True)
    )
    assert_same_run(donated, kept)
    best = (files_in(folder)["best/model.safetensors"] for folder in (kept, donated))
    assert next(best) == next(best) != files_in(kept)["model.safetensors"]

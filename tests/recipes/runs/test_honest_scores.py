"""No score counts an image that the weights were trained on, or a copy of one."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from hotloop.inputs import InputError
from hotloop.run.checkpointing.checkpoints import Checkpoints
from hotloop.vision.data import load_folder
from hotloop.vision.data.holdout import trained_on
from hotloop.vision.data.holdout.reconstruction import trained_among
from hotloop.vision.data.holdout.splits import summary_of
from pictures import fill, twins
from support import FIXTURES, read_metrics, read_result, slow, write_idx

WORK = "data=folder", "data.path=images", "batch_size=4", "steps=4", "model.widths=[2]"
EARLIER = FIXTURES / "runs_194bd1c/on_twins"


def save_pictures(root, numbers, suffix="png", side=16):
    for number in numbers:
        pixels = np.random.default_rng(number).integers(0, 256, (16, 16), np.uint8)
        (folder := root / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).resize((side, side)).save(folder / f"{number}.{suffix}")
    return root


@pytest.fixture
def images(tmp_path):
    return save_pictures(tmp_path / "images", range(80))


@pytest.fixture
def evaluate(tool, tmp_path):
    def run(*arguments):
        shutil.rmtree(out := tmp_path / "out", ignore_errors=True)
        tool("evaluate", *arguments, "--out", out)
        return json.loads((out / "evaluation.json").read_text())

    return run


def numbers_in(split, path="images", **options):
    holdout = load_folder(path, **options).holdout
    return {int(holdout.catalog.names[row].stem) for row in holdout.rows[split]}


def result_of(folder):
    return read_result(folder)["result"]


def test_noise_in_two_formats_is_not_learned(command, images, capsys):
    save_pictures(images, range(80), "jpg", side=24)
    result = result_of(command(*WORK[:2], "data.size=16", "steps=300", "every=300"))
    assert result["train_loss"] < 0.01
    low, high = result["test_accuracy_interval"]
    assert low < 0.5 < high < 0.9
    assert result["test_left_out"] == 0
    assert f"(95% interval {low:.1%} to {high:.1%})" in capsys.readouterr().err


def test_copies_across_the_users_split_are_left_out(command, evaluate, tmp_path):
    save_pictures(tmp_path / "images/train", range(20))
    save_pictures(tmp_path / "images/valid", range(18, 26))
    save_pictures(tmp_path / "images/test", range(30, 36))
    clean = result_of(folder := command(*WORK, "data.size=16"))
    only_new = evaluate(folder, save_pictures(tmp_path / "new", range(20, 26)))
    assert clean["valid_loss"] == pytest.approx(only_new["loss"], rel=1e-5)

    save_pictures(tmp_path / "images/test", [0, 1, 25], "jpg", side=32)
    result = result_of(folder := command(*WORK, "data.size=16", "data.official=true"))
    assert result["test_loss"] == pytest.approx(clean["test_loss"], rel=1e-5)
    counts = [result[key] for key in ("test_examples", "test_left_out", "official_test_examples")]
    assert counts == [6, 3, 9]
    assert "official_test_accuracy" not in clean
    record = evaluate(folder, "images")
    for name in ("loss", "official_loss"):
        assert record[name] == pytest.approx(result[name.replace("loss", "test_loss")], rel=1e-5)


def test_a_benchmark_keeps_its_official_score_unless_it_was_trained_on(command, tmp_path):
    work = "data=idx", "batch_size=4", "steps=4", "model.widths=[2]", "data.valid=0"
    first = command(*work, f"data.path={write_idx(tmp_path / 'idx')}")
    assert result_of(first)["official_test_loss"] == result_of(first)["test_loss"]
    for file in list(write_idx(tmp_path / "swapped").iterdir()):
        other = file.name.replace("t10k", "TRAIN").replace("train", "TEST")
        file.rename(file.with_name(other))
    second = command(*work, "data.path=swapped", f"init={first}")
    assert [key for key in result_of(second) if "test" in key] == ["test_examples", "test_left_out"]
    assert "There is no test score" in read_result(second)["warnings"][-1]


@pytest.mark.parametrize("more", ["seed=0", slow("sweep.seeds=2")])
def test_init_scores_what_no_earlier_run_was_trained_on(command, evaluate, images, more):
    first, trained = command(*WORK), numbers_in("train")
    shutil.rmtree(images)
    save_pictures(images, range(100), "jpg", side=20)
    valid, test = (numbers_in(split) - trained for split in ("valid", "test"))
    left_out, trained = len(numbers_in("test") & trained), trained | numbers_in("train")

    root = command(*WORK, more, f"init={first}")
    second = root / "1" if "sweep" in more else root
    shutil.rmtree(first)
    for resume in (root, "auto"):
        steps = 8 if resume == root else 12
        command(*WORK, more, f"init={first}", f"resume={resume}", f"steps={steps}", folder=root)
        result = result_of(second)
        assert (result["test_examples"], result["test_left_out"]) == (len(test), left_out)
    only_new = evaluate(second, save_pictures(Path("new"), valid, "jpg", side=20))
    assert read_metrics(second)[-1]["valid_loss"] == pytest.approx(only_new["loss"], rel=1e-4)
    assert evaluate(second, "images")["trained_on"] == len(trained)


def test_evaluate_scores_only_what_is_new(command, evaluate, images, tmp_path, caplog):
    folder, trained = command(*WORK), len(numbers_in("train"))
    shutil.copy(folder / "model.safetensors", "alone.safetensors")
    smaller = save_pictures(tmp_path / "smaller", range(80), "jpg", side=12)
    for model, data in [
        (folder, images),
        (folder / "best", smaller),
        ("alone.safetensors", images),
    ]:
        record = evaluate(model, data)
        assert (record["examples"], record["trained_on"]) == (80 - trained, trained)
    assert "too good" not in caplog.text
    assert evaluate(folder, images, "--split=train")["examples"] == trained
    with pytest.raises(SystemExit, match=f"trained on all {trained} of these"):
        evaluate(folder, save_pictures(tmp_path / "seen", numbers_in("train"), "bmp"))


def test_a_run_of_194bd1c_keeps_its_split_and_loses_its_twins(command, evaluate, tmp_path):
    twins(tmp_path / "images")
    folder = shutil.copytree(EARLIER, tmp_path / "stored")
    assert (
        evaluate(folder, "images", "--split=test").items()
        >= {"examples": 2, "trained_on": 9}.items()
    )
    unseen = evaluate(folder, "images")["examples"]
    assert unseen == 4  # of the 14 that it held out, 10 have a twin that it trained on

    result = result_of(command(*WORK, "data.split_column=none", f"init={folder}"))
    assert result["test_examples"] <= unseen < result["test_examples"] + result["test_left_out"]
    command(f"resume={folder}", *WORK[:2], "steps=8", folder=folder)
    assert (result_of(folder)["test_examples"], result_of(folder)["test_left_out"]) == (2, 9)


def test_a_run_of_format_1_is_known_by_its_checksum(command, tmp_path):
    fill(tmp_path / "images", "a", "b", count=20)
    second = command(*WORK, f"init={FIXTURES / 'run_1_on_a_folder'}")
    earlier = trained_on.load(second).earlier
    assert set(earlier.keys) == set(load_folder("images", split="count").keys["train"])
    assert earlier.is_whole


@pytest.mark.parametrize("split", ["content", "count"])
def test_where_an_earlier_run_kept_a_sample_all_that_it_may_have_had_counts(images, split):
    then = load_folder(str(images), split=split)
    kept = {
        "config": {"data": {"split": split, "valid": 0.1}},
        "parts": {"training set": summary_of(then.keys["train"], then.train.labels)},
        "trained": then.keys["train"][::9].tolist(),
    }
    about = Checkpoints(EARLIER).latest_about().model_copy(update=kept)

    def found():
        now = load_folder(str(images))
        return set(trained_among(now.holdout.catalog, now.images_at, about).keys)

    assert found() == set(then.keys["train"])
    save_pictures(images, range(80, 90))
    assert found() > set(then.keys["train"])
    assert found().isdisjoint(then.keys["test"]) == (split == "content")


def test_a_stored_record_opens_and_a_damaged_one_is_named(tmp_path):
    record = trained_on.load(FIXTURES / "trained_on_1")
    catalog = load_folder(str(save_pictures(tmp_path / "again", range(8), "jpg"))).holdout.catalog
    seen = record.earlier.and_then(record.own).among(catalog)
    assert sorted(int(catalog.names[row].stem) for row in np.flatnonzero(seen)) == [0, 1, 2, 3]

    (tmp_path / "trained_on.npz").write_bytes(b"PK")
    with pytest.raises(InputError, match=r"trained_on\.npz cannot be read"):
        trained_on.load(tmp_path)

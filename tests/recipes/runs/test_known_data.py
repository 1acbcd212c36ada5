"""A run knows its data, and `init` is the way on when that has changed."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from pictures import fill, save_noise
from support import ROOT, files_in, final_state, read_result, recipe_file

WORK = "data=folder", "data.path=images", "batch_size=4", "steps=4", "model.widths=[2]"
HIDDEN, HEAD = (f"state.params.params.Dense_{n}.kernel" for n in (0, 1))


@pytest.fixture
def images(tmp_path):
    return Path(fill(tmp_path / "images", "a", "b", count=20))


def swap_classes(images):
    for old, new in ("ac", "ba", "cb"):
        (images / old).rename(images / new)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda images: (images / "a/7.png").unlink(), r"set had \d+ examples, and has \d+"),
        (lambda images: (images / "a").rename(images / "ant"), "gone: 'a'; new: 'ant'"),
        (swap_classes, "as many examples, but not the same"),
    ],
)
def test_a_resume_on_other_images_is_refused(command, images, change, message):
    before = files_in(folder := command(*WORK))
    change(images)
    with pytest.raises(SystemExit, match=f"{message}.*init={folder}"):
        command(f"resume={folder}", "steps=8", folder=folder)
    assert files_in(folder) == before


def test_a_resume_on_another_chain_is_refused(command, tmp_path):
    def write(seed):
        rows = np.random.default_rng(seed).normal(size=(1000, 2))
        np.savetxt(tmp_path / "chain.csv", rows, delimiter=",", header="a,b", comments="")

    write(0)
    flow = {"recipe": recipe_file("flow")}
    folder = command("input=chain.csv", "steps=10", "every=10", "ensemble=2", "layers=1", **flow)
    write(1)
    with pytest.raises(SystemExit, match="not what the run in"):
        command(f"resume={folder}", "steps=20", folder=folder, **flow)


def test_init_takes_the_weights_that_fit(command, images):
    first, still = command(*WORK), ("lr=1e-20", "seed=1")
    save_noise(images, "a/new.png")
    more = command(*WORK, *still, f"init={first}")
    for name in (HIDDEN, HEAD):
        np.testing.assert_array_equal(final_state(more)[name], final_state(first)[name])
    assert read_result(more)["warnings"] == []

    fill(images, "c", count=20)
    wider = command(*WORK, *still, f"init={first}")
    np.testing.assert_array_equal(final_state(wider)[HIDDEN], final_state(first)[HIDDEN])
    np.testing.assert_array_equal(final_state(wider)[HEAD][:, :2], final_state(first)[HEAD])
    assert read_result(wider)["warnings"] == []
    with pytest.raises(SystemExit, match="not the folder of a run"):
        command(*WORK, f"init={images}")


def test_init_warns_of_a_class_that_was_renamed(command, images):
    first = command(*WORK)
    (images / "a").rename(images / "z")
    (warning,) = read_result(second := command(*WORK, f"init={first}"))["warnings"]
    assert "had other classes" in warning
    assert not read_result(command(*WORK, f"init={second}"))["warnings"]


def test_a_run_of_format_1_keeps_its_split(command, images, tmp_path):
    folder = shutil.copytree(ROOT / "tests/fixtures/run_1_on_a_folder", tmp_path / "stored")
    command(f"resume={folder}", "data=folder", "data.path=images", "steps=8", folder=folder)
    counted = command(*WORK, "steps=8", "every=2", "schedule=constant", "data.split=count")
    np.testing.assert_allclose(final_state(folder)[HEAD], final_state(counted)[HEAD], atol=1e-5)
    assert read_result(folder)["result"]["test_examples"] == 8


def test_warnings_reach_the_result_of_a_run_and_of_each_member(command, images):
    Image.open(images / "a/0.png").save(images / "b/stray.png")
    for more, member in (("seed=0", ""), ("sweep.seeds=2", "1")):
        (warning,) = read_result(command(*WORK, more) / member)["warnings"]
        assert "1 images are in two classes" in warning

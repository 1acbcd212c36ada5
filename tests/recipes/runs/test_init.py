"""`init`: a new run from another's weights."""

import shutil
from functools import partial

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from hotloop.inputs import InputError
from hotloop.launch import load_recipe
from hotloop.vision import saved
from hotloop.vision.models import CNN
from pictures import fill
from support import FIXTURES, RECIPE, read_result, recipe_file, write_photos
from torch_resnet import small_weights

WORK = "data=folder", "batch_size=4", "steps=4", "model.widths=[3]"
STILL = "lr=1e-20", "seed=1"
HIDDEN, HEAD = (f"params/Dense_{n}/kernel" for n in (0, 1))


def weights(folder):
    return load_file(folder / saved.FILE_NAME)


@pytest.fixture
def first(command, tmp_path):
    return command(*WORK, f"data.path={fill(tmp_path / 'first', *'bcd', count=20)}")


def test_each_class_keeps_its_outputs_wherever_it_now_sorts(command, first, tmp_path):
    """The hidden layer is as wide as the head, and must stay in its order."""
    data = f"data.path={fill(tmp_path / 'second', *'abc', count=20)}"
    before, after = weights(first), weights(command(*WORK, data, *STILL, f"init={first}"))
    np.testing.assert_array_equal(after[HIDDEN], before[HIDDEN])
    np.testing.assert_array_equal(after[HEAD][:, 1:], before[HEAD][:, :2])
    assert not np.isin(after[HEAD][:, 0], before[HEAD]).any()


@pytest.mark.slow
def test_the_head_alone_learns_another_task_and_then_everything(command, first, tmp_path):
    work = *WORK, f"data.path={fill(tmp_path / 'second', *'xy', count=20)}", "schedule=constant"
    head = command(*work, f"init={first}", "train=head")
    np.testing.assert_array_equal(weights(head)[HIDDEN], weights(first)[HIDDEN])
    assert read_result(head)["warnings"] == []

    shutil.rmtree(first)
    before = weights(head)
    command(f"resume={head}", "steps=8", folder=head)
    assert not np.array_equal(weights(head)[HEAD], before[HEAD])
    np.testing.assert_array_equal(weights(head)[HIDDEN], before[HIDDEN])
    moved = weights(command(*work, f"init={head}", "lr=1e-4"))[HIDDEN] - before[HIDDEN]
    assert 0 < np.abs(moved).max() < 1e-3


@pytest.mark.slow
def test_it_starts_from_the_best_or_from_a_lone_saved_model(command, first, tmp_path):
    lone = shutil.copy(first / saved.FILE_NAME, tmp_path / "lone.safetensors")
    for source, like in ((first / "best", first / "best"), (lone, first)):
        folder = command(*WORK, "data.path=first", *STILL, f"init={source}")
        np.testing.assert_array_equal(weights(folder)[HEAD], weights(like)[HEAD])
        assert not read_result(folder)["warnings"]


@pytest.mark.slow
def test_what_would_mislead_is_refused_or_named(command, first):
    work = *WORK, "data.path=first", f"init={first}"
    with pytest.raises(SystemExit, match=r"do not fit this model.*model.widths=\[3\]"):
        command(*work, "model.widths=[5]")
    with pytest.raises(SystemExit, match="do not fit this model"):
        command(*work, "model.widths=[3,7]", "train=head")
    record = read_result(command(*work, "data.split=count"))
    assert "were trained on 9 of the 12 test images" in record["warnings"][-1]
    assert record["result"]["test_examples"] == 3


@pytest.mark.slow
def test_pretrained_weights_keep_their_scaling_and_size(command, tmp_path):
    resnet = partial(command, recipe=recipe_file("resnet"))
    save_file(small_weights(18), "start.safetensors")
    work = "data=folder", f"data.path={write_photos(tmp_path / 'photos')}", "batch_size=8"
    work += "model=resnet18", "model.width=8", "steps=2", "train=head", "schedule=constant"
    first = resnet(*work, "data.size=32", "pretrained=start.safetensors", "lr=0.01")
    second = resnet(*work, *STILL, f"init={first}")
    loss = read_result(first)["result"]["test_loss"]
    shutil.rmtree(first)
    for _ in range(2):
        assert read_result(second)["result"]["test_loss"] == pytest.approx(loss, rel=1e-5)
        resnet(f"resume={second}", "steps=4", folder=second)


@pytest.mark.slow
def test_a_model_of_grey_images_goes_on_in_colour(command, tmp_path):
    work = "model=cnn", "model.channels=[2]", "data=folder", "batch_size=4", "steps=2"
    grey = command(*work, f"data.path={fill(tmp_path / 'grey', *'ab', count=20)}")
    colour = command(*work, f"data.path={write_photos(tmp_path / 'rgb')}", *STILL, f"init={grey}")
    before, after = (weights(each)["params/ConvBlock_0/kernel"] for each in (grey, colour))
    np.testing.assert_allclose(after, np.repeat(before, 3, axis=2) / 3, rtol=1e-6)


@pytest.mark.slow
def test_a_recipes_own_init_keeps_its_meaning(command, first, tmp_path):
    text = RECIPE.read_text().replace('"../conf"', repr(str(RECIPE.parents[1] / "conf")))
    text = text.replace("    train: Trained", '    init: str = "normal"\n    train: Trained')
    (recipe := tmp_path / "own.py").write_text(text)
    assert load_recipe(recipe).configure().init == "normal"

    folder = command(*WORK, "data.path=first", *STILL, "init=uniform", recipe=recipe)
    assert not np.array_equal(weights(folder)[HEAD], weights(first)[HEAD])
    command(f"resume={folder}", "steps=8", folder=folder, recipe=recipe)
    assert read_result(folder)["steps"] == 8


MODEL = "steps=2", "model=cnn", "model.channels=[2]", "model.width=4", "model.dropout=0.1"


@pytest.mark.parametrize(
    ("typed", "dropout"),
    [("seed=1", 0.1), ("model=cnn", 0.1), ("model=cnn model.width=4 model.dropout=0.3", 0.3)],
)
def test_the_models_keys_come_from_the_run(stored, typed, dropout):
    model = load_recipe(RECIPE).configure(f"init={stored(*MODEL)}", *typed.split()).model
    assert model.target == "hotloop.vision.models.CNN"
    assert model.keywords == {"channels": (2,), "kernel_size": 3, "width": 4, "dropout": dropout}


@pytest.mark.parametrize(
    ("name", "typed"),
    [
        ("image_classif", "model=cnn"),
        ("image_classif", "model.widths=[3]"),
        ("image_classif", "sweep.model.widths=[[2],[3]]"),
        ("image_classif", "model._target_=own_models.NNXNet"),
        ("resnet", "model=resnet20"),
        ("language_model", "heads=2"),
        ("flow", "layers=2"),
    ],
)
def test_a_typed_key_that_conflicts_is_refused(name, typed):
    with pytest.raises(InputError, match="do not fit this model"):
        load_recipe(recipe_file(name)).configure(f"init={FIXTURES}/runs_194bd1c/{name}", typed)


def test_a_lone_saved_model_gives_its_keys_too():
    cfg = load_recipe(RECIPE).configure(f"init={FIXTURES / 'cnn_1.safetensors'}")
    described = saved.description_of(FIXTURES / "cnn_1.safetensors").arguments
    assert (cfg.model.func, cfg.model.keywords["width"]) == (CNN, described["width"])


def test_a_restarted_command_no_longer_needs_the_run_it_began_with(command, stored, tmp_path):
    source, folder = stored(*MODEL), tmp_path / "second"
    command(f"init={source}", "resume=auto", "steps=2", folder=folder)
    shutil.rmtree(source)
    command(f"init={source}", "resume=auto", "steps=4", folder=folder)
    assert read_result(folder)["steps"] == 4

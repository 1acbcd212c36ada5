"""The ResNet recipe, and `predict` on what either image recipe saved."""

import csv
import io
import json
from functools import partial

import numpy as np
import pytest
from PIL import Image
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from hotloop.launch import load_recipe
from hotloop.vision import saved
from hotloop.vision.data import load_digits
from support import ROOT, assert_close, read_metrics, read_result
from torch_resnet import small_weights

TINY = "model=resnet8", "model.width=4", "steps=4", "every=2", "batch_size=8"
FINETUNE = "experiment=finetune", "model.width=8", "data.size=32", "batch_size=8"


@pytest.fixture
def resnet(command):
    return partial(command, recipe=ROOT / "recipes" / "resnet.py")


@pytest.fixture
def predict(tool):
    return lambda *arguments: list(csv.DictReader(io.StringIO(tool("predict", *arguments))))


@pytest.fixture
def photos(tmp_path):
    generator = np.random.default_rng(0)
    for channel, name in enumerate(["=red", "green, pale"]):
        (tmp_path / "photos" / name).mkdir(parents=True)
        for i in range(15):
            pixels = generator.integers(0, 90, (40 + i, 50, 3)) + 150 * np.eye(3)[channel]
            Image.fromarray(pixels.astype("u1")).save(tmp_path / "photos" / name / f"{i}.JPG")
    return tmp_path / "photos"


def weights(folder):
    return load_file(folder / saved.FILE_NAME)


@pytest.mark.slow
@pytest.mark.plots
@pytest.mark.optimized
def test_it_learns_digits_and_predicts_as_it_scored(resnet, predict, tmp_path):
    folder = resnet("model=resnet8", "steps=300")
    result = read_result(folder)["result"]
    assert result["test_accuracy"] >= 0.95
    assert (folder / "confusion.png").exists()

    test = load_digits().test
    (tmp_path / "new").mkdir()
    for i, image in enumerate(test.images):
        Image.fromarray(image[..., 0]).convert("RGB").save(tmp_path / "new" / f"{i:03}.png")
    labels = [int(row["label"]) for row in predict(folder, "new")]
    assert np.equal(labels, test.labels).mean() == pytest.approx(result["test_accuracy"])


@pytest.mark.slow
def test_every_loop_mode_trains_the_same(resnet):
    shared = *TINY, "model.depth=14", "accumulate=2", "augment.flip=true", "augment.cutout=2"
    modes = "loop=scan", "loop=jit", "loop=manual", "loop.whole=true"
    scan, *others = (resnet(*shared, mode) for mode in modes)
    assert weights(scan)["batch_stats/stage2_rest/bn1/mean"].any()
    for other in others:
        assert_close(
            (read_metrics(other), weights(other)), (read_metrics(scan), weights(scan)), 1e-3
        )


@pytest.mark.slow
def test_each_option_changes_the_training(resnet):
    options = ["seed=0", "label_smoothing=0", "accumulate=2", "model.precision=bfloat16"]
    options += ["augment.pad=0", "augment.flip=true", "augment.cutout=3", "schedule=piecewise"]
    heads = {weights(resnet(*TINY, option))["params/head/kernel"].tobytes() for option in options}
    assert len(heads) == len(options)


@pytest.mark.slow
@pytest.mark.parametrize("train", ["head", "all"])
def test_fine_tuning_on_a_folder(resnet, predict, photos, train):
    save_file(before := small_weights(18), "start.safetensors")
    settings = f"data.path={photos}", "pretrained=start.safetensors", "steps=40", "lr=0.01"
    folder = resnet(*FINETUNE, *settings, f"train={train}")
    assert read_result(folder)["result"]["test_accuracy"] == 1
    after = weights(folder)
    for ours, theirs in (("params/bn1/scale", "weight"), ("batch_stats/bn1/mean", "running_mean")):
        assert np.array_equal(after[ours], before[f"bn1.{theirs}"]) == (train == "head")

    rows = predict(folder, photos / "=red" / "3.JPG", photos / "green, pale" / "3.JPG", "--top", 2)
    assert [row["label"] for row in rows] == ["'=red", "green, pale", "green, pale", "'=red"]
    assert float(rows[0]["probability"]) + float(rows[1]["probability"]) == pytest.approx(1, 1e-3)


def test_predict_goes_on_past_a_corrupt_image(command, predict, photos, capsys):
    folder = command(
        "model=cnn", "data=folder", f"data.path={photos}", "data.size=8", "steps=30", "batch_size=8"
    )
    assert {row["label"] for row in predict(folder, photos / "green, pale")} == {"green, pale"}
    (photos / "=red" / "0.JPG").write_text("not an image")
    with pytest.raises(SystemExit, match="1 of 30 images could not be read"):
        predict(folder, photos)
    assert capsys.readouterr().out.count("\n") == 30
    with pytest.raises(SystemExit, match="no saved model"):
        predict(photos, photos)
    with pytest.raises(SystemExit, match="nowhere does not exist"):
        predict(folder, "nowhere")


@pytest.mark.parametrize("name", ["mlp", "cnn", "resnet"])
def test_models_of_format_1_still_give_the_same_logits(name):
    model, variables, classes, shape = saved.load(ROOT / f"tests/fixtures/{name}_1.safetensors")
    expected = json.loads((ROOT / "tests/fixtures/models_1.json").read_text())[name]
    image = (np.arange(np.prod(shape)) * 37 % 256).astype("u1").reshape(1, *shape)
    assert_close(model.apply(variables, image)[0].tolist(), expected, 1e-4)
    assert classes == ["a", "b"]


def test_a_model_of_format_2_scales_new_images_as_it_did_its_own(predict, tmp_path):
    """It was trained on 12 bits. By its own 10, the dark image would be white."""
    for name, value in (("dark", 1000), ("light", 3500)):
        Image.fromarray(np.full((4, 4), value, np.uint16)).save(tmp_path / f"{name}.png")
        (row,) = predict(ROOT / "tests/fixtures/mlp_2.safetensors", tmp_path / f"{name}.png")
        assert row["label"] == name


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 5}, "format 5.*upgrade"),
        ({"model": "os.system"}, "add --trust os.system"),
        ({"arguments": {"classes": 3}}, "do not fit"),
        ({"classes": None}, "damaged"),
        ({"classes": ["a"]}, "do not fit"),
    ],
)
def test_a_damaged_newer_or_foreign_model_is_refused(tmp_path, change, message):
    with safe_open(source := ROOT / "tests/fixtures/mlp_1.safetensors", "numpy") as file:
        description = json.loads(file.metadata()["hotloop"]) | change
    save_file(load_file(source), tmp_path / "model", {"hotloop": json.dumps(description)})
    with pytest.raises(ValueError, match=message):
        saved.load(tmp_path / "model")


def test_a_model_of_the_users_own_predicts_once_trusted(command, predict, photos, monkeypatch):
    (photos.parent / "my_model.py").write_text(
        "import flax.linen as nn\n"
        "class Mine(nn.Module):\n"
        "    classes: int\n"
        "    widths: tuple\n"
        "    dropout: float\n"
        "    act: object = nn.tanh\n"
        "    @nn.compact\n"
        "    def __call__(self, images, key=None):\n"
        "        return nn.Dense(self.classes)(self.act(images.mean((1, 2)) / 255))\n"
    )
    monkeypatch.syspath_prepend(photos.parent)
    folder = command("model._target_=my_model.Mine", "steps=2")
    assert len(predict(folder, photos, "--trust", "my_model.Mine")) == 30


@pytest.mark.parametrize(
    "name", ["cifar10_paper", "cifar10_fast", "fashion_resnet", "fashion_resnet18", "finetune"]
)
def test_the_experiments_are_valid(name):
    cfg = load_recipe(ROOT / "recipes/resnet.py").configure(f"experiment={name}", "data.path=here")
    assert cfg.model(10).depth in (18, 20)
    assert cfg.pretrained == ("timm/resnet18.a1_in1k" if name == "finetune" else None)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("accumulate=3", "does not divide batch_size=64"),
        ("train=head", "needs pretrained weights"),
        ("model.precision=float16", "'float32' or 'bfloat16'"),
        ("+data.path=here", "not a setting of this data"),
        ("augment.pad=-1", "augment.pad"),
        ("pretrained=nowhere.safetensors", "needs model=resnet18"),
    ],
)
def test_bad_settings(resnet, override, message):
    with pytest.raises(SystemExit, match=message):
        resnet(override)

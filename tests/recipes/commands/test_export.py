"""`hotloop export`, and `predict` with timm's models."""

import csv
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import sklearn.datasets
from PIL import Image
from safetensors.numpy import load_file, save_file

import torch_resnet
from hotloop.inputs import InputError
from hotloop.tools.images.inference import classifier_for, reader
from hotloop.vision import pretrained, saved
from support import ROOT, assert_close, recipe_file, slow, write_photos

FIXTURES = ROOT / "tests/fixtures"
PHOTOS = sorted(Path(sklearn.datasets.__file__).parent.glob("images/*.jpg"))
WITHOUT_HOTLOOP = """
import json, sys, numpy as np
from jax import export
model = export.deserialize(bytearray(open("export/model.jax", "rb").read()))
shape = json.load(open("export/model.json"))["input"]["shape"][1:]
image = (np.arange(np.prod(shape)) * 37 % 256).astype("u1").reshape(shape)
print([model.call(np.stack([image] * count))[-1].tolist() for count in (1, 5)])
assert "hotloop" not in sys.modules
"""


def downloaded(name):
    try:
        pretrained.locate(name)
    except InputError as error:
        pytest.skip(f"the hub is out of reach: {error}")
    return name


def predicted(tool, *arguments):
    rows = csv.DictReader(tool("predict", *arguments).splitlines())
    return [[row["label"], float(row["probability"])] for row in rows]


def assert_same_labels(ours, theirs):
    assert [label for label, _ in ours] == [label for label, _ in theirs]
    np.testing.assert_allclose([p for _, p in ours], [p for _, p in theirs], atol=1e-4)


@pytest.mark.parametrize("name", ["cnn", slow("resnet")])
def test_stablehlo_takes_any_batch_and_needs_no_hotloop(tool, name):
    tool("export", FIXTURES / f"{name}_1.safetensors", "--out", "export")
    printed = subprocess.check_output([sys.executable, "-c", WITHOUT_HOTLOOP])
    expected = json.loads((FIXTURES / "models_1.json").read_text())[name]
    assert_close(json.loads(printed), [expected] * 2, 1e-4)
    module = Path("export/model.stablehlo").read_bytes()
    assert b"convolution" in module
    assert b"hotloop_" not in module
    with pytest.raises(SystemExit, match="nothing is ever overwritten"):
        tool("export", FIXTURES / f"{name}_1.safetensors", "--out", "export")


@pytest.mark.parametrize("depth", [18, slow(50)])
def test_pytorchs_weights_come_back_as_they_went_in(tool, depth):
    weights = {k: x.astype(np.float32) for k, x in torch_resnet.small_weights(depth).items()}
    save_file(weights, "theirs.safetensors")
    tool("export", "theirs.safetensors", "--format", "timm")
    back = load_file("export/timm/model.safetensors")
    np.testing.assert_equal(*({k: x for k, x in w.items() if x.ndim} for w in (back, weights)))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["export", FIXTURES / "mlp_1.safetensors", "--format=timm"], "only hotloop's own ResNets"),
        (["predict", "outputs/mistyped", *PHOTOS], "no name like timm/"),
    ],
)
def test_what_cannot_be_done_is_refused(tool, arguments, message):
    with pytest.raises(SystemExit, match=message):
        tool(*arguments)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["timm/resnet18.a1_in1k", "timm/resnet50.a1_in1k"])
def test_a_pretrained_name_predicts_what_timm_did(tool, name):
    """The fixture is the output of timm 1.0.32, as in the next test."""
    theirs = json.loads((FIXTURES / "timm_predictions.json").read_text())[name]
    assert_same_labels(predicted(tool, downloaded(name), *PHOTOS, "--top", 3), theirs)


def by_timm(name, files, top):
    """The likeliest labels with their probabilities, and the logits."""
    import timm
    import torch

    model = timm.create_model(name, pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    images = torch.stack([transform(Image.open(file).convert("RGB")) for file in files])
    logits = model(images).detach()
    own = model.pretrained_cfg.get("label_names")
    label = own.__getitem__ if own else timm.data.ImageNetInfo().index_to_description
    chances, numbers = (x.flatten().tolist() for x in logits.softmax(1).topk(top))
    return [[label(n), p] for n, p in zip(numbers, chances, strict=True)], logits.numpy()


@pytest.mark.peers
def test_labels_and_preprocessing_are_timms(tool):
    import timm

    name = downloaded("timm/resnet18.a1_in1k")
    Image.open(PHOTOS[0]).resize((301, 1000)).convert("L").save("tall.jpg")
    Image.open(PHOTOS[1]).resize((100, 77)).save("small.png")
    files = [*PHOTOS, "tall.jpg", "small.png"]
    theirs, _ = by_timm(f"hf-hub:{name}", files, 3)
    assert_same_labels(predicted(tool, name, *files, "--top", 3), theirs)
    assert list(classifier_for(name).aliases) == timm.data.ImageNetInfo().label_names()


@pytest.mark.peers
@pytest.mark.parametrize(
    ("name", "arguments", "dtype"),
    [
        ("resnet18", {}, "float32"),
        ("resnet18", {"in_chans": 1, "drop_rate": 0.1, "output_stride": 32}, "bfloat16"),
        ("resnet26", {"zero_init_last": False}, "float16"),
    ],
)
def test_a_plain_resnet_that_timm_saved_gives_timms_labels(tool, name, arguments, dtype):
    import timm
    import torch
    from timm.models._hub import save_for_hf

    torch.manual_seed(0)
    model = timm.create_model(name, num_classes=3, **arguments).to(getattr(torch, dtype))
    labels = {"label_names": {0: "cat", 1: "dog", 2: "emu"}}
    save_for_hf(model, "saved", model_config=labels, safe_serialization=True)

    model = model.float().eval()
    config = json.loads(Path("saved/config.json").read_text())["pretrained_cfg"]
    transform = timm.data.create_transform(**timm.data.resolve_data_config(config))
    photo = Image.open(PHOTOS[0]).convert("L" if "in_chans" in arguments else "RGB")
    photo.save("photo.png")
    chances = model(transform(photo)[None]).softmax(1)[0].tolist()
    theirs = sorted(zip(["cat", "dog", "emu"], chances, strict=True), key=lambda pair: -pair[1])
    assert_same_labels(predicted(tool, "saved", "photo.png", "--top", 3), theirs)


@pytest.mark.peers
@pytest.mark.parametrize("settings", ["model=resnet18", "model=resnet50 model.rgb=true"])
def test_timm_loads_a_run_and_gives_its_logits(command, tool, tmp_path, settings):
    photos = write_photos(tmp_path / "photos", sides=(40,))
    files = sorted(photos.glob("*/*"))
    if "rgb" not in settings:
        for file in files:
            Image.open(file).convert("L").save(file)
    work = "data=folder", f"data.path={photos}", "steps=6", "batch_size=8", "lr=0.01"
    folder = command(*work, *settings.split(), "checkpoint.keep=0", recipe=recipe_file("resnet"))
    tool("export", folder, "--format", "timm")
    theirs, logits = by_timm(f"local-dir:{folder}/export/timm", files[:4], 1)
    ours = saved.load(folder)
    images = np.stack(list(map(reader(ours, files), files[:4])))
    assert_close(ours.model.apply(ours.variables, images), logits, 1e-3)
    assert_same_labels(predicted(tool, folder / "export/timm", *files[:4]), theirs)

import json
from functools import partial

import huggingface_hub
import jax
import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

import torch_resnet
from hotloop.inputs import InputError
from hotloop.vision import saved
from hotloop.vision.data import Dataset, Examples
from hotloop.vision.pretrained import initializer, load_into
from hotloop.vision.resnet import ResNet
from hotloop.vision.timm.hub import locate
from support import KEY

PYTORCH = json.loads(torch_resnet.FIXTURE.read_text())
IMAGES = torch_resnet.images()


def starting_point(model, images, key, source):
    model, init = initializer(model, images, source)
    return model, init(key)


def logits(path, classes, depth, width):
    model = ResNet(classes, depth, "imagenet", "imagenet", width, rgb=True)
    variables = load_into(jax.eval_shape(model.init, KEY, IMAGES), model, path, head=True)
    with jax.default_matmul_precision("highest"):
        return jax.jit(model.apply)(variables, IMAGES)


@pytest.mark.parametrize("depth", [18, 50])
def test_logits_match_pytorchs(tmp_path, depth):
    save_file(torch_resnet.small_weights(depth), tmp_path / "model.safetensors")
    actual = logits(locate(str(tmp_path)), 5, depth, 8)
    np.testing.assert_allclose(actual, PYTORCH[f"small{depth}"], atol=1e-3)


@pytest.mark.parametrize("depth", [18, 50])
def test_logits_of_timms_weights_match_pytorchs(depth):
    name = f"timm/resnet{depth}.a1_in1k"
    if not isinstance(
        path := huggingface_hub.try_to_load_from_cache(name, "model.safetensors"), str
    ):
        pytest.skip(f"tests download nothing; first run: hf download {name} model.safetensors")
    actual = logits(locate(path), 1000, depth, 64)[:, ::20]
    np.testing.assert_allclose(actual, PYTORCH[name], atol=1e-3)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float64])
def test_other_dtypes_and_wrapped_names_load(tmp_path, dtype):
    weights = torch_resnet.small_weights(18)
    save_file({f"module.{k}": x.astype(dtype) for k, x in weights.items()}, tmp_path / "w")
    model = ResNet(3, 18, "imagenet", "imagenet", 8)
    params = starting_point(model, IMAGES[..., :1], KEY, str(tmp_path / "w"))[1]["params"]
    np.testing.assert_allclose(params["bn1"]["scale"], weights["bn1.weight"], rtol=1e-2)
    np.testing.assert_array_equal(params["head"]["kernel"], np.zeros((64, 3)))


@pytest.mark.parametrize(
    ("options", "change", "message"),
    [
        ({"depth": 34}, {}, "holds a ResNet-18, so it needs model=resnet18"),
        ({"stem": "cifar"}, {}, "needs model.stem=imagenet"),
        ({"width": 4}, {}, r"has shape \(8,\), where the model has \(4,\)"),
        ({}, {"layer2.1.bn2.bias": None}, "has no layer2.1.bn2.bias"),
        ({}, {"layer1.0.se.fc1.weight": np.zeros(1)}, "not a plain ResNet"),
    ],
)
def test_weights_that_do_not_fit_are_refused(tmp_path, options, change, message):
    weights = torch_resnet.small_weights(18) | change
    save_file({k: x for k, x in weights.items() if x is not None}, tmp_path / "w")
    model = ResNet(3, 18, "imagenet", "imagenet", 8).clone(**options)
    with pytest.raises(InputError, match=message):
        starting_point(model, IMAGES, KEY, str(tmp_path / "w"))


def test_a_pickle_is_not_opened_and_a_mistyped_path_is_not_downloaded(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", pytest.fail)
    (tmp_path / "weights").mkdir()
    (tmp_path / "w.pth").write_bytes(b"\x80\x02cos\nsystem\n")
    with pytest.raises(InputError, match="never opened"):
        starting_point(ResNet(3, 18, "imagenet"), IMAGES, KEY, "w.pth")
    for typo in ("weights/resnet", "wieghts/w.safetensors", "resnet18", "/a/b"):
        with pytest.raises(InputError, match="neither a file nor a name"):
            locate(typo)


HALVES = {"mean": [0.5, 0.5, 0.5], "std": [0.5, 0.5, 0.25]}


def with_config(folder, config, encoding="utf-8"):
    save_file(torch_resnet.small_weights(18), folder / "model.safetensors")
    text = config if isinstance(config, str) else json.dumps(config)
    (folder / "config.json").write_text(text, encoding)
    return starting_point(ResNet(3, 18, "imagenet", "imagenet", 8), IMAGES, KEY, str(folder))


@pytest.mark.parametrize(
    ("config", "encoding"),
    [
        ({"pretrained_cfg": HALVES, "model_args": {"drop_path_rate": 0.1}}, "utf-8"),
        ({"pretrained_cfg": HALVES}, "utf-8-sig"),
        (HALVES, "utf-16"),
    ],
)
def test_pixels_are_scaled_as_the_config_says(tmp_path, config, encoding):
    model, variables = with_config(tmp_path, {"architecture": "resnet18", **config}, encoding)

    def first_layer(model, images):
        _, seen = jax.jit(partial(model.apply, capture_intermediates=True))(variables, images)
        return seen["intermediates"]["conv1"]["__call__"][0]

    scaled = (IMAGES / 255 - HALVES["mean"]) / HALVES["std"]
    unscaling = model.clone(mean=(0, 0, 0), std=(1, 1, 1))
    expected = first_layer(unscaling, 255 * scaled)
    np.testing.assert_allclose(first_layer(model, IMAGES), expected, atol=1e-4)

    examples = Examples(IMAGES, np.zeros(len(IMAGES), np.int32))
    saved.save(model, variables, Dataset(list("abc"), examples, None, examples), tmp_path)
    assert saved.load(tmp_path).model == model


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"architecture": "resnetblur18"}, "describes a resnetblur18"),
        ({"architecture": "resnet18", "model_args": {"act_layer": "silu"}}, "its own act_layer"),
        ({"architecture": "resnet18", "pretrained_cfg": {"std": [1, 0, 1]}}, "std.1"),
        ({"architecture": "resnet18", "pretrained_cfg": {"mean": [0.5, 0.5]}}, "mean.2"),
        ('{"architecture": "res', "is not JSON"),
    ],
)
def test_a_variant_or_a_damaged_config_is_refused(tmp_path, config, message):
    with pytest.raises(InputError, match=message):
        with_config(tmp_path, config)


def test_arguments_that_leave_it_a_plain_resnet_are_accepted(tmp_path):
    arguments = {"in_chans": 3, "num_classes": 5, "output_stride": 32, "act_layer": "relu"}
    assert with_config(tmp_path, {"architecture": "resnet18", "model_args": arguments})[0].rgb


def test_without_timms_config_the_assumption_is_stated(tmp_path, caplog):
    model, _ = with_config(tmp_path, {"lr": 0.1})
    assert (model.rgb, model.mean) == (True, (0.485, 0.456, 0.406))
    assert "ImageNet's mean" in caplog.text

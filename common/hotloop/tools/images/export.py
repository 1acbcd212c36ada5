"""Write a saved model for other programs: as StableHLO, and a ResNet under timm's names too."""

import argparse
import logging
from pathlib import Path

import flatbuffers  # noqa: F401  (which jax.export needs, and does not install)
import jax
import numpy as np
import safetensors.numpy
from jax import export

from hotloop.files import atomic_write, expanded, json_bytes, require_absent
from hotloop.inputs import InputError, first_line
from hotloop.terminal import one_message
from hotloop.tools.images.inference import classifier_for, parser_for
from hotloop.vision import pretrained
from hotloop.vision.cpu_kernel.library import native_only
from hotloop.vision.resnet import ResNet
from hotloop.vision.saved import Classifier
from hotloop.vision.timm import preprocessing

FORMAT = 1
PLATFORMS = "cpu", "cuda", "rocm", "tpu"
MAX_BYTES = 2**31 - 2**24  # of weights, as a FlatBuffer ends at 2 GiB

log = logging.getLogger(__name__)


def main(prog: str | None = None) -> None:
    args = parser(prog, __doc__).parse_args()
    with one_message():
        write(files_for(args), args)


def parser(prog: str | None, description: str | None, *formats: str) -> argparse.ArgumentParser:
    options, choices = parser_for(prog, description), ["stablehlo", "timm", *formats]
    options.add_argument("--format", choices=choices, help="default: all that fit")
    options.add_argument("--out", metavar="DIR", help="default: export/, beside the model")
    return options


def files_for(args: argparse.Namespace) -> dict[str, bytes]:
    classifier, files = classifier_for(args.model, args.trust), dict[str, bytes]()
    if args.format != "timm":
        files |= stablehlo_files(classifier)
    if args.format == "timm" or (not args.format and isinstance(classifier.model, ResNet)):
        files |= timm_files(classifier)
    return files


def write(files: dict[str, bytes], args: argparse.Namespace) -> None:
    source = expanded(args.model)
    beside = source.parent if source.is_file() else source if source.is_dir() else Path()
    out = expanded(args.out or beside / "export")
    require_absent(out, files, "remove them, or choose another --out")
    for name, content in files.items():
        (out / name).parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(out / name) as file:
            file.write(content)
        print(out / name)


def stablehlo_files(classifier: Classifier) -> dict[str, bytes]:
    """A function from any number of uint8 images to logits, with the weights inside it."""
    model, variables, classes, shape = classifier
    if sum(x.nbytes for x in jax.tree.leaves(variables)) > MAX_BYTES:
        raise InputError("the weights are over the limit of 2 GiB for StableHLO")

    @jax.jit
    def logits(images: jax.Array) -> jax.Array:
        # Image by image, as a model that calls len(x) would not take a symbolic batch size.
        arrays = jax.tree.map(jax.numpy.asarray, variables)
        return jax.vmap(lambda image: model.apply(arrays, image[None])[0])(images)

    images = jax.ShapeDtypeStruct((*export.symbolic_shape("batch"), *shape), np.uint8)
    try:
        with native_only(True), jax.default_matmul_precision("highest"):
            for_jax = export.export(logits, platforms=PLATFORMS)(images).serialize()
            # For several platforms, the module has an argument that only JAX knows of.
            module = export.export(logits, platforms=["cpu"])(images).mlir_module_serialized
    except (ValueError, NotImplementedError) as error:  # a callback, or a custom call
        raise InputError(f"this model has no portable form: {first_line(error)}") from error
    _require_same_logits(export.deserialize(for_jax), classifier)

    takes = {"dtype": "uint8", "shape": [None, *shape]}
    about = {"format": FORMAT, "classes": classes, "input": takes, "levels": {**classifier.levels}}
    return {"model.jax": bytes(for_jax), "model.stablehlo": module, "model.json": json_bytes(about)}


def timm_files(classifier: Classifier) -> dict[str, bytes]:
    """A folder as on Hugging Face, for `timm.create_model("local-dir:FOLDER")`."""
    model, variables, classes, (height, width, _) = classifier
    if not isinstance(model, ResNet):
        raise InputError("only hotloop's own ResNets have names in timm: use --format stablehlo")
    if (model.family, model.stem, model.width) != ("imagenet", "imagenet", 64):
        log.warning(
            "timm builds only family=imagenet, stem=imagenet and width=64, and this ResNet has "
            f"{model.family}, {model.stem} and {model.width}. Its weights have timm's names, but "
            "need a PyTorch model of your own."
        )
    tensors = pretrained.as_timms(variables)
    if (first := tensors["conv1.weight"]).shape[1] == 1:  # timm repeats a grey channel
        tensors["conv1.weight"] = np.repeat(first / 3, 3, axis=1)
    mean, std = (model.mean, model.std) if model.rgb else ((0.5,) * 3,) * 2
    settings = preprocessing.Preprocessing(
        input_size=(3, height, width), crop_pct=1, interpolation="bilinear", mean=mean, std=std
    )
    config = {
        "architecture": f"resnet{model.depth}",
        "num_classes": len(classes),
        "label_names": classes,
        "pretrained_cfg": (classifier.timm or settings).model_dump()
        | {"num_classes": len(classes), "first_conv": "conv1", "classifier": "fc"},
    }
    return {
        "timm/model.safetensors": safetensors.numpy.save(tensors, {"format": "pt"}),
        f"timm/{preprocessing.FILE_NAME}": json_bytes(config),
    }


def _require_same_logits(exported: export.Exported, classifier: Classifier) -> None:
    model, variables, _, shape = classifier
    images = np.random.default_rng(0).integers(0, 256, (3, *shape), np.uint8)
    with native_only(True), jax.default_matmul_precision("highest"):
        expected = np.asarray(jax.jit(model.apply)(variables, images), np.float32)
    error = np.abs(np.asarray(exported.call(images), np.float32) - expected).max()
    if not error <= 0.05 * max(np.abs(expected).max(), 1):  # bfloat16 has two digits
        raise InputError(
            f"the exported logits are off by {error:.3g}: does the model mix the images of a batch?"
        )

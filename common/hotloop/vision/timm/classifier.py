"""One of timm's ResNets as a classifier: with its own head, labels and preprocessing."""

import importlib.util
import runpy
from pathlib import Path
from typing import Any

import jax
import numpy as np

from hotloop.inputs import InputError
from hotloop.vision import pretrained
from hotloop.vision.resnet import ResNet
from hotloop.vision.saved import Classifier
from hotloop.vision.timm import hub, preprocessing

IMAGENET_CLASSES = 1000


def load(source: str) -> Classifier:
    """From a name on Hugging Face, or a local copy of its files."""
    path = hub.locate(source)
    tensors = pretrained.read_tensors(path)
    if [np.ndim(tensors.get(name, 0)) for name in ("conv1.weight", "fc.weight")] != [4, 2]:
        raise InputError(f"{path} is neither a run's model, nor a ResNet under timm's names")
    classes, (width, channels, size, _) = len(tensors["fc.weight"]), tensors["conv1.weight"].shape
    stem: Any = "imagenet" if size == 7 else "cifar"
    model = ResNet(classes, pretrained.depth_of(tensors), "imagenet", stem, width, unroll="auto")
    model = preprocessing.as_trained(model, path)
    settings, named = preprocessing.for_inference(path)

    _, height, width = settings.input_size
    image = jax.ShapeDtypeStruct((1, height, width, 3), np.uint8)
    shapes = jax.eval_shape(model.init, jax.random.key(0), image)
    variables = pretrained.load_into(shapes, model, path, head=True)

    labels, aliases = _labels(named, classes)
    classifier = Classifier(model, variables, labels, (height, width, channels))
    classifier.timm, classifier.aliases = settings, aliases
    return classifier


def _labels(named: list[str] | None, classes: int) -> tuple[list[str], dict[str, int]]:
    """Each class's name, and what else a folder of its images may be called."""
    if named and len(named) != classes:
        raise InputError(f"{preprocessing.FILE_NAME} has {len(named)} labels for {classes} classes")
    if named or classes != IMAGENET_CLASSES:
        return named or [str(number) for number in range(classes)], {}
    # TensorFlow Datasets has them. Reading its files spares seconds of imports.
    spec: Any = importlib.util.find_spec("tensorflow_datasets")
    sets = Path(spec.origin).parent / "datasets"
    labels = runpy.run_path(str(sets / "siscore/labels.py"))["IMAGENET_LABELS_LIST"]
    synsets = (sets / "imagenet2012/labels.txt").read_text().split()
    return labels, {synset: number for number, synset in enumerate(synsets)}

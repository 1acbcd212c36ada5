"""What `predict`, `evaluate` and `export` share: opening a model, and running it on images."""

import argparse
import logging
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import jax
import numpy as np

from hotloop.files import expanded
from hotloop.inputs import InputError
from hotloop.run.folder import CONFIG_FILE
from hotloop.vision import saved
from hotloop.vision.data.decode import Pixels, decode_as, span
from hotloop.vision.data.depth import KINDS, Levels, levels_for
from hotloop.vision.scores import PIXELS_PER_BATCH
from hotloop.vision.timm import classifier as timm_classifier

T = TypeVar("T")

log = logging.getLogger(__name__)


def parser_for(prog: str | None, description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=prog, description=description)
    choices = f"a run's folder, its {saved.FILE_NAME}, or a name such as timm/resnet18.a1_in1k"
    parser.add_argument("model", help=choices)
    parser.add_argument("--trust", metavar="CLASS", help="import path of a model of your own")
    return parser


def classifier_for(name: str, trusted: str | None = None) -> saved.Classifier:
    """Only a name that starts with timm/ or hf-hub: reaches the network, never a mistyped path."""
    path = expanded(name)
    file = path / saved.FILE_NAME if path.is_dir() else path
    if trusted:
        sys.path.append(str(Path.cwd()))  # where a thin copy has its model.py
    if not path.exists() and name.startswith(("timm/", "hf-hub:")):
        classifier = timm_classifier.load(name.removeprefix("hf-hub:"))
    elif file.is_file() and not saved.is_ours(file):
        classifier = timm_classifier.load(str(file))
    elif not file.exists() and (path / "0" / CONFIG_FILE).exists():
        raise InputError(f"{path} holds a sweep: name one of its members, such as {path / '0'}")
    elif not path.exists():
        raise InputError(
            f"there is no saved model at {path}, and it is no name like timm/resnet18.a1_in1k"
        )
    else:
        classifier = saved.load(path, trusted)
    if not all(np.isfinite(x).all() for x in jax.tree.leaves(classifier.variables)):
        raise InputError(f"{name} has diverged: its weights are not finite. Try its best/")
    return classifier


def reader(classifier: saved.Classifier, files: Sequence[Path]) -> Callable[[Path], Pixels]:
    """From one of these files to the pixels that the model takes."""
    levels = levels_of(classifier, files)
    return lambda file: decode_as(file, classifier.image_shape, levels, classifier.fit)


def levels_of(classifier: saved.Classifier, files: Sequence[Path]) -> Levels:
    spans = np.full((len(files), 3), -1.0)
    for row, file in enumerate(files):
        with suppress(InputError):  # it is named when its turn comes
            spans[row] = span(file)
    # For a kind of pixel that the model was not trained on, these images decide.
    levels = levels_for(spans, files, classifier.levels)
    for kind in filter(lambda kind: kind in levels and kind not in classifier.levels, KINDS):
        message = "The model has seen no %s images. In these, %g is taken as black and %g as white."
        log.warning(message, kind, *levels[kind])
    return levels


def log_probabilities(
    classifier: saved.Classifier, items: Sequence[T], read: Callable[[T], Pixels]
) -> Iterator[tuple[T, np.ndarray]]:
    """Of each class, for each item that can be read. The others are named in a warning."""
    model, variables, _, shape = classifier

    @jax.jit
    def predict(variables: Any, images: jax.Array) -> jax.Array:
        with jax.default_matmul_precision("highest"):  # a GPU's default, TF32, has three digits
            return jax.nn.log_softmax(model.apply(variables, images))

    variables = jax.device_put(variables)
    size = int(np.clip(PIXELS_PER_BATCH // (shape[0] * shape[1]), 1, 64))
    for start in range(0, len(items), size):
        batch, found = np.zeros((size, *shape), np.uint8), list[T]()  # one shape compiles once
        for item in items[start : start + size]:
            try:
                batch[len(found)] = read(item)
                found.append(item)
            except InputError as error:
                log.warning("%s", error)
        for item, row in zip(found, np.asarray(predict(variables, batch)), strict=False):
            if np.isnan(row).any():
                raise InputError(f"the model has diverged: its output for {item} is not finite")
            yield item, row

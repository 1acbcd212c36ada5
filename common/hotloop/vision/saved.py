"""model.safetensors: a classifier's arrays, and a JSON text that says how to build it."""

import base64
import dataclasses
import json
import logging
import os
import pkgutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, cast

import flax.linen as nn
import jax
import numpy as np
import safetensors.numpy
from flax.traverse_util import flatten_dict, unflatten_dict
from pydantic import BaseModel, Field

from hotloop.files import atomic_write, expanded
from hotloop.inputs import InputError
from hotloop.reading import parse_description
from hotloop.run import model_file
from hotloop.run.probe import Probe, fixed_bytes
from hotloop.vision.data import Dataset
from hotloop.vision.data.decode import Fit, Side
from hotloop.vision.data.depth import FULL, Levels
from hotloop.vision.data.holdout.splits import Keys
from hotloop.vision.models import CNN, MLP
from hotloop.vision.network import Network, Pixels
from hotloop.vision.resnet import ResNet

if TYPE_CHECKING:
    from hotloop.vision.timm.preprocessing import Preprocessing

FORMAT = 4
FILE_NAME = model_file.FILE
MOST_HASHES = 4_000_000  # safetensors limits a header to 100 MB
_OURS: dict[str, type[nn.Module]] = {"mlp": MLP, "cnn": CNN, "resnet": ResNet}

log = logging.getLogger(__name__)


class ClassifierMetadata(BaseModel):
    format: int
    model: str  # a name in _OURS, or the import path of the user's own
    arguments: dict[str, Any]
    classes: list[str]
    image_shape: tuple[Side, Side, Annotated[int, Field(ge=1, le=4096)]]
    levels: dict[str, tuple[float, float]] = dict(FULL)  # only of the kinds that it was trained on
    pixels: Pixels | None = None  # of a `Network`; else it is a Linen module
    lists: list[str] = []  # the arguments that are lists, where the others were tuples
    probe: Probe | None = None  # its logits for an image of noise, from format 4


class _Parts(NamedTuple):
    model: Any
    variables: Any
    classes: list[str]
    image_shape: tuple[int, int, int]


class Classifier(_Parts):
    # These are not fields, as callers unpack the four.
    levels: Levels = FULL
    timm: "Preprocessing | None" = None  # if its images are cropped as timm says, and not as ours
    aliases: Mapping[str, int] = MappingProxyType({})  # other names of its classes

    @property
    def fit(self) -> Fit | None:
        return self.timm.cropped if self.timm else None


def save(model: nn.Module | Network, variables: Any, dataset: Dataset, folder: Path) -> None:
    if isinstance(model, Network) and type(model.module) in _OURS.values():
        model = cast(nn.Module, model.module)
    variables = jax.device_get(variables)
    probe = Probe.of(model.apply, variables, fixed_bytes(1, *dataset.train.images.shape[1:]))
    description: dict[str, Any] = {
        "format": FORMAT,
        **(_of_network(model) if isinstance(model, Network) else _of_module(model)),
        "classes": dataset.classes,
        "image_shape": dataset.train.images.shape[1:],
        "levels": dict(dataset.levels),
        "probe": probe and probe.model_dump(),
        "trained_on": _hashes_of(dataset),
    }
    if not _is_json(description["arguments"]):
        log.warning("The model's arguments are not plain values, so predict cannot rebuild it.")
    arrays = {
        name: np.asarray(x, order="C") for name, x in flatten_dict(variables, sep="/").items()
    }
    with atomic_write(folder / FILE_NAME) as file:
        file.write(
            safetensors.numpy.save(arrays, {"hotloop": json.dumps(description, default=str)})
        )


def load(path: str | os.PathLike[str], trusted: str | None = None) -> Classifier:
    """From a run's folder or its file. A model of the user's own is imported only if `trusted`."""
    path = expanded(path)
    if path.is_dir():
        path /= FILE_NAME
    about = description_of(path)
    with _opened(path) as file:
        arrays = {name: file.get_tensor(name) for name in list(file.keys())}
        model = _build(about, trusted)
        image = jax.ShapeDtypeStruct((1, *about.image_shape), np.uint8)
        expected = jax.eval_shape(model.init, jax.random.key(0), image)
        shapes = {name: x.shape for name, x in flatten_dict(expected, sep="/").items()}
        outputs = jax.eval_shape(model.apply, expected, image).size
        if shapes != {k: x.shape for k, x in arrays.items()} or outputs != len(about.classes):
            raise InputError("its arrays do not fit the model that it describes")
    variables, noise = unflatten_dict(arrays, sep="/"), fixed_bytes(1, *about.image_shape)
    if about.probe and not about.probe.is_met_by(model.apply, variables, noise):
        raise InputError(
            f"{path} was trained in a model that gives other outputs than this {target_of(about)}. "
            "Use the code that trained it, as it was then."
        )
    classifier = Classifier(model, variables, about.classes, about.image_shape)
    classifier.levels = about.levels
    return classifier


def load_model(path: str | os.PathLike[str], trust: str | None = None) -> Any:
    """A Linen module and its variables, an NNX model, or an Equinox one (and its state, if any)."""
    model, variables, _, _ = load(path, trust)
    return model.restored(variables) if isinstance(model, Network) else (model, variables)


def target_of(about: ClassifierMetadata) -> str:
    """The import path of its class."""
    kind = _OURS.get(about.model)
    return f"{kind.__module__}.{kind.__name__}" if kind else about.model


def is_ours(path: Path) -> bool:
    with _opened(path) as file:
        return "hotloop" in (file.metadata() or {})


def description_of(path: Path) -> ClassifierMetadata:
    """Reading it runs no code."""
    if not path.is_file():
        raise InputError(f"there is no saved model at {path}")
    with _opened(path) as file:
        if "hotloop" not in (metadata := file.metadata() or {}):
            raise InputError("it was not saved by an image recipe")
        return parse_description(metadata["hotloop"], ClassifierMetadata, FORMAT)


def keys_in(description: Mapping[str, Any]) -> Keys | None:
    """The hashes of the images that it was trained on, if it has them."""
    if not (text := description.get("trained_on")):
        return None
    try:
        return np.frombuffer(base64.b64decode(text), "<u8").astype(np.uint64)
    except (TypeError, ValueError) as error:
        raise InputError("the saved model's list of training images is damaged") from error


def _hashes_of(dataset: Dataset) -> str | None:
    """No fingerprints, as those show a little of each picture, and this file is for sharing."""
    keys = dataset.holdout_or_default().trained_keys.astype("<u8")
    return base64.b64encode(keys.tobytes()).decode() if len(keys) <= MOST_HASHES else None


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            yield file
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except (safetensors.SafetensorError, ValueError, TypeError) as error:
        raise InputError(f"{path} is damaged, or no saved model ({error})") from error


def _of_network(model: Network) -> dict[str, Any]:
    # A target such as `partial(ResNet, block=Block)` brings its own keywords again.
    own: dict[str, Any] = {}
    with suppress(ImportError, AttributeError, ValueError):
        own = pkgutil.resolve_name(model.name).keywords
    arguments = {k: x for k, x in model.arguments.items() if k not in own or x is not own[k]}
    lists = [name for name, value in arguments.items() if isinstance(value, list)]
    described = {"model": model.name, "arguments": arguments, "lists": lists}
    return {**described, "pixels": model.pixels}


def _of_module(model: nn.Module) -> dict[str, Any]:
    kind, ours = type(model), {kind: name for name, kind in _OURS.items()}
    fields = [f for f in dataclasses.fields(model) if f.name not in ("parent", "name")]
    values = {f.name: getattr(model, f.name) for f in fields}
    # A default that JSON cannot hold, such as a function, comes back by itself.
    arguments = {
        f.name: values[f.name]
        for f in fields
        if values[f.name] is not f.default or _is_json(f.default)
    }
    name = ours.get(kind, f"{kind.__module__}.{kind.__qualname__}")
    return {"model": name, "arguments": arguments}


def _build(about: ClassifierMetadata, trusted: str | None) -> Any:
    if about.model not in _OURS and about.model != trusted:
        raise InputError(
            f"it needs the class {about.model}. If that is yours, add --trust {about.model}"
        )
    try:
        kind = _OURS.get(about.model) or pkgutil.resolve_name(about.model)
    except (ImportError, AttributeError) as error:
        raise InputError(f"cannot import {about.model}: {error}") from error
    given = {k: x if k in about.lists else _hashable(x) for k, x in about.arguments.items()}
    if not about.pixels:
        return kind(**given)
    return Network(
        partial(kind, **given), len(about.classes), about.image_shape, "all", about.pixels
    )


def _hashable(value: Any) -> Any:
    return tuple(map(_hashable, value)) if isinstance(value, list) else value


def _is_json(value: Any) -> bool:
    try:
        json.dumps(value)
    except TypeError:
        return False
    return True

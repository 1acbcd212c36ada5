"""model.safetensors for a pytree of arrays, such as an NNX model, under a checkpoint's names."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from pydantic import BaseModel

from hotloop.files import atomic_write
from hotloop.inputs import InputError, first_line
from hotloop.keys import to_numpy
from hotloop.reading import parse_description
from hotloop.run.checkpointing.arrays import named_arrays, restore_into
from hotloop.run.probe import Probe, fixed_bytes

FILE, FORMAT = "model.safetensors", 2


class WeightsMetadata(BaseModel):
    format: int
    probe: Probe | None = None
    probe_shape: tuple[int, ...] = ()


class OtherModel(InputError):
    """The weights were trained in a model that computes something else."""


def save_model(model: Any, folder: Path, input_shape: tuple[int, ...] | None = None) -> None:
    """With the shape of the bytes that `model` is called on, `load_model` can tell another."""
    model, description = jax.device_get(model), WeightsMetadata(format=FORMAT)
    if input_shape:
        description.probe = Probe.of(_called, model, fixed_bytes(*input_shape))
        description.probe_shape = input_shape
    arrays = {name: to_numpy(x) for name, x in named_arrays(model, "model").items()}
    with atomic_write(folder / FILE) as file:
        file.write(safetensors.numpy.save(arrays, {"hotloop": description.model_dump_json()}))


def load_model(template: Any, folder: Path) -> Any:
    """`template`, which needs only shapes, with the saved weights."""
    description, (arrays, _) = description_in(folder), read_arrays(folder / FILE)
    blank = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), template)
    try:
        model = restore_into({"model": blank}, arrays)["model"]
    except InputError as error:
        raise OtherModel(f"the weights in {folder} are those of another model") from error
    probe, shape = description.probe, description.probe_shape
    if probe and not probe.is_met_by(_called, model, fixed_bytes(*shape)):
        raise OtherModel(f"the model that was trained in {folder} gives other outputs than this")
    return model


def description_in(folder: Path) -> WeightsMetadata:
    if not (path := folder / FILE).is_file():
        raise InputError(f"{folder} has no {FILE}: name the folder of a run that has ended")
    with _opened(path) as file:
        return parse_description(file.metadata()["hotloop"], WeightsMetadata, FORMAT)


def read_description(path: Path) -> dict[str, Any]:
    """Of any recipe's saved model."""
    with _opened(path) as file:
        return dict(json.loads(file.metadata()["hotloop"]))


def read_arrays(path: Path) -> tuple[dict[str, NDArray[Any]], dict[str, Any]]:
    """Of any recipe's saved model, named as in a checkpoint, and its description."""
    with _opened(path) as file:
        arrays = {f"state.{n.replace('/', '.')}": file.get_tensor(n) for n in list(file.keys())}
    if not all(np.isfinite(x).all() for x in arrays.values()):
        raise InputError(f"{path} has diverged: its weights are not finite. Try its best/")
    return arrays, read_description(path)


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            yield file
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
        message = f"{path} cannot be read as a run's saved model: {first_line(error)}"
        raise InputError(message) from error


def _called(model: Any, inputs: Any) -> Any:
    return model(inputs)

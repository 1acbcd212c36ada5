"""model.safetensors for a pytree of arrays, such as an NNX model, under a checkpoint's names."""

import json
from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors.numpy
from pydantic import BaseModel

from hotloop.files import atomic_write
from hotloop.inputs import InputError, first_line
from hotloop.reading import parse_description
from hotloop.run.checkpoints import as_arrays, restore_into

FILE, FORMAT = "model.safetensors", 1


class Description(BaseModel):
    format: int


def save_model(model: Any, folder: Path) -> None:
    arrays = {name.removeprefix("state."): x for name, x in as_arrays({"model": model}).items()}
    with atomic_write(folder / FILE) as file:
        file.write(safetensors.numpy.save(arrays, {"hotloop": json.dumps({"format": FORMAT})}))


def load_model(template: Any, folder: Path) -> Any:
    """`template`, which needs only shapes, with the saved weights."""
    if not (path := folder / FILE).is_file():
        raise InputError(f"{folder} has no {FILE}: name the folder of a run that has ended")
    try:
        with safetensors.safe_open(path, "numpy") as file:
            parse_description((file.metadata() or {})["hotloop"], Description, FORMAT)
            arrays = {f"state.{name}": file.get_tensor(name) for name in list(file.keys())}
    except (safetensors.SafetensorError, KeyError, ValueError) as error:
        raise InputError(f"{path} cannot be read: {first_line(error)}") from error
    if not all(np.isfinite(x).all() for x in arrays.values()):
        raise InputError(f"{path} has diverged: its weights are not finite. Try its best/")
    blank = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), template)
    return restore_into({"model": blank}, arrays)["model"]

"""The checkpoints/ folder: a folder for each saved step.

In it, state/ is an Orbax checkpoint of arrays by name, and about.json has all else for a resume.
"""

import json
import re
import shutil
import time
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from hotloop.files import atomic_write
from hotloop.inputs import InputError, first_line
from hotloop.loop import Status, Timing, static
from hotloop.loop.keys import to_numpy, wrap_keys_like
from hotloop.run.array_store import Arrays, load_arrays, save_arrays
from hotloop.run.identity import Identity

FORMAT = 2
_NO_FAULT_OF_THE_FILES = re.compile(
    "Too many open files|No space left|start new thread|RESOURCE_EXHAUSTED|PERMISSION_DENIED"
)


class About(BaseModel):
    format: int = FORMAT
    step: int
    status: Status
    best_step: int | None
    report: dict[str, int | float]
    timing: Timing
    rows: list[dict[str, int | float]]  # of metrics.csv, up to this step
    config: dict[str, Any]
    data: int | None  # this and the next two are its `Identity`
    parts: dict[str, Any] = {}
    trained: list[int] = []
    warnings: list[str] = []

    @property
    def identity(self) -> Identity:
        return Identity(self.data, self.parts, self.trained)


class Damaged(Exception):
    """A checkpoint cannot be read, or is not what was written."""


class Checkpoints:
    def __init__(self, run_folder: Path) -> None:
        self.folder = run_folder.absolute() / "checkpoints"

    def steps(self) -> list[int]:
        """Newest first. A folder gets its plain name only once it is complete."""
        names = (path.name for path in self.folder.glob("*"))
        return sorted((int(name) for name in names if re.fullmatch("[0-9]+", name)), reverse=True)

    def write(self, state: Any, about: About) -> None:
        """It gets its name, and replaces one of the same step, only once it has been read back."""
        arrays, record = as_arrays(state), about.model_dump()
        record["checksum"] = _checksum(arrays, record)
        path, draft = self.folder / str(about.step), self.folder / f"{about.step}.draft"
        self.sweep_up()
        try:
            save_arrays(draft / "state", arrays)
            with atomic_write(draft / "about.json") as file:
                file.write(json.dumps(record).encode())
            del arrays
            self._read(draft, about.step)
            self._discard(path)
            draft.rename(path)
        finally:
            self.sweep_up()

    def read(self, step: int) -> tuple[Arrays, About]:
        return self._read(self.folder / str(step), step)

    def _read(self, path: Path, step: int) -> tuple[Arrays, About]:
        try:
            record = json.loads((path / "about.json").read_bytes())
            if record["format"] > FORMAT:
                raise InputError(
                    f"{path} has format {record['format']}, and this hotloop reads {FORMAT}: "
                    "upgrade it"
                )
            arrays, about = load_arrays(path / "state"), About.model_validate(record)
        except (InputError, PermissionError, MemoryError):
            raise
        except Exception as error:  # Orbax and TensorStore raise errors of many kinds
            if _NO_FAULT_OF_THE_FILES.search(str(error)):
                raise InputError(f"{path} cannot be read now: {first_line(error)}") from error
            raise Damaged(first_line(error)) from error
        if record.pop("checksum", None) != _checksum(arrays, record) or about.step != step:
            raise Damaged("its checksum is wrong")
        return arrays, about

    def set_aside(self, step: int) -> Path:
        return (self.folder / str(step)).rename(self.folder / f"damaged-{step}-{time.time_ns()}")

    def prune(self, latest: int, best: int | None) -> None:
        for step in self.steps()[latest:]:
            if step != best:
                self._discard(self.folder / str(step))

    def sweep_up(self) -> None:
        """Remove what a failed or killed save has left."""
        for draft in self.folder.glob("[0-9]*.draft*"):
            shutil.rmtree(draft, ignore_errors=True)

    def _discard(self, path: Path) -> None:
        if path.exists():  # renamed first, so that a kill leaves no half of a checkpoint
            shutil.rmtree(path.rename(path.with_suffix(".draft-old")), ignore_errors=True)


def as_arrays(state: Any) -> Arrays:
    """On the host, by name. Orbax refuses empty arrays, and they hold nothing."""
    leaves = jax.tree.leaves_with_path(static.split(state)[0])
    return {name_of(path): to_numpy(x) for path, x in leaves if np.size(x)}


def restore_into(template: Any, arrays: Arrays) -> Any:
    """`template` with these values. Orbax would cast another dtype without a word."""
    wanted = as_arrays(template)
    leaves = jax.tree.leaves_with_path(template)
    settings = {name_of(path) for path, x in leaves if static.is_number(x)}  # of Equinox modules
    for name in sorted({*wanted, *(arrays.keys() - settings)}):
        ours, stored = _describe(wanted.get(name)), _describe(arrays.get(name))
        if ours != stored:
            raise InputError(
                f"the checkpoint does not fit: its {name} is {stored}, and the recipe's is {ours}"
            )

    def restored(path: Any, x: Any) -> Any:
        return wrap_keys_like(x, arrays[name_of(path)]) if name_of(path) in wanted else x

    return jax.tree.map_with_path(restored, template)


def name_of(path: Any) -> str:
    return "state" + "".join(f".{jax.tree_util.keystr((key,), simple=True)}" for key in path)


def _describe(array: NDArray[Any] | None) -> str:
    return "absent" if array is None else f"{array.dtype}{list(array.shape)}"


def _checksum(arrays: Arrays, record: Mapping[str, Any]) -> int:
    checksum = zlib.crc32(json.dumps(record, sort_keys=True).encode())
    for name in sorted(arrays):
        checksum = zlib.crc32(arrays[name].tobytes(), checksum)
    return checksum

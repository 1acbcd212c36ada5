"""`restore`: a stored run's state, for use outside the run."""

import difflib
import logging
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal, TypeVar

import numpy as np

from hotloop import sharding
from hotloop.files import expanded
from hotloop.inputs import InputError
from hotloop.loop import static
from hotloop.run.checkpointing.arrays import (
    Source,
    fits,
    named_arrays,
    placed_as,
    replaced,
    type_of,
)
from hotloop.run.checkpointing.checkpoints import Checkpoint, Checkpoints
from hotloop.run.checkpointing.records import Damaged

Step = int | Literal["last", "best"]
T = TypeVar("T")

log = logging.getLogger(__name__)


def restore(
    folder: str | os.PathLike[str], state: Any = None, *, step: Step = "last", part: str = ""
) -> Any:
    """A copy of `state` with the values of a run's checkpoint, which may hold more.

    Args:
        state: any pytree, such as an NNX or Equinox model. Its arrays are matched by their paths,
            and keep their shardings. With None, the result is nested dicts of NumPy arrays.
        part: the path of `state` within the run's, such as "params" or "opt_state.0".
    """
    root = f"state.{part}".removesuffix(".")

    def load(checkpoint: Checkpoint) -> Any:
        arrays = checkpoint.arrays
        return _nested(arrays, root) if state is None else _filled(state, arrays, root)

    return from_checkpoint(expanded(folder), step, load, together=sharding.has_split(state))


def from_checkpoint(
    folder: Path, step: Step, load: Callable[[Checkpoint], T], *, together: bool
) -> T:
    """What `load` makes of a run's checkpoint, or of the very one that `folder` names."""
    if folder.parent.name == "checkpoints" and folder.name.isdecimal():
        folder, step = folder.parents[1], int(folder.name)
    checkpoints = Checkpoints(folder)
    if not (steps := checkpoints.steps()):
        sweep = Checkpoints(folder / "0").steps()
        hint = f": it is a sweep's, so name a member, such as {folder / '0'}" if sweep else ""
        raise InputError(f"{folder} is not the folder of a run that has a sound checkpoint{hint}")
    if step == "best":
        step = from_checkpoint(folder, "last", lambda x: x.about.best_step or 0, together=together)
        if not step:
            raise InputError(f"{folder} has no best checkpoint: its chunks had no objective")
    if step not in ("last", *steps):
        raise InputError(f"{folder} has checkpoints of the steps {steps[::-1]}, not of {step!r}")
    for each in steps if step == "last" else [int(step)]:
        try:
            return loaded(checkpoints, each, load, together=together)
        except Damaged as damage:
            log.warning("Checkpoint %d of %s is damaged (%s)", each, folder, damage)
    raise InputError(f"{folder} is not the folder of a run that has a sound checkpoint")


def loaded(
    checkpoints: Checkpoints, step: int, load: Callable[[Checkpoint], T], *, together: bool
) -> T:
    """If all processes load it `together`, damage to the shards of one is damage for all."""
    try:
        with checkpoints.opened(step) as checkpoint:
            value = load(checkpoint)
    except Damaged:
        if together:
            sharding.everywhere(False)
        raise
    if together and not sharding.everywhere(True):
        raise Damaged("another process could not read its shards")
    return value


def _filled(state: Any, arrays: Mapping[str, Source], root: str) -> Any:
    carried = named_arrays(state, root)

    def restored(name: str, leaf: Any) -> Any:
        if name not in carried and not (static.is_number(leaf) and name in arrays):
            return leaf
        if name not in arrays:
            raise InputError(_absent(name, arrays))
        stored = arrays[name]
        if static.is_number(leaf) and np.can_cast(stored.dtype, type(leaf), "same_kind"):
            stored = np.asarray(stored[...], type(leaf))
        if not fits(leaf, stored):
            raise InputError(
                f"the checkpoint's {name} is {type_of(stored)}, and yours is {type_of(leaf)}"
            )
        array = placed_as(leaf, stored)
        return array.item() if static.is_number(leaf) else array

    return replaced(state, restored, root)


def _nested(arrays: Mapping[str, Source], prefix: str) -> Any:
    if prefix in arrays:
        return arrays[prefix][...]
    within = (name.removeprefix(f"{prefix}.") for name in arrays if name.startswith(f"{prefix}."))
    if not (keys := sorted({name.partition(".")[0] for name in within})):
        raise InputError(_absent(prefix, arrays))
    return {key: _nested(arrays, f"{prefix}.{key}") for key in keys}


def _absent(name: str, arrays: Mapping[str, Source]) -> str:
    tail = name.removeprefix("state")
    if parts := [each.removesuffix(tail) for each in arrays if tail and each.endswith(tail)]:
        hint = f'Try part="{min(parts, key=len).removeprefix("state.")}"'
    else:
        hint = f"The nearest are {', '.join(difflib.get_close_matches(name, arrays, cutoff=0))}"
    return f"the checkpoint has no {name}. {hint}."

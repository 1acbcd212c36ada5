"""`restore`: a stored run's state, for use outside the run."""

import difflib
import logging
import os
from pathlib import Path
from typing import Any, Literal

import jax
import numpy as np
from numpy.typing import NDArray

from hotloop.files import expanded
from hotloop.inputs import InputError
from hotloop.loop import static
from hotloop.loop.keys import bits_of, wrap_keys_like
from hotloop.run.array_store import Arrays
from hotloop.run.checkpoints import About, Checkpoints, Damaged, name_of

Step = int | Literal["last", "best"]

log = logging.getLogger(__name__)


def restore(
    folder: str | os.PathLike[str], state: Any = None, *, step: Step = "last", part: str = ""
) -> Any:
    """A copy of `state` with the values of a run's checkpoint, which may hold more.

    Args:
        state: any pytree, such as an NNX or Equinox model. Its arrays are matched by their paths.
            With None, the result is nested dicts of NumPy arrays.
        part: the path of `state` within the run's, such as "params" or "opt_state.0".
    """
    arrays, _ = read_checkpoint(expanded(folder), step)
    prefix = f"state.{part}".removesuffix(".")
    if state is None:
        return _nested(arrays, prefix)

    def restored(path: Any, like: Any) -> Any:
        name = prefix + name_of(path).removeprefix("state")
        if 0 in np.shape(like):
            return like
        if name not in arrays:
            raise InputError(_absent(name, arrays))
        return _as(like, arrays[name], name)

    wanted, rest = static.split(state)
    return static.join(jax.tree.map_with_path(restored, wanted), rest)


def read_checkpoint(folder: Path, step: Step = "last") -> tuple[Arrays, About]:
    """Of a run's folder, or of the very checkpoint that is named."""
    if folder.parent.name == "checkpoints" and folder.name.isdecimal():
        folder, step = folder.parents[1], int(folder.name)
    checkpoints = Checkpoints(folder)
    if not (steps := checkpoints.steps()):
        sweep = Checkpoints(folder / "0").steps()
        hint = f": it is a sweep's, so name a member, such as {folder / '0'}" if sweep else ""
        raise InputError(f"{folder} is not the folder of a run that has a sound checkpoint{hint}")
    if step == "best" and not (step := read_checkpoint(folder)[1].best_step or 0):
        raise InputError(f"{folder} has no best checkpoint: its chunks reported no objective")
    if step not in ("last", *steps):
        raise InputError(f"{folder} has checkpoints of the steps {steps[::-1]}, not of {step!r}")
    for each in steps if step == "last" else [int(step)]:
        try:
            return checkpoints.read(each)
        except Damaged as damage:
            log.warning("Checkpoint %d of %s is damaged (%s)", each, folder, damage)
    raise InputError(f"{folder} is not the folder of a run that has a sound checkpoint")


def _as(like: Any, array: NDArray[Any], name: str) -> Any:
    """Of the kind of `like`, and on its devices."""
    on_host = not isinstance(like, jax.Array | jax.ShapeDtypeStruct)
    if static.is_number(like) and np.can_cast(array.dtype, type(like), "same_kind"):
        array = array.astype(type(like))
    ours = np.asarray(like) if on_host else jax.eval_shape(bits_of, like)
    if (array.shape, array.dtype) != (ours.shape, ours.dtype):
        raise InputError(
            f"the checkpoint's {name} is {array.dtype}{list(array.shape)}, and yours is "
            f"{ours.dtype}{list(ours.shape)}"
        )
    if on_host:
        return array.item() if static.is_number(like) else array
    return jax.device_put(wrap_keys_like(like, array), like.sharding)


def _nested(arrays: Arrays, prefix: str) -> Any:
    if prefix in arrays:
        return arrays[prefix]
    within = (name.removeprefix(f"{prefix}.") for name in arrays if name.startswith(f"{prefix}."))
    if not (keys := sorted({name.partition(".")[0] for name in within})):
        raise InputError(_absent(prefix, arrays))
    return {key: _nested(arrays, f"{prefix}.{key}") for key in keys}


def _absent(name: str, arrays: Arrays) -> str:
    tail = name.removeprefix("state")
    if parts := [each.removesuffix(tail) for each in arrays if tail and each.endswith(tail)]:
        hint = f'Try part="{min(parts, key=len).removeprefix("state.")}"'
    else:
        hint = f"The nearest are {', '.join(difflib.get_close_matches(name, arrays, cutoff=0))}"
    return f"the checkpoint has no {name}. {hint}."

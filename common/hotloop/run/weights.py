"""`init`: a new run that begins with the weights of a stored one."""

import logging
from pathlib import Path
from typing import Any

import jax
import numpy as np

from hotloop.inputs import InputError
from hotloop.run.array_store import Arrays
from hotloop.run.checkpoints import About, Checkpoints, Damaged, name_of
from hotloop.run.identity import Identity

# The fields of a state that are taken over. The optimizer and the schedule start afresh.
FIELDS = "params", "frozen", "batch_stats", "smoothed"
_UNFAIR = (
    "may not be in this training set. If they are held out now, even in another format, this "
    "run's scores are too good."
)

log = logging.getLogger(__name__)


def has_weights(state: Any) -> bool:
    return bool(_weights(state))


def with_weights(state: Any, data: Identity, folder: Path) -> Any:
    """A weight of another shape, such as the head for other classes, keeps its first value."""
    if not (wanted := _weights(state)):
        raise InputError(f"init needs a state with a field among {', '.join(FIELDS)}")
    arrays, about = _latest(folder)
    taken = {name: found for name, x in wanted.items() if (found := _match(name, x, arrays))}
    if not taken:
        raise InputError(f"init={folder}: none of its weights fits this model")
    if fresh := [name.removeprefix("state.") for name in wanted if name not in taken]:
        message = "%d of %d weight arrays are not in %s with their shape, and start afresh: %s"
        log.warning(message, len(fresh), len(wanted), folder, ", ".join(fresh[:4]))
    elif about.parts.get("classes", classes := data.parts.get("classes")) != classes:
        log.warning("%s had other classes. Its outputs keep their places, not their names.", folder)
    if _may_have_seen_more(about, data):
        log.warning("The weights of %s were trained on examples that %s", folder, _UNFAIR)
    log.info("Starting from the weights of %s at step %d", folder, about.step)

    def replaced(path: Any, x: Any) -> Any:
        name = taken.get(name_of(path))
        return arrays[name].astype(jax.numpy.result_type(x)) if name else x

    return jax.tree.map_with_path(replaced, state)


def _may_have_seen_more(about: About, data: Identity) -> bool:
    """An image that was edited or saved again has a new hash, and so may have changed splits."""
    if any(_UNFAIR in warning for warning in about.warnings):  # as had the run before it
        return True
    if about.trained and len(data.trained):
        return not np.isin(np.array(about.trained, np.uint64), data.trained).all()
    return bool(data.changes_since(about.identity))


def _weights(state: Any) -> dict[str, Any]:
    named = {name_of(path): x for path, x in jax.tree.leaves_with_path(state)}
    return {name: x for name, x in named.items() if name.partition(".")[2].split(".")[0] in FIELDS}


def _match(name: str, like: Any, arrays: Arrays) -> str | None:
    """What was frozen may now be trained, and the other way round."""
    thawed, frozen = (
        name.replace(".frozen.", ".params.", 1),
        name.replace(".params.", ".frozen.", 1),
    )
    stored = (each for each in (name, thawed, frozen) if each in arrays)
    return next((each for each in stored if arrays[each].shape == jax.numpy.shape(like)), None)


def _latest(folder: Path) -> tuple[Arrays, About]:
    """Of a run's folder, or of the very checkpoint that is named."""
    if folder.parent.name == "checkpoints" and folder.name.isdecimal():
        checkpoints, steps = Checkpoints(folder.parents[1]), [int(folder.name)]
    else:
        steps = (checkpoints := Checkpoints(folder)).steps()
    for step in steps:
        try:
            return checkpoints.read(step)
        except Damaged as damage:
            log.warning("Checkpoint %d of %s is damaged (%s)", step, folder, damage)
    raise InputError(f"init={folder} is not the folder of a run that has a sound checkpoint")

"""`init`: a new run that begins with the weights of a stored one."""

import json
import logging
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import safetensors

from hotloop.inputs import InputError, first_line
from hotloop.loop import static
from hotloop.run.array_store import Arrays
from hotloop.run.checkpoints import About, Checkpoints, name_of
from hotloop.run.folder import BEST, CONFIG_FILE
from hotloop.run.identity import Identity
from hotloop.run.restoring import read_checkpoint

# The fields of a state that are taken over. The optimizer and the schedule start afresh.
FIELDS = "params", "frozen", "batch_stats", "smoothed", "model"
MODEL_FILE = "model.safetensors"
_FIELD = re.compile(r"^state\.(params|frozen|batch_stats)\.((params|batch_stats)\.)?")
_UNFAIR = "this run's scores are too good."

log = logging.getLogger(__name__)


class Stored(NamedTuple):
    arrays: Arrays
    classes: list[str]
    about: About | None  # None if there is only a saved model


def has_weights(state: Any) -> bool:
    return bool(_weights(state))


def with_weights(state: Any, identity: Identity, source: Path, data: Any = None) -> Any:
    """A weight of another shape keeps its first value.

    If `data` has `class_axes`, which names the head's arrays, each class keeps its own outputs.
    """
    if not (wanted := _weights(state)):
        raise InputError(f"init needs a state with a field among {', '.join(FIELDS)}")
    stored, classes = _read(source), identity.parts.get("classes", [])
    axes = getattr(data, "class_axes", {})
    # What was frozen may now be trained, and the other way round.
    by_bare_name = {_bare(name): x for name, x in stored.arrays.items()}
    head, taken = [name for name in wanted if _bare(name) in axes], {}
    for name, first in wanted.items():
        found = stored.arrays.get(name, by_bare_name.get(_bare(name)))
        if found is not None and name in head:
            found = _by_class(found, stored.classes, first, classes, axes[_bare(name)])
        elif found is not None and axes:
            found = _for_channels(found, np.shape(first))
        if found is not None and found.shape == np.shape(first):
            taken[name] = found.astype(jax.numpy.result_type(first))

    fresh = [name for name in wanted if name not in taken]
    no_body = taken.keys() <= set(head) and len(head) < len(wanted)
    stays_random = any(re.match(r"state\.frozen\.(?!batch_stats)", name) for name in fresh)
    if not taken or no_body or stays_random:
        raise InputError(f"init={source}: its weights do not fit this model{_model_of(stored)}")
    if fresh:
        names = ", ".join(map(_bare, fresh[:4]))
        message = "%d of %d weight arrays are not in %s with their shape, and start afresh: %s%s"
        log.warning(message, len(fresh), len(wanted), source, names, _model_of(stored))
    elif stored.classes and classes and stored.classes != classes:
        _report_classes(source, stored.classes, classes, by_name=bool(head))
    if leak := _leak(stored, identity, getattr(data, "keys", None)):
        log.warning("The weights of %s %s %s", source, leak, _UNFAIR)
    log.info("Starting from the weights of %s", source)
    return jax.tree.map_with_path(lambda path, x: taken.get(name_of(path), x), state)


def run_folder_of(source: Path) -> Path:
    """Of a run's folder, or its best/, one of its checkpoints, or a saved model in it."""
    if source.parent.name == "checkpoints" and source.name.isdecimal():
        return source.parents[1]
    folder = source.parent if source.is_file() else source
    return folder.parent if folder.name == BEST and not (folder / CONFIG_FILE).exists() else folder


def latest_about(folder: Path) -> About | None:
    """What a run's newest readable checkpoint says of it, without the arrays."""
    checkpoints = Checkpoints(folder)
    for step in checkpoints.steps():
        try:
            text = (checkpoints.folder / str(step) / "about.json").read_bytes()
            return About.model_validate(json.loads(text))
        except (OSError, ValueError):
            continue
    return None


def _weights(state: Any) -> dict[str, Any]:
    named = {name_of(path): x for path, x in jax.tree.leaves_with_path(static.split(state)[0])}
    return {name: x for name, x in named.items() if name.partition(".")[2].split(".")[0] in FIELDS}


def _bare(name: str) -> str:
    return _FIELD.sub("", name)


def _by_class(stored: Any, old: list[str], first: Any, new: list[str], axis: int) -> Any:
    """`first`, with the stored outputs of each class that has kept its name. None if none fit."""
    shape = list(first.shape)
    shape[axis] = len(old)
    if list(stored.shape) != shape:
        return None if old else stored  # whose classes are unknown
    head, places = np.array(first), {name: place for place, name in enumerate(old)}
    kept = [place for place, name in enumerate(new) if name in places]
    rows = np.moveaxis(stored, axis, 0)[[places[new[place]] for place in kept]]
    np.moveaxis(head, axis, 0)[kept] = rows
    return head


def _for_channels(kernel: Any, shape: tuple[int, ...]) -> Any:
    """A first convolution for colour in place of grey, or the reverse: the same on grey images."""
    sizes = [pair for pair in zip(kernel.shape, shape, strict=False) if pair[0] != pair[1]]
    if kernel.ndim != 4 or len(shape) != 4 or sizes not in ([(1, 3)], [(3, 1)]):
        return kernel
    axis = int(np.argmax(np.not_equal(kernel.shape, shape)))
    return np.broadcast_to(kernel.sum(axis, keepdims=True) / shape[axis], shape)


def _report_classes(source: Path, old: list[str], new: list[str], *, by_name: bool) -> None:
    added, gone = sorted(set(new) - set(old)), sorted(set(old) - set(new))
    if not by_name:
        log.warning("%s had other classes. Its outputs keep their places, not their names.", source)
    elif added and gone and len(added) < len(new):  # as when a folder was renamed
        message = "%s had other classes. Gone: %s. Starting afresh: %s."
        log.warning(message, source, ", ".join(gone[:5]), ", ".join(added[:5]))
    else:
        message = "%d classes keep their outputs, by name, and %d start afresh"
        log.info(message, len(new) - len(added), len(added))


def _model_of(stored: Stored) -> str:
    model = stored.about.config.get("model") if stored.about else None
    if not isinstance(model, dict):
        return ""
    keys = (f"model.{key}={value}".replace(" ", "") for key, value in model.items())
    return f". Repeat its model and its images' size. It had {' '.join(keys)}"


def _leak(stored: Stored, identity: Identity, keys: Any) -> str | None:
    """Why held-out examples may not be new to these weights."""
    about, classes = stored.about, identity.parts.get("classes", [])
    trained = np.array(about.trained if about else [], np.uint64)
    if isinstance(keys, Mapping):
        held_out = [keys[split] for split in ("valid", "test") if split in keys]
        if count := sum(np.isin(each, trained).sum() for each in held_out):
            return f"were trained on at least {count:,} of the images that are now held out, so"
    if stored.classes and classes and not set(stored.classes) & set(classes):
        return None  # another task
    if not about:
        return "come without a record of their training images. If some are held out now,"
    if len(trained) and len(identity.trained):
        # An image that was edited or saved again has a new hash, and so may have changed splits.
        missing = not np.isin(trained, identity.trained).all()
    else:
        missing = bool(identity.changes_since(about.identity))
    if missing or any(_UNFAIR in warning for warning in about.warnings):  # as had the run before
        return (
            "were trained on examples that may not be in this training set. If they are held out "
            "now, even in another format,"
        )
    return None


def _read(source: Path) -> Stored:
    """A run's latest checkpoint, the very one that is named, or else a saved model."""
    folder, file = run_folder_of(source), source if source.is_file() else source / MODEL_FILE
    if file.is_file() and not Checkpoints(source).steps():
        return _saved_model(file)._replace(about=latest_about(folder))
    try:
        arrays, about = read_checkpoint(source)
    except InputError as error:
        raise InputError(f"init: {error}") from error
    return Stored(arrays, about.parts.get("classes") or _classes_of(folder), about)


def _classes_of(folder: Path) -> list[str]:
    """Format 1 of a checkpoint did not list them."""
    file = folder / MODEL_FILE
    return _saved_model(file).classes if file.is_file() else []


def _saved_model(path: Path) -> Stored:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            classes = json.loads((file.metadata() or {})["hotloop"]).get("classes", [])
            arrays = {f"state.{n.replace('/', '.')}": file.get_tensor(n) for n in list(file.keys())}
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"init: {path} is no run's saved model ({first_line(error)})") from error
    if not all(np.isfinite(x).all() for x in arrays.values()):
        raise InputError(f"init: {path} has diverged: its weights are not finite. Try its best/")
    return Stored(arrays, classes, None)

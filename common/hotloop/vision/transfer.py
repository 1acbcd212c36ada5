"""How a classifier takes over another's weights: by class, frozen or not, and grey or colour."""

import logging
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from hotloop.inputs import InputError
from hotloop.run.checkpointing.warm_start import Donor, Match

# The image recipes' states, and their saved models, keep a model's variables in these fields.
_FIELD = re.compile(r"^state\.(params|frozen|batch_stats)\.((params|batch_stats)\.)?")
_FROZEN = re.compile(r"state\.frozen\.(?!batch_stats)")

log = logging.getLogger(__name__)


def matches(
    weights: Mapping[str, Any], donor: Donor, class_axes: Mapping[str, int], classes: list[str]
) -> dict[str, Match]:
    """`class_axes` names the head's arrays. A weight of another shape has no match."""
    # What was frozen may now be trained, and the other way round.
    by_bare_name = {_bare(name): name for name in donor.weights}
    head, found = [name for name in weights if _bare(name) in class_axes], {}
    for name, first in weights.items():
        if not (theirs := name if name in donor.arrays else by_bare_name.get(_bare(name))):
            continue
        values = donor.arrays[theirs]
        if name in head:
            values = _by_class(values[...], donor.classes, first, classes, class_axes[_bare(name)])
        else:
            values = _for_channels(values, np.shape(first))
        if values is not None and values.shape == np.shape(first):
            found[name] = Match(theirs, values)

    fresh = [name for name in weights if name not in found]
    no_body = found.keys() <= set(head) and len(head) < len(weights)
    if no_body or any(map(_FROZEN.match, fresh)):
        raise InputError(
            f"init={donor.source}: its weights do not fit this model. Has it other layers, or "
            "images of another size?"
        )
    if not fresh and donor.classes and donor.classes != classes:
        _report_classes(donor, classes, by_name=bool(head))
    return found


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
    if len(kernel.shape) != 4 or len(shape) != 4 or sizes not in ([(1, 3)], [(3, 1)]):
        return kernel
    axis = int(np.argmax(np.not_equal(kernel.shape, shape)))
    return np.broadcast_to(kernel[...].sum(axis, keepdims=True) / shape[axis], shape)


def _report_classes(donor: Donor, new: list[str], *, by_name: bool) -> None:
    source, old = donor.source, donor.classes
    added, gone = sorted(set(new) - set(old)), sorted(set(old) - set(new))
    if not by_name:
        log.warning("%s had other classes. Its outputs keep their places, not their names.", source)
    elif added and gone and len(added) < len(new):  # as when a folder was renamed
        message = "%s had other classes. Gone: %s. Starting afresh: %s."
        log.warning(message, source, ", ".join(gone[:5]), ", ".join(added[:5]))
    else:
        message = "%d classes keep their outputs, by name, and %d start afresh"
        log.info(message, len(new) - len(added), len(added))

"""`init`: a new run that begins with the weights of a stored one."""

import logging
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

from hotloop import sharding
from hotloop.inputs import InputError
from hotloop.run import model_file
from hotloop.run.checkpointing.arrays import Source, as_plain, named_arrays, placed_as, replaced
from hotloop.run.checkpointing.checkpoints import Checkpoint, Checkpoints
from hotloop.run.checkpointing.identity import Identity
from hotloop.run.checkpointing.records import Metadata
from hotloop.run.checkpointing.restoring import from_checkpoint
from hotloop.run.checkpointing.weights import Declared, copies_of, weights_of
from hotloop.run.stored import run_folder_of

log = logging.getLogger(__name__)


class Donor(NamedTuple):
    """The stored run."""

    source: Path
    arrays: Mapping[str, Source]
    weights: Collection[str]  # among those
    classes: list[str]
    about: Metadata | None  # None if there is only a saved model


class Match(NamedTuple):
    name: str  # among the donor's arrays
    values: Source


@runtime_checkable
class Matching(Protocol):
    """Data that knows more of its model's weights than their names, such as a head's classes."""

    def match(self, weights: Mapping[str, Any], donor: Donor) -> dict[str, Match]: ...


@runtime_checkable
class Overlapping(Protocol):
    """Data that can tell whether a stored run was trained on what it holds out."""

    def leak(self, donor: Metadata) -> str | None: ...


@runtime_checkable
class Remembering(Protocol):
    """Data that keeps a record of what is trained on, and scores none of an earlier run's."""

    @property
    def leaves_out_trained(self) -> bool: ...

    def remember(self, folder: Path) -> None: ...


class WarmStart(NamedTuple):
    state: Any
    leaked: bool


def warm_start(
    state: Any, declared: Declared, source: Path, data: Any, identity: Identity
) -> WarmStart:
    """`state` with the weights of a run's latest checkpoint, a named one, or a saved model."""
    weights, folder = weights_of(state, declared), run_folder_of(source)
    if not weights:
        raise InputError("init needs a state with weights: declare them, as in weights=['params']")

    def take(donor: Donor) -> WarmStart:
        wanted = weights
        if declared is None:  # a scalar may as well be a setting, and the donor knows
            wanted = {name: x for name, x in weights.items() if np.ndim(x) or name in donor.weights}
        matches = data.match(wanted, donor) if isinstance(data, Matching) else _match(wanted, donor)
        if not matches:
            raise InputError(f"init={source}: its weights do not fit this model")
        started = _with_matches(state, wanted, matches)
        _report(state, wanted, matches, donor)
        if leak := _leak(donor, identity, data):
            log.warning("The weights of %s %s this run's scores are too good.", source, leak)
        return WarmStart(started, bool(leak))

    def take_checkpoint(checkpoint: Checkpoint) -> WarmStart:
        arrays, about = checkpoint
        classes = about.parts.get("classes") or _saved_classes(folder)  # format 1 has none
        return take(Donor(source, arrays, about.weights, classes, about))

    file = source if source.is_file() else source / model_file.FILE
    if file.is_file() and not Checkpoints(source).steps():
        arrays, description = model_file.read_arrays(file)
        about = Checkpoints(folder).latest_about()
        return take(Donor(source, arrays, arrays, description.get("classes", []), about))
    return from_checkpoint(source, "last", take_checkpoint, together=sharding.has_split(state))


def _match(weights: Mapping[str, Any], donor: Donor) -> dict[str, Match]:
    return {
        name: Match(name, donor.arrays[name])
        for name, first in weights.items()
        if name in donor.arrays and donor.arrays[name].shape == as_plain(first).shape
    }


@dataclass(frozen=True)
class _Cast:
    values: Source
    shape: tuple[int, ...]
    dtype: Any

    def __getitem__(self, index: Any) -> Any:
        return np.asarray(self.values[index], self.dtype)


def _with_matches(state: Any, weights: Mapping[str, Any], matches: Mapping[str, Match]) -> Any:
    copies = copies_of(weights, state)

    def taken(name: str, first: Any) -> Any:
        if not (match := matches.get(copies.get(name, name))):
            return first
        plain = as_plain(first)
        return placed_as(first, _Cast(match.values, plain.shape, plain.dtype))

    return replaced(state, taken)


def _report(
    state: Any, weights: Mapping[str, Any], matches: Mapping[str, Match], donor: Donor
) -> None:
    """Name all that is left, on either side."""
    if fresh := [name for name in weights if name not in matches]:
        message = "%d of %d weight arrays are not in %s with their shape, and start afresh: %s"
        log.warning(message, len(fresh), len(weights), donor.source, _some(fresh))
    used = {match.name for match in matches.values()}
    arrays = named_arrays(state)
    if unused := [name for name in donor.weights if name not in used and name not in arrays]:
        message = "%d weight arrays of %s have no place in this model: %s"
        log.warning(message, len(unused), donor.source, _some(unused))
    left = _trees([name for name in arrays if name not in weights], weights)
    afresh = f". These start afresh: {_some(left)}" if left else ""
    log.info("Starting from the weights of %s%s", donor.source, afresh)


def _trees(names: Collection[str], weights: Collection[str]) -> list[str]:
    """The largest parts of the state that have one of `names`, and no weight."""

    def prefixes(name: str) -> list[str]:
        parts = name.split(".")
        return [".".join(parts[:length]) for length in range(1, len(parts) + 1)]

    mixed = {prefix for name in weights for prefix in prefixes(name)}
    trees = (next((x for x in prefixes(name) if x not in mixed), name) for name in names)
    return list(dict.fromkeys(trees))


def _some(names: list[str]) -> str:
    shown = ", ".join(name.removeprefix("state.") for name in names[:8])
    return shown + (", ..." if len(names) > 8 else "")


def _saved_classes(folder: Path) -> list[str]:
    file = folder / model_file.FILE
    return model_file.read_description(file).get("classes", []) if file.is_file() else []


def _leak(donor: Donor, identity: Identity, data: Any) -> str | None:
    """Why held-out examples may not be new to these weights."""
    about, classes = donor.about, identity.parts.get("classes", [])
    if isinstance(data, Remembering) and data.leaves_out_trained:
        return None
    if about and isinstance(data, Overlapping):
        return data.leak(about)
    trained = np.array(about.trained if about else [], np.uint64)
    if isinstance(keys := getattr(data, "keys", None), Mapping):
        held_out = [keys[split] for split in ("valid", "test") if split in keys]
        if count := sum(np.isin(each, trained).sum() for each in held_out):
            return f"were trained on at least {count:,} of the images that are now held out, so"
    if donor.classes and classes and not set(donor.classes) & set(classes):
        return None  # another task
    if not about:
        return "come without a record of their training data. If some is held out now,"
    if len(trained) and len(identity.trained):
        # An image that was edited or saved again has a new hash, and so may have changed splits.
        missing = not np.isin(trained, identity.trained).all()
    else:
        missing = bool(identity.changes_since(about.identity))
    if missing or about.leaked:
        return (
            "were trained on examples that may not be in this training set. If they are held out "
            "now, even in another format,"
        )
    return None

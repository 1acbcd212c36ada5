"""Whether a folder's subfolders are splits or classes. A train station is no training set."""

import logging
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

from hotloop.inputs import InputError
from hotloop.vision.data.walk import as_name, entries, images_below, subfolders, without_aliases

Splits = Literal["auto", "none", "by_word"] | dict[Literal["train", "valid", "test"], str]
Labelled = dict[str, dict[str, list[Path]]]  # images by split and class

_USUAL = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation"], "valid"),
    **dict.fromkeys(["test", "testing"], "test"),
}
_SPLIT_OF = {
    **_USUAL,
    **dict.fromkeys(["trn", "trainval"], "train"),
    **dict.fromkeys(["dev", "validate"], "valid"),
    **dict.fromkeys(["tst", "holdout", "heldout", "eval", "evaluation"], "test"),
}
_FILLER = re.compile("(set|data|dataset|images?|imgs?|photos?|pics?|files?|split|dir|folder)$")
_UNLABELLED = re.compile("pred|unlabel|infer|sample|submi|unknown|unsorted", re.IGNORECASE)
_CURE = "Say which, as in 'data.splits={train:A,test:B}', or data.splits=none for classes."

log = logging.getLogger(__name__)


class _Name(NamedTuple):
    split: str | None
    rest: tuple[str, ...]  # its other words: none for Train_Images, "station" for train_station


def split_named(name: str) -> str | None:
    return _parsed(name).split


def only_a_split(name: str) -> str | None:
    """That of `Test set`, but not of `test tube`."""
    split, rest = _parsed(name)
    return None if rest else split


def class_folders(root: Path, splits: Splits, skipped: list[Path]) -> Labelled:
    if splits == "auto" and (by_class := _splits_within_classes(root, skipped)):
        return by_class
    folders = subfolders(root)
    if isinstance(splits, Mapping):
        chosen = named_splits(root, splits)
    elif splits == "none":
        chosen = {}
    else:
        chosen = _one_each(root, _by_word(folders) if splits == "by_word" else _judged(root))
    if not chosen:
        return {"train": _images_by_class(root, skipped)}
    skipped += [folder for folder in folders if folder not in chosen.values()]
    found = {split: _images_by_class(unwrapped(chosen[split]), skipped) for split in chosen}
    for split in [split for split in found if split != "train" and not found[split]]:
        log.warning("%s has no class folders with images, so it is not used", chosen[split])
        del found[split]
    return found


def named_splits(root: Path, splits: Mapping[Any, str]) -> dict[str, Path]:
    if "train" not in splits:
        raise InputError("data.splits needs a folder for train")
    if missing := [name for name in splits.values() if not (root / name).is_dir()]:
        raise InputError(f"data.splits: {root} has no folder {missing[0]!r}")
    return {split: root / name for split, name in splits.items()}


def unwrapped(folder: Path) -> Path:
    """Look through the lone folder that unpacking an archive puts around its content."""
    inside = without_aliases(subfolders(folder))
    if len(inside) == 1 and len(subfolders(inside[0])) > 1:
        return inside[0]
    return folder / folder.name if inside == [folder / folder.name] else folder


def _judged(root: Path) -> dict[Path, str]:
    """The folders that are splits; none, if they are classes."""
    names = {folder: _parsed(folder.name) for folder in subfolders(root) if entries(folder)}
    listed = ", ".join(folder.name for folder in list(names)[:12])
    doubt = InputError(f"{root}: are {listed} classes or splits? {_CURE}")
    likely = {f: name.split for f, name in names.items() if name.split and _fits(name, names)}
    train = [folder for folder, split in likely.items() if split == "train" and subfolders(folder)]
    others = [f for f in names if f not in likely and not _UNLABELLED.search(f.name)]
    inside = {folder: {each.name.casefold() for each in subfolders(folder)} for folder in names}

    if train:
        if len(likely) > 1 or not (others := [f for f in others if images_below(f, [])]):
            return likely
        if len(others) == 1 or any(inside[folder] & inside[train[0]] for folder in others):
            raise doubt
        log.warning("%s is taken for a class, beside %s. %s", train[0], others[0].name, _CURE)
    elif len(set(likely.values())) > 1 and not others:
        raise InputError(
            f"{root}: each of {listed} needs a folder for each class inside, or a CSV file that "
            "labels its images (data.labels=FILE). If they are classes, add data.splits=none."
        )
    elif len(set(likely.values())) > 1 or (len(names) < 4 and any(map(inside.get, likely))):
        raise doubt
    elif len(names) > 1 and len(shared := set.intersection(*inside.values())) > 1:
        message = "%s are taken for the classes, though each has the folders %s. %s"
        log.warning(message, listed, ", ".join(sorted(shared)[:5]), _CURE)
    return {}


def _fits(name: _Name, names: Mapping[Path, _Name]) -> bool:
    """Other words must be explained: seg_train has its seg_test, or the same classes as it."""
    if not name.rest or len(names) == 1:
        return True
    if any(
        other.rest == name.rest and other.split not in (None, name.split)
        for other in names.values()
    ):
        return True
    splits = [other.split for other in names.values()]
    classes = ({each.name.casefold() for each in subfolders(unwrapped(f))} for f in names)
    return all(splits) and len(set(splits)) == len(splits) and bool(set.intersection(*classes))


def _by_word(folders: list[Path]) -> dict[Path, str]:
    """Any folder with such a word in its name, if the one for training has subfolders."""
    words = {folder: re.findall("[a-z]+", folder.name.lower()) for folder in folders}
    found = {
        f: _USUAL[known[0]] for f in folders if (known := [w for w in words[f] if w in _USUAL])
    }
    return found if any(split == "train" and subfolders(f) for f, split in found.items()) else {}


def _one_each(root: Path, splits: Mapping[Path, str]) -> dict[str, Path]:
    """Beside a test folder, one named eval or holdout is for validation."""
    chosen: dict[str, Path] = {}
    for folder in sorted(splits, key=lambda folder: "test" not in folder.name.lower()):
        split = splits[folder]
        if split == "test" and split in chosen and "valid" not in splits.values():
            split = split if "test" in folder.name.lower() else "valid"
        if chosen.setdefault(split, folder) != folder:
            raise InputError(f"{root} has both {chosen[split].name} and {folder.name}. {_CURE}")
    return chosen


def _splits_within_classes(root: Path, skipped: list[Path]) -> Labelled | None:
    """As in cat/train, cat/test, dog/train and dog/test."""
    classes, found = subfolders(root), Labelled()
    for folder in classes:
        names = [_parsed(entry.name) for entry in entries(folder)]
        if any(name.rest for name in names) or "train" not in [name.split for name in names]:
            return None
    for folder in classes:
        for part in subfolders(folder):
            if (split := split_named(part.name)) and (images := images_below(part, skipped)):
                found.setdefault(split, {}).setdefault(as_name(folder.name), []).extend(images)
    return found if len(found.get("train", ())) > 1 else None


def _images_by_class(folder: Path, skipped: list[Path]) -> dict[str, list[Path]]:
    by_class: dict[str, list[Path]] = {}
    classes = set(without_aliases(subfolders(folder)))
    for entry in entries(folder):
        if images := entry in classes and images_below(entry, skipped):
            by_class.setdefault(as_name(entry.name), []).extend(images)
        else:
            skipped.append(entry)
    return by_class


def _parsed(name: str) -> _Name:
    spaced = re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower()
    words = [_FILLER.sub("", word) for word in re.findall(r"[^\W\d_]+", spaced)]
    split = next((_SPLIT_OF[word] for word in words if word in _SPLIT_OF), None)
    return _Name(split, tuple(word for word in words if word and word not in _SPLIT_OF))

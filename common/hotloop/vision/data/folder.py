"""A folder of images for each class, with or without train/, val/ and test/ above them."""

import logging
import os
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from hotloop.inputs import Fraction, InputError
from hotloop.vision.data.cache import cached
from hotloop.vision.data.dataset import Dataset, existing_folder, make_dataset
from hotloop.vision.data.decode import Encoded, Side, decode_splits

_SPLIT_OF = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation"], "valid"),
    **dict.fromkeys(["test", "testing"], "test"),
}
_SUFFIXES = {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".webp", ".avif"}
_SUFFIXES |= {".tif", ".tiff", ".ppm", ".pgm", ".pbm"}
_CLUTTER = {"__macosx", "thumbs.db", "desktop.ini", "@eadir"}

log = logging.getLogger(__name__)


def load_folder(path: str, size: Side | None = None, valid: Fraction = 0.1) -> Dataset:
    skipped: list[Path] = []
    folders = _split_folders(existing_folder(path), skipped)
    found = {split: _images_by_class(folder, skipped) for split, folder in folders.items()}
    classes = sorted(found["train"])
    if len(classes) < 2:
        raise InputError(
            f"{folders['train']} needs a folder of images for each of at least two classes; "
            f"found {', '.join(classes) or 'none'}"
            + (f" (skipped, for one: {skipped[0]})" if skipped else "")
        )

    splits = {}
    for split, by_class in found.items():
        labelled = [(_label(name, classes, folders[split]), by_class[name]) for name in by_class]
        if labelled:
            splits[split] = [
                Encoded(str(file), file, label)
                for label, files in sorted(labelled)
                for file in files
            ]
        else:
            log.warning("%s has no class folders with images, so it is not used", folders[split])
    if skipped:
        examples = ", ".join(map(str, skipped[:3]))
        log.warning("Skipped %d entries that are not images of a class: %s", len(skipped), examples)

    files = [Path(image.name) for images in splits.values() for image in images]
    decoded = cached(
        ["folder", size, classes],
        lambda: files,
        lambda: (classes, decode_splits(splits, len(files), size)),
    )
    return make_dataset(*decoded, valid)


def _split_folders(root: Path, skipped: list[Path]) -> dict[str, Path]:
    folders = [entry for entry in _entries(root) if entry.is_dir()]
    if len(folders) == 1 and folders[0].name.lower() not in _SPLIT_OF and _has_folders(folders[0]):
        return _split_folders(folders[0], skipped)  # the wrapper that unpacking an archive leaves

    # Among vehicles, "train" is a class: it is a split only if it has class folders of its own.
    if not any(_SPLIT_OF.get(f.name.lower()) == "train" and _has_folders(f) for f in folders):
        if len(folders) > 1 and all(map(_has_folders, folders)) and _same_subfolders(folders):
            log.warning(
                "Reading %s as classes. If they are splits, name them train, val and test.",
                ", ".join(folder.name for folder in folders),
            )
        if len(folders) > 1 and all(folder.name.lower() in _SPLIT_OF for folder in folders):
            raise InputError(f"{root}: each split's folder needs a folder for each class inside")
        return {"train": root}

    splits: dict[str, Path] = {}
    for folder in folders:
        split = _SPLIT_OF.get(folder.name.lower())
        if split is None:
            skipped.append(folder)
        elif splits.setdefault(split, folder) != folder:
            raise InputError(f"{root} has both {splits[split].name} and {folder.name}; keep one")
    return splits


def _images_by_class(folder: Path, skipped: list[Path]) -> dict[str, list[Path]]:
    by_class: dict[str, list[Path]] = {}
    for entry in _entries(folder):
        images = list(_images_below(entry, skipped)) if entry.is_dir() else []
        if images:
            by_class.setdefault(_name(entry), []).extend(images)
        else:
            skipped.append(entry)
    return by_class


def _images_below(folder: Path, skipped: list[Path]) -> Iterator[Path]:
    for entry in _entries(folder):
        if entry.is_dir():
            if not folder.resolve().is_relative_to(entry.resolve()):  # a link back up never ends
                yield from _images_below(entry, skipped)
        elif entry.suffix.lower() in _SUFFIXES:
            yield entry
        else:
            skipped.append(entry)


def _label(name: str, classes: list[str], folder: Path) -> int:
    if name in classes:
        return classes.index(name)
    alike = [label for label, known in enumerate(classes) if known.casefold() == name.casefold()]
    if len(alike) != 1:
        raise InputError(f"{folder} has the class {name!r}, which the training images do not")
    return alike[0]


def _entries(folder: Path) -> list[Path]:
    visible = (e for e in folder.iterdir() if e.name[0] != "." and e.name.lower() not in _CLUTTER)
    return sorted(visible, key=_name)


def _has_folders(folder: Path) -> bool:
    return any(entry.is_dir() for entry in _entries(folder))


def _same_subfolders(folders: list[Path]) -> bool:
    return len({tuple(_name(e) for e in _entries(f) if e.is_dir()) for f in folders}) == 1


def _name(path: Path) -> str:
    """macOS stores an accent as a separate character, and old archives in other encodings."""
    return unicodedata.normalize("NFC", os.fsencode(path.name).decode(errors="backslashreplace"))

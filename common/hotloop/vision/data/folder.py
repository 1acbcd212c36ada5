"""A folder of images for each class, with or without train/, val/ and test/ above them."""

import logging
import os
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from hotloop.inputs import Fraction, InputError
from hotloop.vision.data.cache import cached
from hotloop.vision.data.dataset import Dataset, Examples, existing_folder, make_dataset
from hotloop.vision.data.decode import Encoded, Side, decode_splits
from hotloop.vision.data.lazy import lazily_decoded, should_stream

_SPLIT_OF = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation"], "valid"),
    **dict.fromkeys(["test", "testing"], "test"),
}
_SUFFIXES = {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".webp", ".avif"}
_SUFFIXES |= {".tif", ".tiff", ".ppm", ".pgm", ".pbm"}
_CLUTTER = {"__macosx", "thumbs.db", "desktop.ini", "@eadir"}

log = logging.getLogger(__name__)


def load_folder(
    path: str, size: Side | None = None, valid: Fraction = 0.1, stream: bool | None = None
) -> Dataset:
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

    if should_stream(stream):
        return make_dataset(classes, _on_disk(splits, size), valid)
    files = [Path(image.name) for images in splits.values() for image in images]
    decoded = cached(
        ["folder", size, classes],
        lambda: files,
        lambda: (classes, decode_splits(splits, len(files), size)),
    )
    return make_dataset(*decoded, valid)


def _on_disk(splits: dict[str, list[Encoded]], size: int | None) -> dict[str, Examples]:
    names = [image.name for images in splits.values() for image in images]
    images = lazily_decoded(lambda row: Encoded(names[row], Path(names[row]), 0), len(names), size)
    return images.labelled({split: [each.label for each in splits[split]] for split in splits})


def _split_folders(root: Path, skipped: list[Path]) -> dict[str, Path]:
    """The folder that holds each split's class folders."""
    root = _unwrapped(root)
    folders = _subfolders(root)
    # Among vehicles, "train" is a class: it is a split only if it has folders of its own.
    nested = [folder for folder in folders if _subfolders(folder)]
    if "train" not in map(_split_of, nested):
        names = ", ".join(folder.name for folder in folders)
        if any(map(_split_of, nested)):
            raise InputError(f"{root}: are {names} classes or splits? Splits need one named train")
        if len(folders) > 1 and all(folder.name.lower() in _SPLIT_OF for folder in folders):
            raise InputError(f"{root}: each of {names} needs a folder for each class inside")
        return {"train": root}

    splits: dict[str, Path] = {}
    for folder in folders:
        if (split := _split_of(folder)) is None:
            skipped.append(folder)
        elif splits.setdefault(split, folder) != folder:
            raise InputError(f"{root} has both {splits[split].name} and {folder.name}; keep one")
    return {split: _unwrapped(folder) for split, folder in splits.items()}


def _split_of(folder: Path) -> str | None:
    """The split that a name such as Train, test_set or seg_val stands for."""
    words = re.findall("[a-z]+", folder.name.lower())
    return next((_SPLIT_OF[word] for word in words if word in _SPLIT_OF), None)


def _unwrapped(folder: Path) -> Path:
    """Look through the lone folder that unpacking an archive puts around its content."""
    inside = _subfolders(folder)
    if len(inside) == 1 and len(_subfolders(inside[0])) > 1:
        return inside[0]
    return folder / folder.name if inside == [folder / folder.name] else folder


def _images_by_class(folder: Path, skipped: list[Path]) -> dict[str, list[Path]]:
    by_class: dict[str, list[Path]] = {}
    for entry in _entries(folder):
        images = list(images_below(entry, skipped)) if entry.is_dir() else []
        if images:
            by_class.setdefault(_name(entry), []).extend(images)
        else:
            skipped.append(entry)
    return by_class


def images_below(folder: Path, skipped: list[Path]) -> Iterator[Path]:
    for entry in _entries(folder):
        if entry.is_dir():
            if not folder.resolve().is_relative_to(entry.resolve()):  # a link back up never ends
                yield from images_below(entry, skipped)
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


def _subfolders(folder: Path) -> list[Path]:
    return [entry for entry in _entries(folder) if entry.is_dir()]


def _name(path: Path) -> str:
    """macOS stores an accent as a separate character, and old archives in other encodings."""
    return unicodedata.normalize("NFC", os.fsencode(path.name).decode(errors="backslashreplace"))

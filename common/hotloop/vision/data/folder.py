"""A folder of images, labelled by a folder for each class or by CSV files."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator, FiniteFloat

from hotloop.inputs import Fraction, InputError
from hotloop.vision.data.cache import cached
from hotloop.vision.data.dataset import Dataset, Examples, existing_folder, make_dataset
from hotloop.vision.data.decode import Encoded, Side, decode_splits, survey
from hotloop.vision.data.depth import KINDS, Levels, levels_for
from hotloop.vision.data.labels import Tables
from hotloop.vision.data.layout import Labelled, Splits, class_folders, unwrapped
from hotloop.vision.data.lazy import lazily_decoded, should_stream
from hotloop.vision.data.splits import Method

log = logging.getLogger(__name__)


def _rising(pair: tuple[float, float]) -> tuple[float, float]:
    if pair[0] >= pair[1]:
        raise ValueError("should be [black,white], with black the lower")
    return pair


Range = Annotated[tuple[FiniteFloat, FiniteFloat], AfterValidator(_rising)]


def load_folder(
    path: str,
    size: Side | None = None,
    valid: Fraction = 0.1,
    stream: bool | None = None,
    *,
    split: Method = "content",
    splits: Splits = "auto",
    labels: str = "auto",
    label_column: str | None = None,
    range: Range | None = None,
) -> Dataset:
    found = _labelled(existing_folder(path), splits, labels, label_column)
    classes = sorted(found["train"])
    listed = {part: _numbered(found[part], classes, part) for part in found}
    files = [file for rows in listed.values() for _, file in rows]

    surveyed = cached(["survey"], lambda: files, lambda: survey(files))
    levels = levels_for(surveyed["spans"], files, range and dict.fromkeys(KINDS, range))
    images = _images(files, size, levels, should_stream(stream))

    ends = np.cumsum([len(rows) for rows in listed.values()])
    cuts = {
        part: slice(end - len(listed[part]), end) for part, end in zip(listed, ends, strict=True)
    }
    numbers = np.array([label for rows in listed.values() for label, _ in rows], np.int32)
    examples = {part: Examples(images[cut], numbers[cut]) for part, cut in cuts.items()}
    keys = {part: surveyed["keys"][cut] for part, cut in cuts.items()}
    names = {part: files[cut] for part, cut in cuts.items()}
    return make_dataset(classes, examples, valid, split, keys=keys, names=names, levels=levels)


def files_of(part: str | None, settings: Mapping[str, Any]) -> tuple[str, list[tuple[str, Path]]]:
    """A split, or "all", and each of its images' class and file, by `load_folder`'s arguments.

    By default it is the folder's own test split, or all of a folder that has none.
    """
    layout = settings["splits"], settings["labels"], settings["label_column"]
    found = _labelled(existing_folder(settings["path"]), *layout, least=1)
    if "test" not in found and "valid" in found:  # as in `make_dataset`
        found["test"] = found.pop("valid")
    part = part or ("test" if "test" in found else "all")
    if part == "all" or (part != "train" and part in found):
        chosen = found.values() if part == "all" else [found[part]]
        return part, [(name, file) for each in chosen for name in each for file in each[name]]

    classes = sorted(found["train"])
    listed = {split: _numbered(found[split], classes, split) for split in found}
    # Each image stands in as its row, so the hold-out is a run's, and nothing is decoded.
    rows = {s: Examples(np.arange(len(x)), np.array([n for n, _ in x])) for s, x in listed.items()}
    keys = {s: survey([file for _, file in x])["keys"] for s, x in listed.items()}
    held = getattr(
        make_dataset(classes, rows, settings["valid"], settings["split"], keys=keys), part
    )
    return part, [(classes[n], listed["train"][row][1]) for row, n in zip(*held or (), strict=True)]


def _labelled(
    path: Path, splits: Splits, labels: str, column: str | None, least: int = 2
) -> Labelled:
    """Class folders win, unless a table labels their images otherwise."""
    tables = None if labels == "folders" else Tables(path, labels, column)
    if tables and tables.found and (labels != "auto" or column):
        return _from_tables(tables, splits, least)
    if column:
        raise InputError(f"data.label_column needs a CSV file that names the images in {path}")
    try:
        by_folder, skipped = _from_folders(path, splits, least)
    except InputError:
        if not (tables and tables.found):
            raise
        return _from_tables(tables, splits, least)
    if tables and tables.found:
        cure = "Choose with data.labels=FILE or data.labels=folders."
        if tables.contradict(by_folder):
            names = ", ".join(sorted(by_folder["train"])[:5])
            raise InputError(f"are the classes the folders ({names}), or in {tables}? {cure}")
        if not any(table.names_its_labels for table in tables.found):
            log.warning("The classes are the folders, and %s is not used. %s", tables, cure)
        skipped = [each for each in skipped if each not in (table.path for table in tables.found)]
    if skipped:
        examples = ", ".join(map(str, skipped[:3]))
        log.warning("Skipped %d entries that are not images of a class: %s", len(skipped), examples)
    return by_folder


def _from_folders(path: Path, splits: Splits, least: int) -> tuple[Labelled, list[Path]]:
    skipped: list[Path] = []
    is_named = isinstance(splits, Mapping) and all((path / x).is_dir() for x in splits.values())
    found = class_folders(path if is_named else unwrapped(path), splits, skipped)
    if len(found["train"]) < least:
        raise InputError(
            f"{path} needs a CSV file that names its images, or a folder for each of at least two "
            f"classes; found {', '.join(found['train']) or 'none'}"
            + (f" (skipped, for one: {skipped[0]})" if skipped else "")
        )
    return found, skipped


def _from_tables(tables: Tables, splits: Splits, least: int) -> Labelled:
    found = tables.labelled(splits)
    classes = found["train"]
    if len(classes) < least:
        raise InputError(f"{tables} gives the training images fewer than two classes")
    if len(classes) > max(sum(map(len, classes.values())) * 0.9, 10):
        log.warning(
            "Nearly every image has a label of its own in %s: is it the right column?", tables
        )
    log.info("The labels are from %s", tables)
    return found


def _numbered(
    by_class: dict[str, list[Path]], classes: list[str], split: str
) -> list[tuple[int, Path]]:
    numbers = {name: number for number, name in enumerate(classes)}
    for name in by_class.keys() - numbers:
        alike = [known for known in classes if known.casefold() == name.casefold()]
        if len(alike) != 1:
            raise InputError(
                f"the {split} split has the class {name!r} ({by_class[name][0]}), "
                "which the training images do not"
            )
        numbers[name] = numbers[alike[0]]
    return [
        (numbers[name], file)
        for name in sorted(by_class, key=numbers.__getitem__)
        for file in by_class[name]
    ]


def _images(files: list[Path], size: int | None, levels: Levels, stream: bool) -> Any:
    def encoded(row: int) -> Encoded:
        return Encoded(str(files[row]), files[row], 0, levels)

    def decode() -> dict[str, Any]:
        every = {"all": map(encoded, range(len(files)))}
        return {"images": decode_splits(every, len(files), size)["all"].images}

    if stream:
        return lazily_decoded(encoded, len(files), size)
    return cached(["folder", size, levels], lambda: files, decode)["images"]

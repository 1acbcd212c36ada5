"""A folder's files, each with its class, its split and its group: from folders, or from tables."""

import logging
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hotloop.inputs import InputError
from hotloop.vision.data.holdout.catalog import Rows, in_turn
from hotloop.vision.data.holdout.splits import Keys, key_of
from hotloop.vision.data.layout import Labelled, Splits, class_folders, unwrapped
from hotloop.vision.data.tables.columns import Wishes
from hotloop.vision.data.tables.labels import Tables
from hotloop.vision.data.walk import as_name, as_text

log = logging.getLogger(__name__)


class Layout(NamedTuple):
    """The keys of `load_folder` that say what its files are."""

    splits: Splits = "auto"
    labels: str = "auto"
    label_column: str | list[str] | None = None
    split_column: str = "auto"
    group: str | None = None


class Listing(NamedTuple):
    classes: list[str]
    given: Rows  # of each of the folder's own splits
    labels: NDArray[np.int32]
    files: list[Path]
    groups: Keys | None


def list_folder(root: Path, layout: Layout, *, to_train: bool = True) -> Listing:
    """A folder that is only scored may have one class, or classes that its training set lacks."""
    tables = _tables(root, layout)
    found = _labelled(root, layout, tables, least=2 if to_train else 1)
    classes = sorted(found["train"] if to_train else set().union(*found.values()))
    listed = {split: _numbered(found[split], classes, split) for split in found}
    files = [file for rows in listed.values() for _, file in rows]
    return Listing(
        classes,
        in_turn({split: len(rows) for split, rows in listed.items()}),
        np.array([label for rows in listed.values() for label, _ in rows], np.int32),
        files,
        _groups(root, files, layout.group, tables) if layout.group else None,
    )


def _tables(root: Path, layout: Layout) -> Tables | None:
    splits, labels, label_column, split_column, group = layout
    if labels == "folders" and split_column in ("none", "by_name") and not group:
        return None
    values = splits if isinstance(splits, Mapping) and split_column != "by_name" else {}
    split_column = "none" if splits == "none" and split_column == "auto" else split_column
    tables = Tables(root, labels, Wishes(label_column, split_column, group, values))
    if split_column not in ("auto", "none", "by_name") and not tables.have_split_columns:
        raise InputError(f"data.split_column: no CSV file in {root} has a column {split_column}")
    return tables if tables.found else None


def _labelled(root: Path, layout: Layout, tables: Tables | None, least: int) -> Labelled:
    """Class folders win, unless a table labels their images otherwise."""
    may_label = tables if layout.labels != "folders" else None
    if may_label and (layout.labels != "auto" or layout.label_column):
        return _from_tables(may_label, layout.splits, least)
    if layout.label_column:
        raise InputError(f"data.label_column needs a CSV file that names the images in {root}")
    names_values = tables and tables.have_named_values
    try:
        found, skipped = _from_folders(root, "auto" if names_values else layout.splits, least)
    except InputError:
        if not may_label:
            raise
        return _from_tables(may_label, layout.splits, least)

    if tables:
        found = _with_tables(found, tables, layout)
        skipped = [each for each in skipped if all(each != x.table.path for x in tables.found)]
    if skipped:
        examples = ", ".join(map(str, skipped[:3]))
        log.warning("Skipped %d entries that are not images of a class: %s", len(skipped), examples)
    return found


def _with_tables(by_folder: Labelled, tables: Tables, layout: Layout) -> Labelled:
    cure = "Choose with data.labels=FILE or data.labels=folders."
    if layout.labels == "auto" and tables.contradict(by_folder):
        names = ", ".join(sorted(by_folder["train"])[:5])
        raise InputError(f"are the classes the folders ({names}), or in {tables}? {cure}")
    is_open = layout.splits == "auto" and layout.split_column not in ("none", "by_name")
    give_splits = tables.have_split_columns or (tables.are_named_for_splits and len(by_folder) == 1)
    if tables.have_named_values or (is_open and give_splits):
        return tables.split_anew(by_folder)
    is_used = any(each.names_its_labels or each.groups() for each in tables.found)
    if layout.labels == "auto" and not is_used:
        log.warning("The classes are the folders, and %s is not used. %s", tables, cure)
    return by_folder


def _are_folders(root: Path, splits: Splits) -> bool:
    return isinstance(splits, Mapping) and all((root / name).is_dir() for name in splits.values())


def _from_folders(root: Path, splits: Splits, least: int) -> tuple[Labelled, list[Path]]:
    skipped: list[Path] = []
    found = class_folders(root if _are_folders(root, splits) else unwrapped(root), splits, skipped)
    if len(found["train"]) < least:
        raise InputError(
            f"{root} needs a CSV file that names its images, or a folder for each of at least two "
            f"classes; found {', '.join(found['train']) or 'none'}"
            + (f" (skipped, for one: {skipped[0]})" if skipped else "")
        )
    return found, skipped


def _from_tables(tables: Tables, splits: Splits, least: int) -> Labelled:
    found = tables.labelled(splits)
    classes = found["train"]
    if len(classes) < least and least > 1:
        raise InputError(f"{tables} gives the training images fewer than two classes")
    if len(classes) > max(sum(map(len, classes.values())) * 0.9, 10):
        log.warning(
            "Nearly every image has a label of its own in %s: is it the right column?", tables
        )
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


def _groups(root: Path, files: list[Path], group: str, tables: Tables | None) -> Keys:
    """By the column of this name, or else by this pattern."""
    names = tables.groups() if tables else None
    fault = f"has no {group} in {tables}"
    if names is None:
        names = _matched(root, files, group)
        fault = "does not match it as a pattern, and no CSV file has such a column"
    if lost := [file for file in files if not names.get(file)]:
        raise InputError(f"data.group={group}: {lost[0]} {fault} ({len(lost):,} images in all)")
    # P7 and p7 are one patient. To join two that differ only so is the safe mistake.
    spelled = (as_text(names[file]).casefold().encode() for file in files)
    return np.fromiter(map(key_of, spelled), np.uint64)


def _matched(root: Path, files: list[Path], pattern: str) -> dict[Path, str]:
    """What the parentheses match in each one's path, or else all that the pattern does."""
    try:
        compiled = re.compile(pattern)
    except re.error as error:
        raise InputError(f"data.group={pattern} is no column, and no pattern: {error}") from error
    matches = {file: compiled.search(as_name(file.relative_to(root).as_posix())) for file in files}
    return {
        file: "/".join(filter(None, match.groups())) or match[0]
        for file, match in matches.items()
        if match
    }

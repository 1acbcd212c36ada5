"""A folder's labels from its CSV files, as Kaggle and labelling tools give them."""

import logging
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path

from hotloop.files import expanded
from hotloop.inputs import InputError
from hotloop.vision.data.layout import Labelled, Splits, named_splits, split_named
from hotloop.vision.data.tables.columns import Columns, Wishes
from hotloop.vision.data.tables.index import Index
from hotloop.vision.data.tables.table import Table, read_table
from hotloop.vision.data.walk import entries, images_below, subfolders

_PREDICTIONS = ["file", "label", "probability"]  # what `predict` prints

log = logging.getLogger(__name__)


class Tables:
    """The file that `labels` names; or else those near `root` that name its images."""

    def __init__(self, root: Path, labels: str, wishes: Wishes) -> None:
        self._root, self._wishes = root, wishes
        is_named = labels not in ("auto", "folders")
        paths = [_located(labels, root)] if is_named else list(_nearby(root))
        self._images = images_below(root, []) if paths else []
        index = Index(self._images)
        tables = filter(None, (read_table(path, index) for path in paths))
        self.found = [Columns(x, wishes) for x in tables if is_named or x.header != _PREDICTIONS]
        if is_named and not self.found:
            raise InputError(f"data.labels={labels} names none of the images in {root}")

    def __str__(self) -> str:
        return ", ".join(map(str, self.found))

    @property
    def have_split_columns(self) -> bool:
        return any(each.has_splits for each in self.found)

    @property
    def have_named_values(self) -> bool:
        return any(each.has_named_values for each in self.found)

    @property
    def are_named_for_splits(self) -> bool:
        return any(split_named(each.table.path.stem) in ("valid", "test") for each in self.found)

    def contradict(self, by_folder: Labelled) -> bool:
        """Whether the tables that surely hold labels group the images otherwise."""
        folder_of = {f: name for part in by_folder.values() for name in part for f in part[name]}
        pairs = {
            (folder_of.get(image), label.casefold())
            for columns in self.found
            if columns.names_its_labels
            for found, label in zip(columns.table.images, columns.labels() or (), strict=False)
            if label and len(found) == 1
            for image in found
        }
        return len({len(pairs), *(len(set(side)) for side in zip(*pairs, strict=True))}) > 1

    def labelled(self, splits: Splits) -> Labelled:
        folders: dict[str, Path] = {}
        if isinstance(splits, Mapping) and not self.have_named_values:
            folders = named_splits(self._root, splits)
        used = [each for each in self.found if not self._withholds_labels(each)]
        classes = self._classes(used)
        places = self._places(used) if splits != "none" else {}
        self._report(used, with_classes=True)
        if left := [image for image in self._images if image not in classes]:
            message = "%s images have no label in %s, and are not used, such as %s"
            log.warning(message, f"{len(left):,}", self, left[0])

        spelling, found = _one_spelling(Counter(classes.values())), Labelled()
        for image in filter(classes.__contains__, self._images):
            within = [split for split, folder in folders.items() if image.is_relative_to(folder)]
            above = self._split_above(image) if splits == "auto" else None
            for split in within or sorted(places.get(image, ())) or [above or "train"]:
                found.setdefault(split, {}).setdefault(spelling[classes[image]], []).append(image)
        return {"train": {}, **found}

    def split_anew(self, by_folder: Labelled) -> Labelled:
        """The folders' classes, in the splits that the tables give."""
        places, found, unlisted = self._places(self.found), Labelled(), []
        self._report(self.found, with_classes=False)
        for own, by_class in by_folder.items():
            for name, images in by_class.items():
                for image in images:
                    unlisted += [] if places.get(image) else [image]
                    for split in sorted(places.get(image) or [own]):
                        found.setdefault(split, {}).setdefault(name, []).append(image)
        if unlisted:
            message = "%s images have no split in %s, and keep their folder's, such as %s"
            log.info(message, f"{len(unlisted):,}", self, unlisted[0])
        return {"train": {}, **found}

    def groups(self) -> dict[Path, str] | None:
        """None, if no table has that column."""
        having = [(each, names) for each in self.found if (names := each.groups()) is not None]
        groups: dict[Path, str] = {}
        for columns, names in having:
            for row, image in enumerate(self._named[columns]):
                if names[row] and groups.setdefault(image, names[row]) != names[row]:
                    both = f"{groups[image]!r} and {names[row]!r}"
                    raise InputError(f"{columns.table.place_of(row)}: {image} is in both {both}")
        return groups if having else None

    @cached_property
    def _named(self) -> dict[Columns, list[Path]]:
        """For each table, the image of each row."""
        named = {}
        for columns in self.found:
            table, own = columns.table, self._split_of(columns.table)
            rows = zip(table.images, columns.splits, strict=True)
            named[columns] = [self._only(images, table, split or own) for images, split in rows]
        return named

    def _classes(self, used: list[Columns]) -> dict[Path, str]:
        classes: dict[Path, str] = {}
        for columns in used:
            if not (labels := columns.labels()):
                continue
            for row, image in enumerate(self._named[columns]):
                if labels[row] and classes.setdefault(image, labels[row]) != labels[row]:
                    both = f"{classes[image]!r} and {labels[row]!r}"
                    place = columns.table.place_of(row)
                    raise InputError(f"{place}: {image} is labelled both {both}")
        if not classes:
            wanted = f"column {name}" if (name := self._wishes.label_column) else "labels"
            header = ", ".join(self.found[0].table.header)
            raise InputError(f"{self} has no {wanted}; it has {header}")
        return classes

    def _places(self, used: list[Columns]) -> dict[Path, set[str]]:
        places: dict[Path, set[str]] = defaultdict(set)
        for columns in used:
            splits, own = columns.splits, self._split_of(columns.table)
            for row, image in enumerate(self._named[columns]):
                places[image].update(filter(None, [splits[row] or own]))
        return places

    def _report(self, used: list[Columns], *, with_classes: bool) -> None:
        """Say which columns were taken, and account for every row."""
        listed = {image for named in self._named.values() for image in named}
        for columns in used:
            table, named = columns.table, self._named[columns]
            log.info("%s", columns.in_words(with_classes=with_classes))
            if repeats := len(named) - len(set(named)):
                [(image, _)] = Counter(named).most_common(1)
                message = "%s rows of %s name an image again, which counts once, such as %s"
                log.warning(message, f"{repeats:,}", table.path, image)
            if not (missing := table.strays):
                continue
            (line, cell), folders = missing[0], {image.parent for image in named}
            unlisted = (x for x in self._images if x not in listed and x.parent in folders)
            if with_classes and (orphan := next(unlisted, None)):
                raise InputError(
                    f"{table.path}, line {line:,}: {cell!r} names no image, and no row names "
                    f"{orphan}. Has a spreadsheet changed the names? Mend or remove the "
                    f"{len(missing):,} rows that name none"
                )
            message = "%s rows of %s name no image here, such as %r"
            log.warning(message, f"{len(missing):,}", table.path, cell)

    def _withholds_labels(self, columns: Columns) -> bool:
        """As a competition's test set does: the column is absent, or has one value throughout."""
        if self._split_of(columns.table) != "test":
            return False
        own = set(columns.table.header)
        if (
            any(own < set(each.table.header) for each in self.found)
            and not columns.names_its_labels
        ):
            return True
        return len(set(columns.labels() or ())) < 2

    def _only(self, images: list[Path], table: Table, split: str | None) -> Path:
        """train/1.png and test/1.png are told apart by the table's place, or its split."""
        if len(images) > 1:
            images = [each for each in images if each.is_relative_to(table.path.parent)] or images
            images = [
                each for each in images if self._split_above(each) == (split or "train")
            ] or images
        if len(images) > 1:
            raise InputError(
                f"{table.path} could mean {images[0]} or {images[1]}: give their paths"
            )
        return images[0]

    def _split_of(self, table: Table) -> str | None:
        return split_named(table.path.stem) or self._split_above(table.path)

    def _split_above(self, path: Path) -> str | None:
        inside = path.is_relative_to(self._root)
        folders = path.relative_to(self._root).parts[:-1] if inside else ()
        return next(filter(None, map(split_named, folders)), None)


def _nearby(root: Path) -> Iterator[Path]:
    inside = subfolders(root)
    named = [
        f for f in inside if split_named(f.name) or f.name.lower().startswith(("label", "anno"))
    ]
    for folder in [root, *(inside if len(inside) == 1 else named)]:
        for entry in entries(folder):
            is_table = entry.suffix.lower() in (".csv", ".tsv") and entry.is_file()
            if is_table and "submission" not in entry.name.lower():  # whose labels are made up
                yield entry


def _located(labels: str, root: Path) -> Path:
    for path in (root / labels, expanded(labels)):
        if path.is_file():
            return path
    raise InputError(f"data.labels={labels} is not auto, folders, or a file")


def _one_spelling(counts: Counter[str]) -> dict[str, str]:
    """Cat and cat are one class, and so are 1 and 1.0. But the letters A and a are two."""

    def plain(name: str) -> str:
        folded = unicodedata.normalize("NFKC", name).casefold().rstrip(".\0")
        return re.sub(r"^(-?\d+)\.0+$", r"\1", folded or name) if len(name) > 1 else name

    usual: dict[str, str] = {}
    spelling = {name: usual.setdefault(plain(name), name) for name, _ in counts.most_common()}
    if merged := [f"{name!r} as {kept!r}" for name, kept in spelling.items() if name != kept]:
        log.warning("Labels that are only spelt otherwise are one class: %s", ", ".join(merged[:5]))
    return spelling

"""What the user should see of the data before training: classes, counts and copies."""

import logging
from collections.abc import Sequence

import numpy as np

from hotloop.vision.data.holdout.catalog import Catalog, Rows
from hotloop.vision.data.holdout.splits import WORDS, Mask

MOST_CLASSES_LISTED = 20

log = logging.getLogger(__name__)


def report(catalog: Catalog, rows: Rows, left_out: Mask, *, published: bool) -> None:
    """The flaws of a `published` set are not the user's to mend, so they are no warnings."""
    level = logging.INFO if published else logging.WARNING
    log.info("%s", _counts(catalog, rows))
    if spare := len(catalog.pictures) - len(np.unique(catalog.pictures)):
        log.info("%s images are copies of others", f"{spare:,}")
    if catalog.groups is not None:
        counts = (f"{len(np.unique(catalog.groups[x])):,} {WORDS[s]}" for s, x in rows.items())
        log.info("Groups: %s", ", ".join(counts))
    for split in rows:
        if left_out[rows[split]].any():
            log.log(level, "%s", _left_out(catalog, rows, split, left_out))
    if clashes := _clashes(catalog):
        log.log(level, "%s", clashes)


def _counts(catalog: Catalog, rows: Rows) -> str:
    classes: Sequence[str] = catalog.classes
    counts = np.array(
        [np.bincount(catalog.labels[part], minlength=len(classes)) for part in rows.values()]
    )
    totals = (f"{row.sum():,} {WORDS[split]}" for split, row in zip(rows, counts, strict=True))
    shown = zip(classes[:MOST_CLASSES_LISTED], counts.T, strict=False)
    each = [f"{_printable(name)} ({'/'.join(map(str, column))})" for name, column in shown]
    if more := len(classes) - len(each):
        each.append(
            f"and {more:,} more, of which the smallest has {counts[0, -more:].min():,} for training"
        )
    return f"{len(classes):,} classes in {', '.join(totals)} images: {', '.join(each)}"


def _left_out(catalog: Catalog, rows: Rows, split: str, left_out: Mask) -> str:
    found, families = rows[split][left_out[rows[split]]], catalog.families
    earlier = np.concatenate(list(rows.values()))
    twin = earlier[np.argmax(families[earlier] == families[found[0]])]
    is_copy = catalog.pictures[twin] == catalog.pictures[found[0]]
    kinds = "are copies of" if catalog.groups is None else "share a group or a picture with"
    others = "training" if split == "valid" else "training or validation"
    return (
        f"{len(found):,} of the {len(rows[split]):,} {WORDS[split]} images {kinds} {others} "
        f"images, and are left out of the score: {_named(catalog, found[0])} "
        f"{'is the same as' if is_copy else 'goes with'} {_named(catalog, twin)}"
    )


def _clashes(catalog: Catalog) -> str | None:
    classes, labels, pictures = catalog.classes, catalog.labels, catalog.pictures
    order = np.lexsort((labels, pictures))
    clashes = np.flatnonzero((np.diff(pictures[order]) == 0) & (np.diff(labels[order]) != 0))
    if not len(clashes):
        return None
    a, b = order[clashes[0] : clashes[0] + 2]
    return (
        f"{len(clashes):,} images are in two classes: {_named(catalog, a)} is in "
        f"{classes[labels[a]]}, and the same as {_named(catalog, b)} in {classes[labels[b]]}"
    )


def _printable(name: str) -> str:
    return name if name.isprintable() else repr(name)


def _named(catalog: Catalog, row: int) -> str:
    if catalog.names is not None:
        return str(catalog.names[row])
    split, rows = next((split, rows) for split, rows in catalog.given.items() if row in rows)
    return f"{split}[{row - rows[0]}]"

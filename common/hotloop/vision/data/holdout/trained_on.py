"""trained_on.npz: every image that a run's weights were trained on, in it or before it."""

from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from hotloop.files import atomic_write
from hotloop.inputs import InputError
from hotloop.reading import open_npz
from hotloop.run.folder import TRAINED_ON_FILE
from hotloop.vision.data.holdout.catalog import Catalog, pictures_among
from hotloop.vision.data.holdout.copies import Numbers, hashes_of, joined
from hotloop.vision.data.holdout.fingerprints import COLUMNS, Fingerprints
from hotloop.vision.data.holdout.splits import Keys, Mask

FORMAT = 1
MAX_IMAGES = 10**8


class TrainedOn(NamedTuple):
    keys: Keys = np.empty(0, np.uint64)
    prints: Fingerprints = np.empty((0, COLUMNS), np.int16)  # a lone model's file has none
    is_whole: bool = True  # False, if there may have been others

    @classmethod
    def of(cls, catalog: Catalog, rows: Numbers | Mask, *, is_whole: bool = True) -> Self:
        return cls(catalog.keys[rows], catalog.prints[rows], is_whole)

    def and_then(self, later: "TrainedOn") -> "TrainedOn":
        """Each image once, so that a chain of runs on the same data does not grow."""
        prints = np.concatenate([self.prints, later.prints])
        return TrainedOn(
            np.union1d(self.keys, later.keys),
            prints[np.unique(hashes_of(prints), return_index=True)[1]],
            self.is_whole and later.is_whole,
        )

    def among(self, catalog: Catalog) -> Mask:
        """These images, their copies, and the others of their groups."""
        count, families = len(catalog.keys), catalog.families
        seen = np.isin(catalog.keys, self.keys)
        if len(self.prints):
            pictures = pictures_among(np.concatenate([catalog.prints, self.prints]))
            seen |= np.isin(pictures[:count], pictures[count:])
            families = joined(families, pictures[:count])
        return np.isin(families, families[seen])


class Record(NamedTuple):
    earlier: TrainedOn  # by the weights that it began with
    own: TrainedOn


def save(record: Record, folder: Path) -> None:
    arrays = {"format": np.array(FORMAT)}
    for part, trained in record._asdict().items():
        arrays |= {f"{part}_{name}": np.asarray(x) for name, x in trained._asdict().items()}
    with atomic_write(folder / TRAINED_ON_FILE) as file:
        np.savez(file, allow_pickle=False, **arrays)


def load(folder: Path) -> Record | None:
    if not (path := folder / TRAINED_ON_FILE).is_file():
        return None
    try:
        with open_npz(path, MAX_IMAGES * COLUMNS) as archive:
            if (version := archive.read("format").item()) != FORMAT:
                raise InputError(f"it has format {version}, and this hotloop reads {FORMAT}")
            parts = [
                [archive.read(f"{part}_{name}") for name in TrainedOn._fields]
                for part in Record._fields
            ]
            return Record(*(_checked(*arrays) for arrays in parts))
    except (InputError, KeyError) as error:
        raise InputError(f"{path} cannot be read: {error}") from error


def _checked(keys: Keys, prints: Fingerprints, is_whole: Mask) -> TrainedOn:
    kinds = keys.dtype.name, keys.ndim, prints.dtype.name, prints.shape[1:]
    if kinds != ("uint64", 1, "int16", (COLUMNS,)):
        raise InputError("its arrays are not hashes and fingerprints")
    return TrainedOn(keys, prints, bool(is_whole))

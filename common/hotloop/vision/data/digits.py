"""The 1,797 handwritten 8x8 digits (Alpaydin and Kaynak, UCI) that come with scikit-learn."""

import importlib.util
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from hotloop.inputs import Fraction
from hotloop.vision.data.dataset import Dataset, Examples, from_catalog
from hotloop.vision.data.holdout import fingerprints
from hotloop.vision.data.holdout.catalog import Catalog
from hotloop.vision.data.holdout.splits import pixel_keys


def load_digits(valid: Fraction = 0.1) -> Dataset:
    table = _table()
    images = np.round(table[:, :-1] * 255 / 16).astype(np.uint8).reshape(-1, 8, 8, 1)
    examples = Examples(images, table[:, -1].astype(np.int32))
    rows, keys, prints = np.arange(len(images)), pixel_keys(images), fingerprints.of_images(images)
    # The set never changes, so it can be split by count, and it is known to have no copies.
    catalog = Catalog(list("0123456789"), {"train": rows}, examples.labels, keys, prints, rows)
    return from_catalog(catalog, {"train": examples}, valid, "count")


def _table() -> NDArray[np.float64]:
    """Pixels, then the label. Reading the file ourselves spares a second or two of imports."""
    spec = importlib.util.find_spec("sklearn")
    if spec and (file := Path(spec.origin or "").parent / "datasets/data/digits.csv.gz").is_file():
        return np.loadtxt(file, delimiter=",")
    from sklearn import datasets

    return np.column_stack(datasets.load_digits(return_X_y=True))

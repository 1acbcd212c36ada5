"""Labelled images as uint8 arrays, from scikit-learn, TFDS, IDX files or a folder."""

from hotloop.vision.data.dataset import Data, Dataset, Examples, sample_batch
from hotloop.vision.data.digits import load_digits
from hotloop.vision.data.folder import load_folder
from hotloop.vision.data.idx import load_idx
from hotloop.vision.data.tfds import load_tfds

__all__ = [
    "Data",
    "Dataset",
    "Examples",
    "load_digits",
    "load_folder",
    "load_idx",
    "load_tfds",
    "sample_batch",
]

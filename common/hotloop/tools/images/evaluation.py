"""A saved model's scores on labelled images, whose classes are matched to its own by name."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from hotloop.inputs import InputError
from hotloop.run.checkpointing.checkpoints import Checkpoints
from hotloop.tools.images.inference import log_probabilities, reader
from hotloop.vision.data import Dataset, folder
from hotloop.vision.data.census import WORDS
from hotloop.vision.data.decode import Pixels, pixels_as
from hotloop.vision.data.splits import key_of, pixel_keys
from hotloop.vision.saved import Classifier

log = logging.getLogger(__name__)


class Case(NamedTuple):
    name: str  # of its file, or its place in a data set
    label: str
    key: int  # the hash by which a run knows it
    read: Callable[[], Pixels]

    def __str__(self) -> str:
        return self.name


class Prediction(NamedTuple):
    case: Case
    label: int
    predicted: int
    probability: float  # of the predicted class
    loss: float


def cases_in_folder(
    classifier: Classifier, split: str | None, settings: dict[str, Any]
) -> tuple[str, list[Case]]:
    """The split, by default the folder's own test split or else all of it, and its images."""
    split, rows = folder.files_of(split, settings)
    read = reader(classifier, [file for _, file in rows])
    return split, [
        Case(str(file), label, key_of(file.read_bytes()), partial(read, file))
        for label, file in rows
    ]


def cases_in_dataset(classifier: Classifier, split: str, dataset: Dataset) -> list[Case]:
    def read(images: Any, row: int) -> Pixels:
        pixels = np.asarray(images[row : row + 1])[0]
        if pixels.shape == classifier.image_shape:
            return pixels
        if pixels.shape[2] not in (1, 3):
            raise InputError(f"the model takes images of {classifier.image_shape}")
        image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
        return pixels_as(image, classifier.image_shape, classifier.fit)

    if (shape := dataset.test.images.shape[1:]) != classifier.image_shape:
        log.warning(
            "The images are %s, and are made %s for the model", shape, classifier.image_shape
        )
    cases = []
    for part in WORDS if split == "all" else [split]:
        images, labels = getattr(dataset, part) or ((), ())
        keys = dataset.keys.get(part, ()) if dataset.keys or not len(labels) else pixel_keys(images)
        cases += [
            Case(f"{part}[{row}]", dataset.classes[label], int(key), partial(read, images, row))
            for row, (label, key) in enumerate(zip(labels, keys, strict=True))
        ]
    return cases


def numbers_by_name(classifier: Classifier, names: Sequence[str]) -> dict[str, int]:
    """The model's number for each of these classes that it knows, in whichever letter case."""
    exact = {**classifier.aliases, **{name: n for n, name in enumerate(classifier.classes)}}
    counts = Counter(name.casefold() for name in exact)
    folded = {name.casefold(): n for name, n in exact.items() if counts[name.casefold()] == 1}
    found = {name: exact.get(name, folded.get(name.casefold())) for name in names}
    numbers = {name: number for name, number in found.items() if number is not None}
    if not numbers:
        raise InputError(
            f"none of the data's classes ({_some(names)}) is among the model's "
            f"({_some(classifier.classes)}). They are matched by name."
        )
    if unknown := [name for name in names if name not in numbers]:
        log.warning("The model has no class %s, so those images are left out", _some(unknown))
    return numbers


def predictions(
    classifier: Classifier, cases: list[Case], numbers: dict[str, int]
) -> list[Prediction]:
    found = []
    for case, logs in log_probabilities(classifier, cases, lambda case: case.read()):
        label, best = numbers[case.label], int(logs.argmax())
        found.append(Prediction(case, label, best, float(np.exp(logs[best])), -float(logs[label])))
    return found


def trained_on(cases: list[Case], run: Path) -> int | None:
    """How many of these the run was trained on, or None if it has no record.

    A checkpoint has the hashes of 1,000 training images, so beyond that this is an estimate.
    """
    about = Checkpoints(run).latest_about()
    if not about or not about.trained:
        return None
    keys: NDArray[np.uint64] = np.array([case.key for case in cases], np.uint64)
    share = np.isin(np.array(about.trained, np.uint64), keys).mean()
    return min(round(share * about.parts["training set"]["count"]), len(cases))


def _some(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names[:5])) + (", ..." if len(names) > 5 else "")

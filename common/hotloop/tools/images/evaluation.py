"""A saved model's scores on labelled images, whose classes are matched to its own by name."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from hotloop.inputs import InputError
from hotloop.tools.images.inference import log_probabilities
from hotloop.vision.data.decode import Pixels
from hotloop.vision.saved import Classifier

log = logging.getLogger(__name__)


class Case(NamedTuple):
    name: str  # of its file, or its place in a data set
    label: str
    read: Callable[[], Pixels]
    family: int  # which its copies share, and the others of its group
    is_seen: bool  # whether the model was trained on one of its family

    def __str__(self) -> str:
        return self.name


class Prediction(NamedTuple):
    case: Case
    label: int
    predicted: int
    probability: float  # of the predicted class
    loss: float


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


def _some(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names[:5])) + (", ..." if len(names) > 5 else "")

"""EMNIST (Cohen, Afshar, Tapson and van Schaik, 2017) is published transposed, and unnamed."""

from string import ascii_lowercase, ascii_uppercase, digits
from typing import Any

from numpy.typing import NDArray

from hotloop.inputs import InputError

_MERGED = digits + ascii_uppercase + "abdefghnqrt"  # the other small letters look like capitals
CLASSES = {
    **dict.fromkeys(["balanced", "bymerge"], _MERGED),
    **dict.fromkeys(["digits", "mnist"], digits),
    "byclass": digits + ascii_uppercase + ascii_lowercase,
    "letters": ascii_uppercase,
}


def from_zero(labels: NDArray[Any], subset: str) -> NDArray[Any]:
    """The letters are numbered from 1."""
    labels = labels - 1 if subset == "letters" else labels
    if labels.min() < 0 or labels.max() >= len(CLASSES[subset]):
        raise InputError(f"these are not the labels of emnist/{subset}: set data.upright=false")
    return labels

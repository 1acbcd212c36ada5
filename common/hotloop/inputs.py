"""What users may set, and the error that they get otherwise.

A config value is checked against the annotation of the argument that receives it.
"""

from typing import Annotated

from pydantic import Field

Count = Annotated[int, Field(ge=1, le=2**31 - 1)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Fraction = Annotated[float, Field(ge=0, lt=1)]
Accuracy = Annotated[float, Field(gt=0, le=1)]


class InputError(ValueError):
    """A bad setting or file. A recipe prints the message, with no traceback, and exits."""


def first_line(error: BaseException) -> str:
    """Of a library's error, for a message of ours."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)[:300]

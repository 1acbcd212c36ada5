"""Errors that pymbar's callers catch.

We never import pymbar, which turns on JAX's float64. Once something does, ours derive from its.
"""

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any, ParamSpec, TypeVar

from hotloop.importing import after_import
from hotloop.inputs import InputError
from hotloop.mbar.checks.overlap import MBARError

P = ParamSpec("P")
T = TypeVar("T")


class ParameterError(InputError):
    """Bad input to one of the stand-ins for pymbar."""


def raising_as_pymbar(function: Callable[P, T]) -> Callable[P, T]:
    @functools.wraps(function)
    def checked(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return function(*args, **kwargs)
        except ParameterError:
            raise
        except InputError as error:
            raise ParameterError(str(error)) from error

    return checked


def require_among(name: str, value: Any, *known: Any) -> None:
    if value not in known:
        raise ParameterError(f"{name} must be {' or '.join(map(repr, known))}, not {value!r}")


def _derive_from(utils: ModuleType) -> None:
    MBARError.__bases__ += utils.ParameterError, utils.ConvergenceError
    ParameterError.__bases__ += utils.ParameterError, utils.DataError


after_import("pymbar.utils", _derive_from)

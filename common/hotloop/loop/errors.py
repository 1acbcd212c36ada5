"""The engine's errors, and how they point at the user's code."""

import sysconfig
import traceback
from functools import cache
from numbers import Integral
from pathlib import Path
from typing import Any

import jax
import numpy as np

_MACHINERY = [Path(file).parent for file in (__file__, jax.__file__, np.__file__)]
_INSTALLED = [Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib")]


class LoopError(ValueError):
    """A function or setting that cannot run as a loop. The message names the cure."""


class NonFiniteError(FloatingPointError):
    """A value became NaN or infinite in step number `step`, which started from `state`."""

    def __init__(self, message: str, step: int, state: Any) -> None:
        super().__init__(message)
        self.step = step
        self.state = state

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self), self.step, self.state)


def require_count(name: str, value: Any, *, least: int, most: int = 2**31 - 1) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise LoopError(f"{name} must be a Python integer, not {value!r}")
    if not least <= int(value) <= most:
        raise LoopError(f"{name} must be from {least} to {most:,}, not {value}")


def blamed_line(error: BaseException) -> str:
    return users_line(traceback.extract_tb(error.__traceback__))


def users_line(stack: list[traceback.FrameSummary]) -> str:
    """The innermost line of the user's code in a stack, or else of a library they called."""
    frames = _outside(stack, _MACHINERY)
    if not frames:
        return "inside JAX"
    frame = (_outside(frames, _INSTALLED) or frames)[-1]
    return f"at {frame.filename}:{frame.lineno}" + (f" (`{frame.line}`)" if frame.line else "")


def _outside(
    frames: list[traceback.FrameSummary], folders: list[Path]
) -> list[traceback.FrameSummary]:
    return [f for f in frames if not any(map(Path(f.filename).is_relative_to, folders))]


@cache
def is_users_file(file: str) -> bool:
    """Not of Python, this engine or an installed library. A notebook's cell is the user's."""
    path = Path(file)
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    is_ours = any(map(path.is_relative_to, _MACHINERY + _INSTALLED))
    return not (is_installed or is_ours or file.startswith("<frozen"))

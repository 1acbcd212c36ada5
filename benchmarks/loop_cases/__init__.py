"""Small loops with one known fault each, and sound ones, by which the diagnosis is measured."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax


class Step(NamedTuple):
    """The arguments of `diagnose`."""

    step: Callable[..., Any]
    state: Any
    batch: Any
    key: jax.Array | None = None
    later_batches: Sequence[Any] = ()


class Case(NamedTuple):
    make: Callable[[], Step | Callable[[], object]]  # or a whole script, for `watch`
    cause: str | None = None  # a finding's kind, or a key of `lost_s`; None if it is sound
    report: str = ""  # where someone met this fault
    names: str = ""  # what the first message must hold, such as the argument that changed

"""Walk a traced program."""

from collections.abc import Iterator
from traceback import FrameSummary
from typing import Any

import jax

from .errors import users_line


def nested_jaxprs(eqn: Any) -> list[Any]:
    return [param for param in jax.tree.leaves(list(eqn.params.values())) if hasattr(param, "eqns")]


def equations(jaxpr: Any) -> Iterator[Any]:
    """Every operation, including those in nested calls, loops and branches."""
    for eqn in jaxpr.eqns:
        yield eqn
        for inner in nested_jaxprs(eqn):
            yield from equations(inner)


def source_of(eqn: Any) -> str:
    """Where the user's code asked for this operation, as "at FILE:LINE (`CODE`)"."""
    frames = eqn.source_info.traceback.frames if eqn.source_info.traceback else []
    return users_line(
        [FrameSummary(f.file_name, f.line_num, f.function_name) for f in frames[::-1]]
    )

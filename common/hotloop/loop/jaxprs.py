"""Walk a traced program, and size its values."""

import math
from collections.abc import Iterator
from traceback import FrameSummary
from typing import Any

import jax
import jax.numpy as jnp

from .errors import users_line
from .results import PyTree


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


def captured_arrays(jaxpr: Any) -> list[Any]:
    found = {id(x): x for x in _constants(jaxpr) if not isinstance(x, jax.core.Tracer)}
    return list(found.values())


def total_bytes(tree: PyTree) -> int:
    types = (x if hasattr(x, "dtype") else jnp.asarray(x) for x in jax.tree.leaves(tree))
    return sum(math.prod(x.shape) * x.dtype.itemsize for x in types)


def _constants(jaxpr: Any) -> Iterator[Any]:
    yield from getattr(jaxpr, "consts", ())
    for eqn in jaxpr.eqns:
        for inner in nested_jaxprs(eqn):
            yield from _constants(inner)

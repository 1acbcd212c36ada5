"""Gradient accumulation: a large batch's gradient, in the memory of a small one."""

from collections.abc import Callable
from functools import partial
from typing import Any

from jax.sharding import Mesh

from hotloop.optimizing import accumulated, require_equal_parts


def accumulator(batch_size: int, parts: int, mesh: Mesh | None) -> Callable[..., Any]:
    """It calls `function(params, frozen, stats, batch, key)` on each part of a batch in turn."""
    require_equal_parts(batch_size, parts, mesh)

    def in_parts(function: Callable[..., Any], params: Any, frozen: Any, *others: Any) -> Any:
        return accumulated(partial(function, params, frozen), parts)(*others)

    return in_parts

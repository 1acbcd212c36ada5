"""Roughly how much a traced program does, to tell whether something else outweighs it."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
from jax.interpreters.partial_eval import dce_jaxpr

from hotloop.loop import nested_jaxprs
from hotloop.measure.flops import product_flops

FLOPS_PER_BYTE = 8  # a device does at least so many in the time that it takes to move one


def live(closed_jaxpr: Any, only: int | None = None) -> Any:
    """Without the operations that no output needs, which XLA would drop; or that one does not."""
    jaxpr = closed_jaxpr.jaxpr
    return dce_jaxpr(jaxpr, [only in (None, i) for i in range(len(jaxpr.outvars))])[0]


def operations(jaxpr: Any, times: int = 1) -> Iterator[tuple[Any, int]]:
    """Each one, with how often it runs. Every branch counts, and a while loop's body once."""
    for eqn in jaxpr.eqns:
        inner = [] if is_write(eqn) else nested_jaxprs(eqn)  # a scatter's only combines numbers
        for each in inner:
            yield from operations(each, times * eqn.params.get("length", 1))
        if not inner:
            yield eqn, times


def work_of(eqn: Any) -> int:
    """In bytes moved, with a matrix product's arithmetic as the bytes that take as long."""
    return bytes_touched(eqn) + product_flops(eqn).total() // FLOPS_PER_BYTE


def bytes_touched(eqn: Any) -> int:
    """Of its largest array. To index one touches only the part that is read or written."""
    if is_write(eqn):
        return max(map(bytes_of, eqn.invars[1:]))
    reads_a_part = eqn.primitive.name in ("slice", "dynamic_slice", "gather")
    return max(map(bytes_of, [*eqn.outvars, *([] if reads_a_part else eqn.invars)]), default=0)


def bytes_of(var: Any) -> int:
    return var.aval.size * var.aval.dtype.itemsize if hasattr(var.aval, "dtype") else 0


def is_write(eqn: Any) -> bool:
    return eqn.primitive.name.startswith(("dynamic_update_slice", "scatter"))


def is_jaxs_own(eqn: Any) -> bool:
    """Whether it calls one of the functions that JAX jits itself, such as `jnp.searchsorted`."""
    if eqn.primitive.name != "jit":
        return False
    file = eqn.params["jaxpr"].jaxpr.debug_info.func_filename or ""
    is_transformed = Path(file).parent == Path(jax.__file__).parent / "_src"  # such as by jax.grad
    is_in_jax = Path(file).is_relative_to(Path(jax.__file__).parent)
    return is_in_jax and (not is_transformed or Path(file).stem == "random")

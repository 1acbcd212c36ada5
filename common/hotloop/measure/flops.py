"""A step's arithmetic, and the most that the device can do."""

import math
from collections import Counter
from typing import Any

import jax
import jax.numpy as jnp

from hotloop.loop import nested_jaxprs
from hotloop.measure.timing import race


def matmul_rate(dtype: str) -> float:
    """FLOP/s in a large matrix product at JAX's default precision, at its best."""
    size, calls = (1536, 1) if jax.default_backend() == "cpu" else (4096, 8)
    matrix = jax.random.uniform(jax.random.key(0), (size, size), maxval=2).astype(dtype)
    times = race({"product": lambda: [jnp.matmul(matrix, matrix) for _ in range(calls)]}, rounds=5)
    return calls * 2 * size**3 / min(times["product"].rounds_s)


def matrix_flops(jaxpr: Any) -> Counter[str]:
    """The multiplications and additions in matrix products and convolutions, by operand dtype.

    XLA's `cost_analysis` counts a scan's body once. Here it counts `length` times, and of a
    conditional the dearest branch counts. In a while loop, they count as infinite: unknown.
    """
    flops: Counter[str] = Counter()
    for eqn in jaxpr.eqns:
        flops.update(product_flops(eqn))
        inner = [matrix_flops(jaxpr) for jaxpr in nested_jaxprs(eqn)]
        if eqn.primitive.name == "cond":
            inner = [max(inner, key=Counter.total)]
        repeats = {"scan": eqn.params.get("length"), "while": math.inf}.get(eqn.primitive.name, 1)
        for counts in inner:
            flops.update({dtype: count * repeats for dtype, count in counts.items()})
    return flops


def product_flops(eqn: Any) -> Counter[str]:
    """Of one operation. It is empty for any but a matrix product or a convolution."""
    if eqn.primitive.name in ("dot_general", "conv_general_dilated"):
        flops = round(2 * eqn.outvars[0].aval.size * _terms(eqn))
        return Counter({eqn.invars[0].aval.dtype.name: flops})
    if geometry := eqn.params.get("geometry"):  # our own convolution, as if it were direct
        return Counter(float32=2 * math.prod(geometry.output) * math.prod(geometry.kernel[:3]))
    return Counter()


def _terms(eqn: Any) -> float:
    """How many products are summed into each number of the output."""
    left, right = (var.aval for var in eqn.invars)
    numbers = eqn.params["dimension_numbers"]
    if eqn.primitive.name == "dot_general":
        (contracted, _), _ = numbers
        return math.prod(left.shape[axis] for axis in contracted)
    window = right.size // right.shape[numbers.rhs_spec[0]]
    return window / math.prod(eqn.params["lhs_dilation"])  # the rest would multiply zeros

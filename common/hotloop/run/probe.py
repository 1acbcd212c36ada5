"""A model's outputs for a fixed input. Saved with its weights, they tell whose code these fit."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import jax
import numpy as np
from pydantic import BaseModel

from hotloop.loop import equations

_OUTPUTS_KEPT = 256
# Of the outputs' spread: what two devices may differ by, in float32 and in 16 bits.
_TOLERANCE, _ROUGH_TOLERANCE = 1e-3, 0.1


class Probe(BaseModel):
    outputs: list[float]
    tolerance: float

    @classmethod
    def of(cls, apply: Callable[[Any, Any], Any], weights: Any, inputs: Any) -> "Probe | None":
        """Of `apply(weights, inputs)`. None, if the model has diverged."""
        with jax.default_matmul_precision("highest"):  # a GPU's default, TF32, has three digits
            function = _jitted(apply)
            steps = equations(function.trace(weights, inputs).jaxpr.jaxpr)
            dtypes = {getattr(x.aval, "dtype", None) for step in steps for x in step.outvars}
            outputs = np.asarray(function(weights, inputs), np.float32).ravel()
        outputs = outputs[:: len(outputs) // _OUTPUTS_KEPT + 1]
        if not np.isfinite(outputs).all():
            return None
        share = _ROUGH_TOLERANCE if {"bfloat16", "float16"} & set(map(str, dtypes)) else _TOLERANCE
        tolerance = share * (np.ptp(outputs) + 0.1 * np.abs(outputs).max())
        return cls(outputs=outputs.tolist(), tolerance=tolerance)

    def is_met_by(self, apply: Callable[[Any, Any], Any], weights: Any, inputs: Any) -> bool:
        other = self.of(apply, weights, inputs)
        if other is None or len(other.outputs) != len(self.outputs):
            return False
        return bool(np.abs(np.subtract(other.outputs, self.outputs)).max() <= self.tolerance)


@lru_cache(maxsize=1)  # for the last and the best weights, and for a sweep's members
def _jitted(apply: Callable[[Any, Any], Any]) -> Any:
    # It runs once, so optimizing it would take longer than that saves.
    return jax.jit(apply, compiler_options={"xla_backend_optimization_level": 0})


def fixed_bytes(*shape: int) -> Any:
    """Noise that no release of NumPy can change."""
    numbers = np.arange(1, np.prod(shape) + 1, dtype=np.uint64) * np.uint64(2_654_435_761)
    return (numbers * numbers >> np.uint64(24)).astype(np.uint8).reshape(shape)

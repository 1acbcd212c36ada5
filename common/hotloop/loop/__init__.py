"""The loop engine: one pure step, run op by op, jitted or scanned.

This folder imports only JAX, NumPy and itself, so it can be copied into any project.
"""

from .data.batches import minibatch, per_example
from .data.streams import Stream
from .engine import Loop
from .errors import LoopError, NonFiniteError
from .results import Chunk, Solution, Status, Timing

__all__ = [
    "Chunk",
    "Loop",
    "LoopError",
    "NonFiniteError",
    "Solution",
    "Status",
    "Stream",
    "Timing",
    "minibatch",
    "per_example",
]

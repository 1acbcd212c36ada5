"""The loop engine: one pure step, run op by op, jitted or scanned.

It imports only JAX, NumPy and itself, so it can be copied into any project. To learn it, read
program.py, drivers.py, host.py and engine.py. `__all__` is for users. The other names are for the
parts of hotloop that drive or inspect a loop, which import nothing from behind this door.
"""

from . import static, ties
from .checking.purity import Impure
from .checking.replay import first_non_finite
from .checking.traces import CAPTURED_WARNING_BYTES, named_leaves, require_arrays, step_jaxpr, trace
from .clock import COMPILED, RUN_BEGINS, Clock
from .data.batches import Block, minibatch, per_example
from .data.loaders import Loader
from .data.streams import Feed, Stream, is_streamed, on_device, sampling_words, with_blocks
from .drivers import Inputs, JitDriver, Pending, ScanDriver
from .engine import Loop, Observer
from .errors import LoopError, NonFiniteError, users_line
from .finite import are_finite_on_host
from .functions import Functions
from .host import chunk_of, run_chunks
from .interrupts import Interrupts
from .jaxprs import captured_arrays, equations, nested_jaxprs, source_of, total_bytes
from .memory import OutOfMemory, free_on_device, free_on_host, require_memory, spelled
from .program import STEPS_SCOPE, Program, Report, Review, Sample, Step, Summary, Until
from .results import Chunk, PyTree, Solution, Start, Status, Timing
from .schedule import Schedule
from .settings import Mode, Settings, Xla
from .states import as_carried, is_donated
from .static import is_module, strongly_typed, unwrap_static, wrap_static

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

"""`Task`: what a recipe's `build` returns."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import KW_ONLY, dataclass
from typing import Any

from hotloop.loop import Loop, Start
from hotloop.run.checkpointing.weights import Declared
from hotloop.run.recorder import Recorder


@dataclass(frozen=True)
class Task:
    """A loop, how it starts and what becomes of its end. It has not run, and has written nothing.

    Args:
        start: from a config to the state, data and key. A sweep calls it with each member's.
        finish: writes a run's results, once its loop has ended.
        source: the arrays by which a resume knows its data again; by default the data itself.
        weights: the paths in the state that `init` takes from another run, such as "params".
            By default, all but optimizers, random keys, counters and settings.
        scope: what the loop must run within, such as `jax.enable_x64`.
    """

    loop: Loop
    start: Callable[[Any], Start]
    finish: Callable[[Recorder], object]
    _: KW_ONLY
    source: Any = None
    weights: Declared = None
    scope: Callable[[], AbstractContextManager[Any]] = nullcontext

"""How a loop runs, as opposed to what it computes."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal, get_args

import jax

from .errors import LoopError, require_count

Mode = Literal["manual", "jit", "scan", "graph"]
Xla = Literal["default", "no_ynn_conv", "unrolled_graph", "concurrent"]

# XLA's defaults leave loops and convolutions out of CUDA graphs, and so too any stretch of under
# five operations. As a compiler option the list must be given whole: `+WHILE` is refused.
_CAPTURE = {
    "xla_gpu_graph_min_graph_size": 1,
    "xla_gpu_enable_command_buffer": "FUSION,CUBLAS,CUBLASLT,CUDNN,CUSTOM_CALL,CONDITIONAL,"
    "DYNAMIC_SLICE_FUSION,CONVOLUTION,WHILE",
    # This pass turns a scan's slices into copies whose offsets the host works out at each turn.
    "xla_disable_hlo_passes": "dynamic-slice-annotator",
}
# By name, since a stored config must not choose freely: some options name programs to run.
_XLA: dict[Xla, dict[str, Any]] = {
    "default": {},
    "no_ynn_conv": {
        "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_REDUCE,"
        "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"
    },
    "unrolled_graph": {"xla_gpu_command_buffer_unroll_loops": True},
    "concurrent": {"xla_gpu_command_buffer_scheduling_mode": "CONCURRENT_REGIONS"},
}


@dataclass(frozen=True)
class Settings:
    """The arguments of `Loop` that are not functions."""

    mode: Mode = "scan"
    whole: bool = False
    unroll: int = 1
    donate: bool = False
    xla: Xla = "default"
    may_be_nan: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        require_count("unroll", self.unroll, least=1, most=1024)
        if self.mode not in get_args(Mode):
            raise LoopError(f"mode must be manual, jit, scan or graph, not {self.mode!r}")
        if not self.scans and (self.whole or self.unroll > 1):
            setting = "whole" if self.whole else "unroll"
            raise LoopError(f"{setting} needs the scan mode or the graph mode, not {self.mode}")
        if self.xla not in _XLA:
            raise LoopError(f"xla must be one of {', '.join(_XLA)}, not {self.xla!r}")
        if self.mode == "manual" and self.xla != "default":
            raise LoopError(f"xla={self.xla} needs a compiled step, which manual mode has not")

    @property
    def scans(self) -> bool:
        return self.mode in ("scan", "graph")

    @property
    def compiler_options(self) -> dict[str, Any]:
        captures = self.mode == "graph" and jax.default_backend() == "gpu"
        return _XLA[self.xla] | (_CAPTURE if captures else {})


def metric_names(given: Any) -> tuple[str, ...]:
    several = isinstance(given, Iterable) and not isinstance(given, str)
    names = tuple(given) if several else (given,)
    if not all(isinstance(name, str) for name in names):
        raise LoopError(f"may_be_nan takes the names of metrics, as in ['return'], not {given!r}")
    return names

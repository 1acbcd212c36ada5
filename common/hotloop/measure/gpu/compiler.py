"""XLA's GPU compiler, with a described card in place of a real one."""

import importlib
import importlib.util
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import jax
from jax.experimental import topologies

from hotloop.inputs import InputError, first_line
from hotloop.loop import PyTree
from hotloop.measure.gpu.cards import Card
from hotloop.measure.gpu.thunks import Thunk, read_thunks

# Part of every jit's cache key, so that a trace of the CPU's branches is not taken for the GPU's.
_pretending = jax.make_user_context(False)
_FUSED_ATTENTION = "jax._src.cudnn.fused_attention_stablehlo"


class Compiled(NamedTuple):
    thunks: list[Thunk]
    extra_bytes: int  # beyond its arguments: scratch, and the outputs that replace no argument
    hlo: str


def require_plugin() -> str:
    """The module of JAX's CUDA plugin."""
    for major in (13, 12):
        if importlib.util.find_spec(f"jax_cuda{major}_plugin"):
            return f"jax_plugins.xla_cuda{major}"
    raise InputError(
        "compiling for a GPU needs JAX's CUDA plugin, the `plan` extra (Linux, 1.3 GB). "
        "In hotloop's folder: pip install -e '.[plan]'"
    )


@contextmanager
def gpu_branches() -> Iterator[None]:
    """Code that asks JAX for its backend hears "gpu". Arrays stay on the real device."""
    with (
        mock.patch.object(jax, "default_backend", lambda: "gpu"),
        mock.patch(f"{_FUSED_ATTENTION}.check_cudnn_version", lambda: 92_900),  # as the cards have
        _pretending(True),
    ):
        yield


class Compiler:
    def __init__(self, card: Card) -> None:
        plugin = require_plugin()
        jax.devices()  # JAX looks for its plugins now
        try:
            device = _described(card)
        except RuntimeError:  # it has dropped this one, for want of libraries that only runs need
            with mock.patch.dict(os.environ, JAX_SKIP_CUDA_CONSTRAINTS_CHECK="1"):
                importlib.import_module(plugin).initialize()
            device = _described(card)
        self.card = card
        self._sharding = jax.sharding.make_single_device_sharding(device)

    def place(self, tree: PyTree) -> PyTree:
        """Shapes on the card, in place of arrays."""

        def shape(x: Any) -> jax.ShapeDtypeStruct:
            kind = x if isinstance(x, jax.ShapeDtypeStruct) else jax.typeof(x)
            return jax.ShapeDtypeStruct(kind.shape, kind.dtype, sharding=self._sharding)

        return jax.tree.map(shape, tree)

    def compile(self, traced: Any) -> Compiled:
        """A jitted function's trace, of placed arguments."""
        with tempfile.TemporaryDirectory(prefix="hotloop-") as folder, _without_a_device():
            try:
                compiled = traced.lower().compile({"xla_dump_to": folder})
            except jax.errors.JaxRuntimeError as error:
                raise InputError(f"XLA cannot compile for the card: {first_line(error)}") from error
            hlo = compiled.as_text()
            thunks = read_thunks(Path(folder), hlo)
        memory = compiled.memory_analysis()
        outputs = memory.output_size_in_bytes - memory.alias_size_in_bytes
        return Compiled(thunks, memory.temp_size_in_bytes + outputs, hlo)


@contextmanager
def _without_a_device() -> Iterator[None]:
    """JAX would bind callbacks to a running GPU, and a hit in its cache would write no dump."""

    def compile_only(
        backend: Any, module: Any, _: Any, options: Any, callbacks: Any, devices: Any, *rest: Any
    ) -> Any:
        return backend.compile(module, executable_devices=devices, compile_options=options)

    with (
        mock.patch("jax._src.compiler.compile_or_get_cached", compile_only),
        mock.patch("jax._src.interpreters.mlir.ModuleContext.get_backend", return_value=None),
    ):
        yield


def _described(card: Card) -> Any:
    topology = topologies.get_topology_desc(
        platform="cuda", target_config=card.target_config, topology="1x1x1"
    )
    return topology.devices[0]

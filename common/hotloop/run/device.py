"""Set JAX up for a run."""

import logging
import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager

import jax

from hotloop.compilation import set_compilation_cache

__all__ = ["restoring_jax_config", "set_compilation_cache", "warn_if_gpu_is_unused"]

log = logging.getLogger(__name__)


@contextmanager
def restoring_jax_config() -> Iterator[None]:
    """The jobs of a multirun share a process, and one's float64 must not reach the next."""
    before = dict(jax.config.values)
    try:
        yield
    finally:
        for name, value in jax.config.values.items():
            if name in before and value != before[name]:
                jax.config.update(name, before[name])


def warn_if_gpu_is_unused() -> None:
    if jax.default_backend() != "cpu":
        return
    try:
        listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, timeout=5)
    except (OSError, subprocess.TimeoutExpired):
        return
    if listing.returncode == 0 and "GPU" in listing.stdout:
        cure = "Install its CUDA build: pip install 'jax[cuda13]' (or 'jax[cuda12]')."
        if os.environ.get("JAX_PLATFORMS") == "cpu":
            cure = "JAX_PLATFORMS=cpu is set."
        elif os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
            cure = "CUDA_VISIBLE_DEVICES hides it."
        log.warning("This machine has an NVIDIA GPU, but JAX is running on the CPU. %s", cure)

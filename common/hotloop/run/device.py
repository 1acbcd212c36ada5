"""Set JAX up for a run."""

import logging
import os
import subprocess

import jax
from jax.experimental.compilation_cache import compilation_cache

from hotloop.files import cache_dir

log = logging.getLogger(__name__)


def set_compilation_cache(enabled: bool) -> None:
    """Keep compiled programs on disk, so that the next run loads them."""
    folder = os.environ.get("JAX_COMPILATION_CACHE_DIR")
    if enabled and not folder:
        folder = str(cache_dir() / "jax")
        try:
            (cache_dir() / "jax").mkdir(parents=True, exist_ok=True)
        except OSError as error:
            log.warning("Running without the compilation cache: %s", error)
            enabled = False
    jax.config.update("jax_enable_compilation_cache", enabled)
    jax.config.update("jax_compilation_cache_dir", folder)
    # JAX would skip programs that compile in under a second, which is most of a small run's.
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    compilation_cache.reset_cache()  # JAX reads these settings once, but a sweep may change them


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

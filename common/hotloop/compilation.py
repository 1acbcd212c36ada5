"""JAX's persistent compilation cache, in hotloop's cache folder."""

import logging
import os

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

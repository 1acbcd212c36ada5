"""JAX's persistent compilation cache, in hotloop's cache folder."""

import glob
import logging
import os
import re
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import jax
from jax.experimental.compilation_cache import compilation_cache

from hotloop.files import private_cache

_CACHE_FAULT = re.compile(
    "Error (?P<doing>reading|writing) persistent compilation cache entry for '(?P<name>.*?)': "
    "(?P<reason>.*)"
)

log = logging.getLogger(__name__)


def set_compilation_cache(enabled: bool) -> None:
    """Keep compiled programs on disk, so that the next run loads them."""
    folder = os.path.expanduser(os.environ.get("JAX_COMPILATION_CACHE_DIR", "")) or None  # noqa: PTH111
    if enabled and not folder:
        try:
            folder = str(private_cache("jax"))  # its programs are code, and may hold data
        except OSError as error:
            log.warning("Running without the compilation cache: %s", error)
            enabled = False
    jax.config.update("jax_enable_compilation_cache", enabled)
    jax.config.update("jax_compilation_cache_dir", folder)
    # JAX would skip programs that compile in under a second, which is most of a small run's.
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    # On a GPU, XLA would keep its autotuning there too, and fail to compile if it cannot write.
    jax.config.update("jax_persistent_cache_enable_xla_caches", "none")
    compilation_cache.reset_cache()  # JAX reads these settings once, but a sweep may change them
    if getattr(warnings.showwarning, "func", None) is not _healing:
        warnings.showwarning = partial(_healing, warnings.showwarning)


def _healing(show: Callable[..., None], message: Warning | str, *args: Any, **kwargs: Any) -> None:
    """JAX writes an entry in place and never replaces it, so a full disk would spoil it for good.

    It warns of such an entry before it compiles that program and stores it.
    """
    if not (fault := _CACHE_FAULT.match(str(message))):
        show(message, *args, **kwargs)
    elif fault["doing"] == "writing":
        _warn_once(fault["reason"].partition(": '")[0])
    else:
        folder = Path(jax.config.values["jax_compilation_cache_dir"] or "")
        for entry in folder.glob(f"{glob.escape(fault['name'])}-*-cache"):
            with suppress(OSError):
                entry.unlink()


@cache
def _warn_once(reason: str) -> None:
    log.warning("Compiled programs cannot be cached, so the next run compiles again: %s", reason)

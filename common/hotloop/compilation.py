"""JAX's persistent compilation cache, in hotloop's cache folder."""

import logging
import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import jax
from jax._src import compilation_cache as entries
from jax.experimental.compilation_cache import compilation_cache

from hotloop.files import private_cache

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
    _make_it_heal()


@cache
def _make_it_heal() -> None:
    """JAX writes an entry in place and never replaces it, so a full disk spoils it for good."""
    entries.get_executable_and_time = partial(_read, entries.get_executable_and_time)
    entries.put_executable_and_time = partial(_write, entries.put_executable_and_time)


def _read(read: Callable[..., Any], key: str, *args: Any, **kwargs: Any) -> Any:
    try:
        return read(key, *args, **kwargs)
    except Exception:  # of the decompressor or of XLA; the program is compiled and stored anew
        _remove(key)
        return None, None


def _write(write: Callable[..., None], key: str, *args: Any, **kwargs: Any) -> None:
    try:
        write(key, *args, **kwargs)
    except OSError as error:
        _remove(key)
        _warn_once(error.strerror)


def _remove(key: str) -> None:
    with suppress(OSError):
        Path(jax.config.values["jax_compilation_cache_dir"] or "", f"{key}-cache").unlink()


@cache
def _warn_once(reason: str | None) -> None:
    log.warning("Compiled programs cannot be cached, so the next run compiles again: %s", reason)

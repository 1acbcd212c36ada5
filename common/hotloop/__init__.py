"""JAX recipes that keep the device busy. The engine is `hotloop.loop`."""

import logging
from pathlib import Path

try:
    import resource  # noqa: F401
except ImportError:
    raise ImportError("hotloop needs Linux or macOS. On Windows, run it under WSL 2.") from None


def _unless_there_is_no_gpu(record: logging.LogRecord) -> bool:
    """With the `plan` extra, JAX would print a traceback for the GPU that it cannot start."""
    if not (record.exc_info and "xla_cuda" in record.getMessage()):
        return True
    return any(Path("/dev", name).exists() for name in ("nvidiactl", "dxg"))


logging.getLogger("jax._src.xla_bridge").addFilter(_unless_there_is_no_gpu)

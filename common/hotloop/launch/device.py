"""Set JAX up for a run."""

import logging
import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import jax

from hotloop.compilation import set_compilation_cache
from hotloop.inputs import InputError

_VISIBLE, _USERS_VISIBLE = "CUDA_VISIBLE_DEVICES", "HOTLOOP_CUDA_VISIBLE_DEVICES"

log = logging.getLogger(__name__)


def set_up(compilation_cache: bool) -> None:
    set_compilation_cache(compilation_cache and can_use_cache())
    warn_if_gpu_is_unused()


def choose_devices(
    wanted: int | str, *, sweep: bool, cluster: bool, data_parallel: bool
) -> list[Any]:
    """`wanted` is auto, all, or how many on each machine."""
    if not (sweep or data_parallel) and (cluster or wanted not in ("auto", "all", 1)):
        raise InputError("this recipe trains on one device; only a sweep of it can use more")
    count = here = jax.local_device_count()
    if isinstance(wanted, int):
        count = wanted
    elif not (sweep or cluster or (wanted == "all" and data_parallel)):
        count = 1
    if count > here:
        raise InputError(f"devices={count}, but JAX finds {here} here")
    processes = range(jax.process_count())
    return [device for p in processes for device in jax.local_devices(p)[:count]]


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


def can_use_cache() -> bool:
    """A cluster's GPUs share out XLA's autotuning, and only the first process writes the cache.

    If that one loaded a program while the others compiled it, they would wait for its share.
    """
    return jax.process_count() == 1 or jax.default_backend() == "cpu"


def note_visible_gpus() -> None:
    """For the jobs that this command may launch."""
    if _VISIBLE in os.environ:
        os.environ[_USERS_VISIBLE] = os.environ[_VISIBLE]


def restore_visible_gpus() -> None:
    """submitit's local launcher hands out GPUs from 0, even if the user has ruled that one out."""
    if os.environ.get("SUBMITIT_EXECUTOR") == "local" and _USERS_VISIBLE in os.environ:
        count = len(os.environ[_VISIBLE].split(",")) if os.environ.get(_VISIBLE) else 0
        os.environ[_VISIBLE] = ",".join(os.environ[_USERS_VISIBLE].split(",")[:count])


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

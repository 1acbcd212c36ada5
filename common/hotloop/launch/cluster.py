"""Several processes as one job, through `jax.distributed`."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Self

import jax
from pydantic import Field, model_validator

from hotloop.inputs import Count, InputError, first_line
from hotloop.launch.config import Section

_LOOPBACK = "localhost:", "127.", "[::1]:"


class Cluster(Section):
    slurm: bool
    coordinator: Annotated[str, Field(pattern=r"^\S+:\d+$")] | None
    timeout: Count
    processes: Count | None = None
    process: Annotated[int, Field(ge=0)] | None = None

    @model_validator(mode="after")
    def _in_range(self) -> Self:
        if self.processes and (self.process or 0) >= self.processes:
            raise ValueError("cluster.process counts from 0, so it must be below cluster.processes")
        return self


@contextmanager
def joined(cluster: Cluster | None) -> Iterator[None]:
    """If this block fails, the process ends at once: a normal exit would wait for its peers."""
    if cluster is None:
        yield
        return
    if cluster.slurm and "SLURM_STEP_NODELIST" not in os.environ:
        raise InputError("cluster=slurm must be started by srun")
    if not jax.distributed.is_initialized():
        _initialize(cluster)
    try:
        yield
    except Exception as error:
        if os.environ.get("HYDRA_FULL_ERROR"):
            sys.excepthook(type(error), error, error.__traceback__)
        print(f"error: process {jax.process_index()}: {_explain(error)}", file=sys.stderr)
        sys.stdout.flush()
        os._exit(1)


def _initialize(cluster: Cluster) -> None:
    address = cluster.coordinator
    jax.distributed.initialize(
        address,
        cluster.processes,
        cluster.process,
        # Left to itself, JAX would ask cloud metadata servers what kind of cluster this is.
        cluster_detection_method="slurm" if cluster.slurm else "deactivate",
        coordinator_bind_address=address if address and address.startswith(_LOOPBACK) else None,
        initialization_timeout=cluster.timeout,
        heartbeat_timeout_seconds=cluster.timeout,
    )


def _explain(error: Exception) -> str:
    reason = str(error) if isinstance(error, InputError) else first_line(error)
    if any(word in reason.lower() for word in ("gloo", "nccl")):
        return f"a peer has died, or cannot be reached. Continue with resume=DIR. ({reason})"
    return reason

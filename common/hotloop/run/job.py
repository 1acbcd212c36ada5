"""What the command line asked for, and the folder that it may write."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any, NamedTuple

import filelock
import yaml

from hotloop.files import atomic_write
from hotloop.inputs import InputError
from hotloop.run.config import RunConfig

CONFIG_FILE, METRICS_FILE, RESULT_FILE = "config.yaml", "metrics.csv", "result.json"
MAX_CONFIG_BYTES = 2**22

log = logging.getLogger(__name__)


class Job(NamedTuple):
    recipe: str
    folder: Path
    config: dict[str, Any]
    checked: RunConfig
    overrides: list[str]
    choices: dict[str, str | None]  # of each config group, as in model: cnn
    cleanup: ExitStack  # closed when the recipe has returned, or failed
    resumed: bool = False  # whether the folder holds a run to continue
    member: bool = False  # of a sweep in one program


current_job: ContextVar[Job] = ContextVar("current_job")
taken_over = ContextVar("taken_over", default=False)  # by a tool, which chooses the loop itself


class RunFailed(SystemExit):
    """Training diverged, or a solve failed. Results are written, and a sweep goes on."""


class Finished(Exception):
    """The run to be resumed has nothing left to do, so the recipe need not go on."""

    def __init__(self, objective: float | None) -> None:
        self.objective = objective


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Keep other runs out. The system releases the lock even if this process is killed."""
    lock = filelock.FileLock(folder / ".lock", blocking=False)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise InputError(f"{folder} is in use by a run that is still going") from None
    except NotImplementedError:
        log.warning("%s cannot be locked on this file system: start no second run in it", folder)
    try:
        yield
    finally:
        lock.release()


def require_unused(folder: Path) -> None:
    signs = [METRICS_FILE, RESULT_FILE, "checkpoints/[0-9]*"]
    if (folder / CONFIG_FILE).exists():
        signs.append(f"[0-9]*/{METRICS_FILE}")  # of a sweep's members
    if any(any(folder.glob(sign)) for sign in signs):
        raise InputError(
            f"{folder} already holds a run; choose another hydra.run.dir, "
            "or continue a training with resume=DIR"
        )


def save_config(job: Job) -> None:
    """Hydra's own copy is overwritten even by a run that is then refused the folder."""
    with atomic_write(job.folder / CONFIG_FILE) as file:
        file.write(yaml.safe_dump(job.config, sort_keys=False, allow_unicode=True).encode())


def read_config(folder: Path) -> dict[str, Any]:
    path = folder / CONFIG_FILE
    if path.stat().st_size > MAX_CONFIG_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_CONFIG_BYTES >> 20} MiB")
    try:
        config = yaml.safe_load(path.read_bytes())
    except yaml.YAMLError as error:
        raise InputError(f"{path} is damaged: {' '.join(str(error).split())}") from error
    if not isinstance(config, dict) or not {"loop", "steps"} <= set(config):
        raise InputError(f"{path} is damaged, or not the config of a run")
    return config


def flattened(config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """With keys as the command line has them: `model.width`."""
    flat: dict[str, Any] = {}
    for key, value in config.items():
        name = f"{prefix}{key}"
        flat |= flattened(value, f"{name}.") if isinstance(value, Mapping) else {name: value}
    return flat

"""Winners of earlier races, in the cache folder."""

import hashlib
import json
import logging
import os
import platform
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import jax
import jaxlib.version
from pydantic import BaseModel

from hotloop.files import expanded, private_cache, save_json
from hotloop.launch.auto.candidates import Candidate
from hotloop.run.changes import is_among
from hotloop.run.folder import flattened

# None of these changes the work in a step, so the runs of a sweep share one race.
_IRRELEVANT = (
    *("seed", "steps", "objective", "logger", "resume", "checkpoint"),
    *("compilation_cache", "utilization", "trace"),
)

log = logging.getLogger(__name__)


class _Entry(BaseModel):
    winner: Candidate
    sources: dict[str, str]  # a digest of each file that the program was made from
    cut_at_s: float | None  # the budget, if it ran out


class Memory:
    """For one recipe and config, on this device and JAX version."""

    def __init__(self, recipe: Path, config: Mapping[str, Any], irrelevant: Iterable[str]) -> None:
        skipped = *_IRRELEVANT, *irrelevant
        settings = {k: v for k, v in flattened(config).items() if not is_among(k, skipped)}
        settings["every"] = min(config["every"], config["steps"])
        inputs = {key: _file_size(value) for key, value in settings.items()}
        identity = json.dumps(
            [str(recipe), settings, inputs, _machine()], sort_keys=True, default=str
        )
        self._recipe = recipe
        self._name = f"{hashlib.sha256(identity.encode()).hexdigest()}.json"

    @property
    def _path(self) -> Path:
        return private_cache("auto") / self._name

    def recall(self, budget_s: float) -> Candidate | None:
        try:
            entry = _Entry.model_validate_json(self._path.read_bytes())
            current = _digests(entry.sources) == entry.sources
        except (OSError, ValueError):
            return None
        more_time = entry.cut_at_s is not None and budget_s > entry.cut_at_s
        return entry.winner if current and not more_time else None

    def remember(self, winner: Candidate, sources: list[str], cut_at_s: float | None) -> None:
        try:
            digests = _digests(filter(os.path.isfile, [str(self._recipe), *sources]))
            save_json(
                _Entry(winner=winner, sources=digests, cut_at_s=cut_at_s).model_dump(), self._path
            )
        except OSError as error:
            log.warning("The winner cannot be remembered: %s", error)


def _digests(files: Iterable[str]) -> dict[str, str]:
    return {file: hashlib.sha256(Path(file).read_bytes()).hexdigest() for file in files}


def _file_size(value: Any) -> int | None:
    """An input of another size has other shapes."""
    try:
        path = expanded(value)
        return path.stat().st_size if path.is_file() else None
    except (OSError, RuntimeError, TypeError, ValueError):
        return None


def _machine() -> list[Any]:
    processor, cores = [platform.machine(), platform.processor()], os.cpu_count()
    if platform.system() == "Linux":  # where a cluster's unlike nodes share one cache folder
        processor += re.findall(r"model name.*", Path("/proc/cpuinfo").read_text())[:1]
        cores = len(os.sched_getaffinity(0))
    devices = [device.device_kind for device in jax.local_devices()]
    flags = [os.environ.get("XLA_FLAGS"), jax.config.values["jax_enable_x64"]]
    return [devices, processor, cores, jax.__version__, jaxlib.version.__version__, flags]

"""result.json: how a run ended."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel

from hotloop.inputs import InputError
from hotloop.loop import Chunk
from hotloop.reading import parse_description
from hotloop.run.folder import RESULT_FILE
from hotloop.run.reporting.metrics import python_number

RESULT_FORMAT = 1
MAX_BYTES = 2**28


class RunFailed(SystemExit):
    """Training diverged, or a solve failed. Results are written, and a sweep goes on."""


class Objective(BaseModel):
    name: str
    value: float | None


class Result(BaseModel):
    recipe: str
    stopped: str
    steps: int
    timing: dict[str, float]
    result: dict[str, Any]
    bad_step: int | None = None
    objective: Objective | None = None

    def is_final(self, steps: int, *, new_rule: bool) -> bool:
        """Whether a resume up to `steps` has nothing to do. A `new_rule` is for converging."""
        if self.stopped == "converged":
            return not new_rule
        return self.stopped == "non_finite" or (
            self.stopped != "interrupted" and self.steps >= steps
        )

    @property
    def score(self) -> float | None:
        if self.objective is None:
            return None
        return math.inf if self.objective.value is None else self.objective.value


def describe_run(
    recipe: str | None, loop: Mapping[str, Any], devices: Sequence[Any], last: Chunk
) -> dict[str, Any]:
    """The keys that every recipe's file begins with."""
    timing = "compile_s", "compilations", "run_s", "steps_per_s", "loader_wait_s"
    return {
        "format": RESULT_FORMAT,
        "recipe": recipe,
        "loop": loop["mode"],
        "whole": loop["whole"],
        "device": devices[0].device_kind,
        "devices": len(devices),
        "stopped": last.status.name.lower(),
        "steps": last.step,
        "timing": {name: getattr(last.timing, name) for name in timing},
    }


def read_result(folder: Path) -> Result:
    path = folder / RESULT_FILE
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"it is over the limit of {MAX_BYTES >> 20} MiB")
        record = parse_description(path.read_bytes(), Result, RESULT_FORMAT)
    except ValueError as error:
        raise InputError(f"{path} cannot be read: {error}") from error
    for name in ("valid_loss", "valid_nll"):  # for files that name no objective
        if record.objective is None and name in record.result:
            record.objective = Objective(name=name, value=record.result[name])
    return record


def strict_json(value: Any) -> Any:
    """Plain Python values. JSON has no NaN or infinity, so those become null."""
    if isinstance(value, Mapping):
        return {key: strict_json(item) for key, item in value.items()}
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, list | tuple) or np.ndim(value):
        return [strict_json(item) for item in value]
    number = python_number(value)
    return number if math.isfinite(number) else None

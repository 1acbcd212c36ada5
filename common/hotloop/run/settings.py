"""The keys that every training recipe has: see conf/training.yaml."""

import itertools
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self, TypeVar

import numpy as np
from pydantic import Field, field_validator, model_validator

from hotloop.inputs import Count, NonNegative, Positive
from hotloop.run.cluster import Cluster
from hotloop.run.config import RunConfig, Section, Seed

MAX_MEMBERS = 256

T = TypeVar("T")
Several = Annotated[list[T], Field(min_length=1, max_length=MAX_MEMBERS)]


class Rates(NamedTuple):
    """For the state: as constants, each new value would need a new program."""

    lr: Any
    weight_decay: Any


class Checkpointing(Section):
    seconds: NonNegative = 60
    keep: Annotated[int, Field(ge=0)] = 3


class Sweep(Section):
    seeds: Several[Seed] | None = None
    lr: Several[Positive] | None = None
    weight_decay: Several[NonNegative] | None = None
    grid: bool = True
    method: Literal["auto", "vmap", "map"] = "auto"

    @field_validator("seeds", mode="before")
    @classmethod
    def _counted(cls, seeds: Any) -> Any:
        return list(range(min(seeds, MAX_MEMBERS + 1))) if type(seeds) is int else seeds

    @model_validator(mode="after")
    def _fits(self) -> Self:
        lengths = [len(values) for values in self._axes.values()]
        if not self.grid and len(set(lengths)) > 1:
            raise ValueError("with sweep.grid=false, the lists need the same length")
        if self.grid and (count := np.prod(lengths)) > MAX_MEMBERS:
            raise ValueError(f"it has {count:,} members; the limit is {MAX_MEMBERS}")
        return self

    @property
    def members(self) -> list[dict[str, Any]]:
        """The keys that each member sets. There are none if nothing is swept."""
        combine: Any = itertools.product if self.grid else zip
        rows = combine(*self._axes.values())
        return [dict(zip(self._axes, row, strict=True)) for row in rows if row]

    @property
    def _axes(self) -> dict[str, list[Any]]:
        axes = {"lr": self.lr, "weight_decay": self.weight_decay, "seed": self.seeds}
        return {key: values for key, values in axes.items() if values}


class TrainingConfig(RunConfig):
    resumable: ClassVar[bool] = True

    batch_size: Count
    lr: Positive
    weight_decay: NonNegative
    resume: str | None = None
    checkpoint: Checkpointing = Checkpointing()
    sweep: Sweep = Sweep()
    devices: Any = "auto"
    cluster: Cluster | None = None

    @field_validator("devices")
    @classmethod
    def _count_or_word(cls, devices: Any) -> Any:
        if devices not in ("auto", "all") and not (type(devices) is int and devices > 0):
            raise ValueError("should be auto, all, or a number from 1")
        return devices

    @model_validator(mode="after")
    def _sweep_fits(self) -> Self:
        if self.sweep.members and (self.loop.mode in ("manual", "jit") or self.loop.whole):
            raise ValueError("a sweep in one program needs loop=scan or graph, without loop.whole")
        if self.sweep.members and self.cluster:
            raise ValueError("a sweep in one program runs on one machine, without cluster")
        return self

    @property
    def rates(self) -> Rates:
        return Rates(np.float32(self.lr), np.float32(self.weight_decay))

"""The keys of a recipe that has checkpoints and sweeps: conf/resumable.yaml and training.yaml."""

import inspect
from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Any, ClassVar, NamedTuple, Self

import numpy as np
from jax.sharding import Mesh
from pydantic import Field, field_validator, model_validator

from hotloop.inputs import Count, NonNegative, Positive
from hotloop.launch.cluster import Cluster
from hotloop.launch.config import RunConfig, Section
from hotloop.launch.device import choose_devices
from hotloop.launch.sweep_keys import Sweep
from hotloop.sharding import mesh_of


class Checkpointing(Section):
    seconds: NonNegative | None = None
    keep: Annotated[int, Field(ge=0)] = 3


class ResumableConfig(RunConfig):
    """A subclass says which of its keys a resume may change."""

    swept: ClassVar[tuple[str, ...]] = ()  # `start` puts them in the state, so one build serves all
    stopping_rules: ClassVar[tuple[str, ...]] = ()  # a change lets a converged run go on
    data_keys: ClassVar[tuple[str, ...]] = ()  # may change, if the data stays the same
    may_change: ClassVar[tuple[str, ...]] = ()  # any others
    model_keys: ClassVar[tuple[str, ...] | None] = None  # come with the weights of `init`
    tunable_keys: ClassVar[tuple[str, ...]] = ()  # among those, which a new run may change
    data_parallel: ClassVar[bool] = False  # whether devices can share a batch

    resume: str | None = None
    init: str | None = None
    checkpoint: Checkpointing = Checkpointing()
    sweep: Sweep = Sweep()
    devices: Any = "auto"
    cluster: Cluster | None = None

    @staticmethod
    def inherited(config: dict[str, Any]) -> dict[str, Any]:
        """A config's values, with any settings that must come along with the weights of `init`."""
        return config

    @staticmethod
    def config_of_saved(path: Path) -> dict[str, Any] | None:
        """The model's keys, if a saved model that has no run around it describes them."""
        return None

    @model_validator(mode="before")
    @classmethod
    def _sparing_own_init(cls, values: Any) -> Any:
        """The null in our YAML files must not replace the default of a recipe's own `init`."""
        if has_our_init(cls) or not isinstance(values, dict) or values.get("init") is not None:
            return values
        own = cls.model_fields["init"]
        return values if own.is_required() else values | {"init": own.get_default()}

    @field_validator("devices")
    @classmethod
    def _count_or_word(cls, devices: Any) -> Any:
        if devices not in ("auto", "all") and not (type(devices) is int and devices > 0):
            raise ValueError("should be auto, all, or a number from 1")
        return devices

    @model_validator(mode="after")
    def _sweep_fits(self) -> Self:
        if is_sweep(self) and (self.loop.mode in ("manual", "jit") or self.loop.whole):
            raise ValueError("a sweep in one program needs loop=scan or graph, without loop.whole")
        if is_sweep(self) and self.cluster:
            raise ValueError("a sweep in one program runs on one machine, without cluster")
        return self


class Rates(NamedTuple):
    """For the state: as constants, each new value would need a new program."""

    lr: Any
    weight_decay: Any

    @property
    def starts_afresh(self) -> bool:
        """They are no weights, so `init` leaves them."""
        return True


class TrainingConfig(ResumableConfig):
    """For a model that is trained on batches."""

    swept = "lr", "weight_decay"
    size_keys: ClassVar[tuple[str, ...]] = "batch_size", "sweep.seeds"
    data_parallel = True

    batch_size: Count
    lr: Positive
    weight_decay: NonNegative = 0.0

    @property
    def rates(self) -> Rates:
        return Rates(np.float32(self.lr), np.float32(self.weight_decay))

    @property
    def mesh(self) -> Mesh | None:
        """The devices that share each batch, if there are several."""
        return None if is_sweep(self) else mesh_of(devices_for(self))

    @property
    def can_stream(self) -> bool:
        """Whether the loop returns to the host between chunks, and serves this run alone."""
        return not (self.loop.whole or is_sweep(self))


def has_our_init(schema: type[RunConfig]) -> bool:
    """A recipe may have an `init` of its own, such as the name of an initializer."""
    owners = [base for base in schema.__mro__ if "init" in inspect.get_annotations(base)]
    return owners == [ResumableConfig]


def declared_model_keys(schema: type[ResumableConfig]) -> Collection[str] | None:
    """A field's settings may declare them, wherever those stand among the bases."""
    found = (vars(base).get("model_keys") for base in schema.__mro__)
    return next((keys for keys in found if keys is not None), None)


def declared_swept(schema: type[RunConfig]) -> tuple[str, ...]:
    return schema.swept if issubclass(schema, ResumableConfig) else ()


def init_of(cfg: RunConfig) -> str | None:
    """The run whose weights this one begins with."""
    return cfg.init if isinstance(cfg, ResumableConfig) and has_our_init(type(cfg)) else None


def is_sweep(cfg: RunConfig) -> bool:
    return isinstance(cfg, ResumableConfig) and bool(cfg.sweep.seeds or cfg.sweep.axes)


def devices_for(cfg: RunConfig) -> list[Any]:
    """None are chosen for a recipe without the `devices` key."""
    if not isinstance(cfg, ResumableConfig):
        return []
    return choose_devices(
        cfg.devices, sweep=is_sweep(cfg), cluster=bool(cfg.cluster), data_parallel=cfg.data_parallel
    )

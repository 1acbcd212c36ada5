"""What is known of a parameter before the data: its bounds, and perhaps its density."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, FiniteFloat, model_validator

from hotloop.flows.backend import Array, Floats, namespace
from hotloop.flows.unbounding import LOG_SQRT_2PI, log_mass
from hotloop.inputs import Positive


class Prior(BaseModel):
    """Also made from `[min, max]`, or from None for nothing known. `dist` can be left to follow."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    dist: Literal["uniform", "loguniform", "gaussian", "unknown"] | None = None
    min: FiniteFloat | None = None
    max: FiniteFloat | None = None
    mean: FiniteFloat | None = None
    std: Positive | None = None

    @model_validator(mode="before")
    @classmethod
    def _spelled_out(cls, value: Any) -> Any:
        if value is None or isinstance(value, list | tuple):
            if len(ends := (None, None) if value is None else value) != 2:
                raise ValueError("should be [min, max], or {mean: M, std: S}")
            value = dict(zip(("min", "max"), ends, strict=True))
        if not isinstance(value, Mapping):
            return value
        open_ends = ("min", -math.inf), ("max", math.inf)
        return {key: None if (key, x) in open_ends else x for key, x in value.items()}

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.low >= self.high:
            raise ValueError("min should be below max")
        if (self.mean is not None, self.std is not None) != (self.kind == "gaussian",) * 2:
            raise ValueError("a Gaussian prior, and no other, takes both mean and std")
        if self.kind == "loguniform" and self.min is not None and self.min <= 0:
            raise ValueError("a loguniform prior needs a positive min")
        return self

    @property
    def low(self) -> float:
        return -math.inf if self.min is None else self.min

    @property
    def high(self) -> float:
        return math.inf if self.max is None else self.max

    @property
    def kind(self) -> str:
        return self.dist or ("uniform" if self.mean is None else "gaussian")

    @property
    def known(self) -> bool:
        """Whether it has a density that integrates to 1."""
        bounded = math.isfinite(self.high - self.low)
        return self.kind == "gaussian" or (bounded and self.kind != "unknown")

    def within(self, other: "Prior") -> "Prior":
        """This prior, with `other`'s bounds where it names none."""
        ends = {"min": other.min, "max": other.max}
        return Prior.model_validate(ends | self.model_dump(exclude_unset=True))

    def log_prob(self, x: Array) -> Array:
        """For points within the bounds."""
        xp = namespace(x)
        if self.mean is not None and self.std:
            kept = log_mass(*(np.array([self.low, self.high]) - self.mean) / self.std)
            return -(((x - self.mean) / self.std) ** 2) / 2 - float(
                math.log(self.std) + LOG_SQRT_2PI + kept
            )
        if self.kind == "loguniform":
            return -xp.log(xp.maximum(x, self.low)) - math.log(math.log(self.high / self.low))
        return xp.full_like(x, -math.log(self.high - self.low))

    def __str__(self) -> str:
        bounded = self.min is not None or self.max is not None
        bounds = f" on [{self.low:g}, {self.high:g}]" if bounded else ""
        if self.kind == "gaussian":
            return f"Gaussian {self.mean:g} ± {self.std:g}{bounds}"
        return (self.kind if self.known else "unknown") + bounds


def bounds_of(priors: Iterable[Prior]) -> Floats:
    return np.array([[prior.low, prior.high] for prior in priors])

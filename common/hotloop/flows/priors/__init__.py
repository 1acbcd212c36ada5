"""What is known of a parameter before the data: its bounds, and perhaps its density."""

import math
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, FiniteFloat, model_validator
from scipy.special import expit

from hotloop.flows.backend import Array, Floats, namespace
from hotloop.flows.unbounding import LOG_SQRT_2PI, log_mass
from hotloop.inputs import Positive

_OURS = None, "uniform", "loguniform", "gaussian", "unknown"


class Prior(BaseModel):
    """Also made from `[min, max]`, or from None for nothing known. `dist` can be left to follow.

    It can name a distribution of scipy.stats, with its arguments beside it, as in Cobaya.
    """

    model_config = ConfigDict(extra="forbid", frozen=True)

    dist: str | None = None
    min: FiniteFloat | None = None
    max: FiniteFloat | None = None
    mean: FiniteFloat | None = None
    std: Positive | None = None
    periodic: bool = False
    arguments: tuple[tuple[str, float], ...] = ()  # of SciPy's distribution

    @model_validator(mode="before")
    @classmethod
    def _spelled_out(cls, value: Any) -> Any:
        if value is None or isinstance(value, list | tuple | np.ndarray):
            if len(ends := (None, None) if value is None else value) != 2:
                raise ValueError("should be [min, max], or {mean: M, std: S}")
            value = dict(zip(("min", "max"), ends, strict=True))
        if hasattr(value, "logpdf") and hasattr(value, "kwds"):  # as from scipy.stats.beta(2, 2)
            names = [*(value.dist.shapes or "").replace(",", " ").split(), "loc", "scale"]
            value = {
                "dist": value.dist.name,
                **dict(zip(names, value.args, strict=False)),
            } | value.kwds
        if not isinstance(value, Mapping):
            return value
        foreign = value.get("dist") not in _OURS or {"loc", "scale", "a", "b"} & value.keys()
        if foreign and "arguments" not in value:
            value = _from_scipy(dict(value))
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
        if self.dist not in _OURS and not self._mass() > 0:
            raise ValueError(f"{self.dist} has no mass between min and max")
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
        if self.kind in ("uniform", "loguniform"):
            return math.isfinite(self.high - self.low)
        return self.kind != "unknown"

    def within(self, other: "Prior") -> "Prior":
        """This prior, with `other`'s bounds and period where it names none."""
        ends = {"min": other.min, "max": other.max, "periodic": other.periodic}
        own = self.model_dump(exclude_unset=True)
        if self.dist not in _OURS:  # its own may be merely those of SciPy's distribution
            own |= {"min": max(self.low, other.low), "max": min(self.high, other.high)}
        return Prior.model_validate(ends | own)

    def bounds_only(self) -> "Prior":
        return Prior(dist="unknown", min=self.min, max=self.max, periodic=self.periodic)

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
        if self.dist not in _OURS:
            return self._scipys_log_prob(x) - math.log(self._mass())
        return xp.full_like(x, -math.log(self.high - self.low))

    def quantile(self, share: Floats) -> Floats:
        if self.kind == "uniform":
            return self.low + share * (self.high - self.low)
        if self.kind == "loguniform":
            return self.low * (self.high / self.low) ** share
        normal = ("loc", self.mean or 0.0), ("scale", self.std or 1.0)
        frozen = _frozen("norm", normal) if self.std else _frozen(self.kind, self.arguments)
        below, up_to = frozen.cdf([self.low, self.high])
        return frozen.ppf(below + share * (up_to - below))

    def _scipys_log_prob(self, x: Array) -> Array:
        """JAX cannot call SciPy, so it interpolates between quantiles."""
        frozen, xp = _frozen(self.kind, self.arguments), namespace(x)
        if xp is np:
            return frozen.logpdf(x)
        tails = expit(np.linspace(-30, 0, 4096))
        grid = np.unique([frozen.ppf(tails), frozen.isf(tails)])
        grid = grid[np.isfinite(frozen.logpdf(grid))]
        return xp.interp(x, grid, frozen.logpdf(grid))

    def _mass(self) -> float:
        frozen = _frozen(self.kind, self.arguments)
        return float(frozen.cdf(self.high) - frozen.cdf(self.low))

    def __str__(self) -> str:
        name = self.kind if self.known else "unknown"
        if self.kind == "gaussian":
            name = f"Gaussian {self.mean:g} ± {self.std:g}"
        if self.arguments:
            name += f"({', '.join(f'{key}={value:g}' for key, value in self.arguments)})"
        if self.min is not None or self.max is not None:
            name += f" on [{self.low:g}, {self.high:g}]"
        return f"{name}, periodic" if self.periodic else name


def bounds_of(priors: Iterable[Prior]) -> Floats:
    return np.array([[prior.low, prior.high] for prior in priors])


@cache
def _frozen(name: str, arguments: tuple[tuple[str, float], ...]) -> Any:
    from scipy import stats  # slow to load

    from hotloop.flows.priors import families

    family = getattr(stats, name, None) or families.family(name)
    if not isinstance(family, stats.rv_continuous):
        raise ValueError(f"{name} is not gaussian, unknown, or a continuous one of scipy.stats")
    try:
        frozen = family(**dict(arguments))
    except TypeError as error:
        takes = ", ".join(filter(None, [family.shapes, "loc, scale"]))
        raise ValueError(f"{name} takes {takes}") from error
    if np.isnan(frozen.support()).any():
        raise ValueError(f"these arguments of {name} are out of its range")
    return frozen


def _from_scipy(given: dict[str, Any]) -> dict[str, Any]:
    """`min` and `max` stretch a distribution of the unit interval, and cut any other."""
    name, periodic = str(given.pop("dist", None) or "uniform"), given.pop("periodic", None)
    try:
        numbers = {key: float(value) for key, value in given.items() if value is not None}
    except TypeError as error:
        raise ValueError(f"the arguments of {name} should be numbers") from error
    low, high = numbers.pop("min", -math.inf), numbers.pop("max", math.inf)
    if name == "truncnorm" and not {"a", "b"} & numbers.keys():
        name = "norm"
    support = _frozen(name, tuple(numbers.items())).support()
    if support == (0, 1) and math.isfinite(high - low) and not {"loc", "scale"} & numbers.keys():
        numbers |= {"loc": low, "scale": high - low}
    else:
        low, high = max(low, support[0]), min(high, support[1])

    prior: dict[str, Any] = {"min": low, "max": high, "periodic": periodic}
    if name in ("norm", "halfnorm", "truncnorm"):
        prior |= {"mean": numbers.get("loc", 0), "std": numbers.get("scale", 1)}
    elif name == "uniform" or (name == "loguniform" and not numbers.get("loc")):
        prior["dist"] = name
    else:  # SciPy's other name for a loguniform, which here has a shift
        name = "reciprocal" if name == "loguniform" else name
        prior |= {"dist": name, "arguments": tuple(numbers.items())}
    return {key: x for key, x in prior.items() if x not in (None, -math.inf, math.inf)}

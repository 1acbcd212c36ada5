"""Turn what Hydra composed into checked, typed values, before any work begins."""

import difflib
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import lru_cache, reduce
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    create_model,
    field_validator,
    model_validator,
)

from hotloop.files import expanded
from hotloop.inputs import Count, InputError
from hotloop.launch.factories import Bound, annotations_of, imported
from hotloop.loop import Mode, Xla
from hotloop.run.objective import is_maximized, metric_of


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, coerce_numbers_to_str=True, arbitrary_types_allowed=True
    )

    @field_validator("*", mode="wrap")
    @classmethod
    def _refuse_booleans_as_numbers(cls, value: Any, convert: Callable[[Any], Any]) -> Any:
        converted = convert(value)
        if isinstance(value, bool) and not isinstance(converted, bool):
            raise ValueError("should be a number")
        return converted

    @field_validator("*")
    @classmethod
    def _expand_home(cls, value: Any) -> Any:
        return expanded(value) if isinstance(value, Path) else value


def _bind(group: Any, info: ValidationInfo) -> Callable[..., Any]:
    """Like Hydra's `instantiate` with `_partial_`, but checks values against the annotations."""
    if not isinstance(group, dict) or "_target_" not in group:
        raise ValueError("should be a config group with a _target_")
    values = dict(group)
    try:
        target = imported(values.pop("_target_"))
    except (ImportError, ValueError) as error:
        raise ValueError(f"cannot import its _target_, {group['_target_']}") from error
    arguments = _arguments_of(target, tuple(values)).model_validate(values)
    bound, sweep = Bound(target, **dict(arguments)), info.data.get("sweep")
    used = {k: getattr(sweep, k, None) or [x] for k, x in info.data.items() if isinstance(x, float)}
    bound.zeros = [key for key, numbers in used.items() if not any(numbers)]
    bound.target = group["_target_"]
    return bound


@lru_cache  # as each member of a sweep is checked
def _arguments_of(target: Callable[..., Any], names: tuple[str, ...]) -> type[Section]:
    fields: dict[str, Any] = {
        name: (hint, ...) for name, hint in annotations_of(target) if name in names
    }
    return create_model("Arguments", __base__=Section, **fields)


T = TypeVar("T")
Factory = Annotated[Callable[..., T], BeforeValidator(_bind)]
"""A config group, as its `_target_` with the group's other keys filled in as arguments."""


Seed = Annotated[int, Field(ge=0, lt=2**32)]


class LoopConfig(Section):
    mode: Mode
    whole: bool
    unroll: Annotated[int, Field(ge=1, le=1024)]
    donate: bool = False
    xla: Xla = "default"

    @model_validator(mode="after")
    def _fits_the_mode(self) -> Self:
        if self.mode in ("manual", "jit") and (self.whole or self.unroll > 1):
            raise ValueError("loop.whole and loop.unroll need loop=scan or loop=graph")
        if self.mode == "manual" and self.xla != "default":
            raise ValueError("loop.xla needs a compiled step, which loop=manual has not")
        return self


class RunConfig(Section):
    """The keys of every recipe. A recipe's own config derives from it."""

    size_keys: ClassVar[tuple[str, ...]] = ()  # that memory grows with

    loop: LoopConfig
    logger: Factory[Any]
    seed: Seed
    steps: Count
    every: Count
    compilation_cache: bool
    utilization: bool = False
    trace: bool = False
    objective: str | None = None  # the metric or result that sweeps minimize; -name maximizes

    @staticmethod
    def implied(config: dict[str, Any], typed: Collection[str]) -> dict[str, Any]:
        """A config's values, with those that follow from others. `typed` are the command's keys."""
        return config

    @staticmethod
    def offline(key: str, value: Any) -> Any:
        """A value of someone else's stored config, changed so that it reaches no network."""
        return value

    @field_validator("objective", mode="wrap")
    @classmethod
    def _with_a_sign(cls, objective: Any, check: Callable[[Any], Any]) -> Any:
        """A recipe that lists its objectives need not list them again with a minus."""
        if isinstance(objective, str) and is_maximized(objective):
            return f"-{check(metric_of(objective))}"
        return check(objective)


Config = TypeVar("Config", bound=RunConfig)
Schema = TypeVar("Schema", bound=Section)


def declared(schema: type[RunConfig], name: str) -> list[str]:
    """The keys that any of its bases lists in this class attribute."""
    return [key for base in schema.__mro__ for key in vars(base).get(name) or ()]


def parse_config(schema: type[Schema], values: Mapping[str, Any]) -> Schema:
    try:
        return schema.model_validate(values)
    except ValidationError as error:
        problems = (_describe(problem, values, schema.model_fields) for problem in error.errors())
        raise InputError("; ".join(problems)) from error


def _describe(problem: Mapping[str, Any], values: Mapping[str, Any], top: Iterable[str]) -> str:
    reason = problem["msg"].removeprefix("Value error, ").removeprefix("Input ")
    if not problem["loc"]:
        return reason
    *groups, last = problem["loc"]
    key = ".".join(map(str, problem["loc"]))
    if problem["type"] == "extra_forbidden":
        known = reduce(lambda group, name: group[name], groups, values) if groups else top
        hint = ""
        if guesses := difflib.get_close_matches(str(last), [k for k in known if k != last]):
            hint = f" (did you mean {guesses[0]}?)"
        elif groups and "_target_" in known:
            hint = f" of this {groups[-1]}; --help lists the choices for {groups[-1]}="
        return f"{key} is not a setting{hint}"
    if isinstance(problem["input"], dict):
        return reason if reason.startswith(f"{key}.") else f"{key}: {reason}"
    return f"{key}={problem['input']}: {reason}"

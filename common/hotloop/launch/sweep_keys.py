"""The `sweep.*` keys, and the config of each member that they ask for."""

import copy
import difflib
import math
import re
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Annotated, Any, Self

from omegaconf import OmegaConf
from pydantic import ConfigDict, Field, field_validator, model_validator

from hotloop.inputs import Count, InputError
from hotloop.launch.config import Section, Seed, parse_config
from hotloop.run.folder import flattened
from hotloop.sweep import search
from hotloop.sweep.search import Range, Setting
from hotloop.sweep.training import Method

MAX_MEMBERS = 256


class Sweep(Section):
    """Any other key is one of the recipe's, with a list or a range.

    A key that is added here must default to None, as stored sweeps lack it.
    """

    model_config = ConfigDict(extra="allow")

    seeds: Annotated[list[Seed], Field(min_length=1, max_length=MAX_MEMBERS)] | None = None
    grid: bool = True
    method: Method = "auto"
    random: Annotated[int, Field(ge=1, le=MAX_MEMBERS)] | None = None
    halving: Annotated[int, Field(ge=2, le=MAX_MEMBERS)] | None = None
    first_cut: Count | None = None
    links: dict[str, dict[str, Any]] | None = None  # set by `linked_values`

    @field_validator("seeds", mode="before")
    @classmethod
    def _counted(cls, seeds: Any) -> Any:
        return list(range(min(seeds, MAX_MEMBERS + 1))) if type(seeds) is int else seeds

    @model_validator(mode="before")
    @classmethod
    def _halving_as_a_flag(cls, keys: Any) -> Any:
        if isinstance(keys, dict) and isinstance(flag := keys.get("halving"), bool):
            return keys | {"halving": 3 if flag else None}
        return keys

    @model_validator(mode="after")
    def _fits(self) -> Self:
        axes, seeds = self.axes, len(self.seeds or [0])
        lengths = [len(axis) for axis in axes.values() if isinstance(axis, list)]
        if self.random and not (axes and self.grid):
            raise ValueError("sweep.random needs lists or ranges to draw from, and sweep.grid=true")
        if len(lengths) < len(axes) and not self.random:
            raise ValueError("a range needs sweep.random=N, the number of settings to draw")
        if not self.grid and len({*lengths, *([seeds] if self.seeds else [])}) > 1:
            raise ValueError("with sweep.grid=false, the lists need the same length")
        if self.grid and (count := (self.random or math.prod(lengths)) * seeds) > MAX_MEMBERS:
            raise ValueError(f"it has {count:,} members; the limit is {MAX_MEMBERS}")
        if self.halving and not (axes or self.seeds):
            raise ValueError("sweep.halving needs members, as from 'sweep.lr=[0.01,0.1]'")
        if self.first_cut and not self.halving:
            raise ValueError("sweep.first_cut needs sweep.halving")
        return self

    @property
    def axes(self) -> dict[str, list[Any] | Range]:
        """By the recipe's keys, as in `model.dropout`. The seeds are not among them."""
        given = flattened(self.model_extra or {})
        return {key: _axis(key, given[key]) for key in sorted(given) if given[key] is not None}

    def members(self, seed: int, first_keys: Sequence[str]) -> list[Setting]:
        """The keys that each sets. In a grid the first keys change slowest, the seed fastest."""
        given = self.axes
        axes: dict[str, Any] = {key: given[key] for key in first_keys if key in given} | given
        seeds = {"seed": self.seeds} if self.seeds else {}
        if self.random:
            drawn = search.drawn(axes, self.random, seed)
            return [setting | each for setting in drawn for each in search.grid(seeds)]
        return (search.grid if self.grid else search.paired)(axes | seeds)


def applied(setting: Setting, values: dict[str, Any]) -> dict[str, Any]:
    """A config's values, with these."""
    values = copy.deepcopy(values)
    for key, value in setting.items():
        _put(values, key, value)
    return values


def linked_values(
    texts: Mapping[str, str],
    unresolved: dict[str, Any],
    values: dict[str, Any],
    first_keys: Sequence[str],
) -> dict[str, Setting]:
    """By a member's number, what those interpolations give it. So a stored sweep needs none."""
    keys = parse_config(_Keys, {"sweep": values["sweep"], "seed": values.get("seed")})
    links = {}
    for number, setting in enumerate(keys.sweep.members(keys.seed, first_keys)):
        member = OmegaConf.create(applied(setting, unresolved))
        found = {key: OmegaConf.select(member, key) for key in texts if key not in setting}
        links[str(number)] = {
            key: OmegaConf.to_container(x, resolve=True) if OmegaConf.is_config(x) else x
            for key, x in found.items()
        }
    return links


class _Keys(Section):
    sweep: Sweep
    seed: Seed


def links_to(sweep: Mapping[str, Any], unresolved: Mapping[str, Any]) -> dict[str, str]:
    """The keys that follow a swept one, as `warmup: ${steps}` does, with their interpolations."""
    given = [key for key, value in flattened(sweep).items() if value is not None]
    followed = ["seed" if key == "seeds" else key for key in given]
    texts = {k: text for k, text in flattened(unresolved).items() if "${" in str(text)}
    links = {}
    for key in followed:  # which grows, as a link may have links of its own
        name = re.compile(rf"[{{.]\s*{re.escape(key.rpartition('.')[2])}\s*}}")
        for other, text in texts.items():
            if other not in links and not other.startswith("sweep.") and name.search(str(text)):
                links[other] = text
                followed.append(other)
    return links


def _axis(key: str, given: Any) -> list[Any] | Range:
    has_values = key != "seed" and (isinstance(given, list) or search.RANGE.fullmatch(str(given)))
    if not has_values and (own := difflib.get_close_matches(key, Sweep.model_fields, cutoff=0.7)):
        raise ValueError(f"sweep.{key} is not a setting (did you mean {own[0]}?)")
    if isinstance(given, list):
        if not 1 <= len(given) <= MAX_MEMBERS:
            raise ValueError(f"sweep.{key} should have at least 1 value, and at most {MAX_MEMBERS}")
        return given
    try:
        return Range.parse(str(given))
    except ValueError as error:
        raise ValueError(f"sweep.{key}={given}: {error}") from None


def _put(values: dict[str, Any], key: str, value: Any) -> None:
    *groups, name = key.split(".")

    def below(group: dict[str, Any], name: str) -> Any:
        if not isinstance(inner := group.setdefault(name, {}), dict):
            raise InputError(f"sweep.{key} is not a setting: {name} has no keys of its own")
        return inner

    reduce(below, groups, values)[name] = value

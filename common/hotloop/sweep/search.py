"""The settings that a sweep tries: a grid, lists paired up, or random draws."""

import itertools
import math
import random
import re
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

Setting = dict[str, Any]  # a value for each swept key

RANGE = re.compile(r"(int_)?(log_?)?uniform\((.*)\)")
_TRIES = 100  # for each draw, to find one that is new


class Range(NamedTuple):
    low: float
    high: float
    log: bool
    whole: bool

    @classmethod
    def parse(cls, text: str) -> Self:
        """As in `log_uniform(1e-4,0.1)`."""
        match = RANGE.fullmatch(text.strip())
        if not match:
            raise ValueError("should be a list, as in [1,2], or a range, as in uniform(1,2)")
        whole, log, ends = match.groups()
        try:
            low, high = map(int if whole else float, ends.split(","))
        except ValueError:
            raise ValueError(f"needs two {'whole ' if whole else ''}numbers") from None
        if not (0 if log else -math.inf) < low < high < math.inf:
            raise ValueError(f"needs {'0 < ' if log else ''}low < high, both finite")
        return cls(low, high, bool(log), bool(whole))

    def at(self, share: float) -> float:
        low, high = self.low, self.high + self.whole  # so that a whole range includes its top
        value = low * (high / low) ** share if self.log else low + (high - low) * share
        rounded = math.floor(value) if self.whole else float(f"{value:.6g}")  # fit to be typed
        return min(max(rounded, self.low), self.high)


def grid(lists: Mapping[str, list[Any]]) -> list[Setting]:
    return [dict(zip(lists, row, strict=True)) for row in itertools.product(*lists.values())]


def paired(lists: Mapping[str, list[Any]]) -> list[Setting]:
    return [dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True)]


def drawn(axes: Mapping[str, list[Any] | Range], count: int, seed: int) -> list[Setting]:
    """All different, and so fewer than `count` if there are no more.

    A resume draws them again, and of all generators only Python's `random()` promises to stay.
    """
    streams = {key: random.Random(f"{seed} {key}") for key in axes}
    settings: list[Setting] = []
    for _ in range(_TRIES * count):
        setting = {key: _at(axis, streams[key].random()) for key, axis in axes.items()}
        if setting not in settings:
            settings.append(setting)
        if len(settings) == count:
            break
    return settings


def _at(axis: list[Any] | Range, share: float) -> Any:
    return axis.at(share) if isinstance(axis, Range) else axis[int(share * len(axis))]

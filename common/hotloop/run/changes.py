"""Which keys of a stored run's config a resume may change."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from hotloop.inputs import InputError
from hotloop.run.folder import flattened


class MayChange(NamedTuple):
    """Besides `steps` and `loop`. A key stands for all those below it."""

    stopping_rules: Collection[str] = ()  # a run that had converged goes on if one does
    data_keys: Collection[str] = ()  # where and how the data is read; it must stay the same
    others: Collection[str] = ()

    def allows(self, key: str) -> bool:
        return is_among(key, ["steps", "loop", *self.stopping_rules, *self.data_keys, *self.others])

    def check(self, stored: Mapping[str, Any], config: Mapping[str, Any], folder: Path) -> None:
        old, new = flattened(stored), flattened(config)
        for key in changed_keys(stored, config):
            if not self.allows(key):
                raise InputError(
                    f"{key}={new.get(key)} does not fit the run in {folder}, which has "
                    f"{key}={old.get(key)}. Leave it out, or start a new run."
                )

    def has_new_rule(self, stored: Mapping[str, Any], config: Mapping[str, Any]) -> bool:
        return any(is_among(key, self.stopping_rules) for key in changed_keys(stored, config))


def changed_keys(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    """Those that `old` has: the others are newer than the run."""
    new = flattened(new)
    return [key for key, value in flattened(old).items() if new.get(key) != value]


def is_among(key: str, names: Collection[str]) -> bool:
    return any(key == name or key.startswith(f"{name}.") for name in names)

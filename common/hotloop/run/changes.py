"""Which keys of a stored run's config a resume may change."""

import shlex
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

    def refused(
        self, stored: Mapping[str, Any], config: Mapping[str, Any], *, added: bool = False
    ) -> list[str]:
        """The changes that are not allowed, in words. With `added`, a group's new keys count."""
        old, new, keys = flattened(stored), flattened(config), changed_keys(stored, config)
        if added:
            groups = [key for key, value in stored.items() if isinstance(value, dict)]
            keys += [key for key in new if key not in old and is_among(key, groups)]
        return [
            f"{key}={new.get(key)} does not fit its {key}={old.get(key)}"
            for key in keys
            if not self.allows(key) and new.get(key) != old.get(key)
        ]

    def check(self, stored: Mapping[str, Any], config: Mapping[str, Any], folder: Path) -> None:
        if refused := self.refused(stored, config):
            raise InputError(
                f"the run in {folder} cannot go on, as {refused[0]}. Leave it out, or start a new "
                f"run; init={shlex.quote(str(folder))} gives that these weights."
            )

    def has_new_rule(self, stored: Mapping[str, Any], config: Mapping[str, Any]) -> bool:
        return any(is_among(key, self.stopping_rules) for key in changed_keys(stored, config))


def changed_keys(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    """Those that `old` has: the others are newer than the run."""
    new = flattened(new)
    return [key for key, value in flattened(old).items() if new.get(key) != value]


def is_among(key: str, names: Collection[str]) -> bool:
    return any(key == name or key.startswith(f"{name}.") for name in names)

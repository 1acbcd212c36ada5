"""A recipe's YAML files, composed by Hydra."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, cast

import hydra
import yaml
from hydra.core.plugins import Plugins
from hydra.plugins.search_path_plugin import SearchPathPlugin
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from hotloop.files import shipped
from hotloop.inputs import InputError
from hotloop.launch.sweep_keys import linked_values, links_to


class Configs(NamedTuple):
    """`hydra.main`'s arguments, and the file of the recipe that gives them."""

    recipe: Path
    path: str
    name: str

    @property
    def folder(self) -> Path:
        return (self.recipe.parent / self.path).resolve()

    def compose(self, overrides: Sequence[str]) -> DictConfig:
        """With Hydra's own settings. A run's config is composed by `hydra.main` instead."""
        with hydra.initialize_config_dir(str(self.folder), self.recipe.stem, version_base="1.3"):
            return hydra.compose(self.name, list(overrides), return_hydra_config=True)

    def choices_of(self, group: str) -> dict[str, dict[str, Any]]:
        """The keys in each of a group's files, which may be the recipe's own or ours."""
        choices = {}
        for folder in (shipped("conf"), self.folder) if group.isidentifier() else ():
            for file in sorted((folder / group).glob("*.yaml")):
                keys = yaml.safe_load(file.read_bytes()) or {}
                # Under `@package _global_`, they are below the group's name.
                choices[file.stem] = keys[group] if isinstance(keys.get(group), dict) else keys
        return choices

    def has_group(self, name: str) -> bool:
        """False if the recipe's own file has its keys written out, with their class."""
        file = self.folder / f"{self.name.removesuffix('.yaml')}.yaml"
        written = (yaml.safe_load(file.read_bytes()) or {}).get(name) if file.is_file() else None
        return not (isinstance(written, dict) and "_target_" in written)


class SharedConfigs(SearchPathPlugin):
    """Lets a recipe anywhere name `run`, `loop` and our other configs. Its own come first."""

    def manipulate_search_path(self, search_path: Any) -> None:
        search_path.append("hotloop", f"file://{shipped('conf')}")


def share_configs() -> None:
    Plugins.instance().register(SharedConfigs)


def resolved(composed: DictConfig, swept: Sequence[str]) -> dict[str, Any]:
    """`swept` are the keys that come first in a sweep's grid."""
    try:
        values = OmegaConf.to_container(composed, resolve=True, throw_on_missing=True)
    except MissingMandatoryValue as error:
        raise InputError(f"{error.full_key} needs a value: add {error.full_key}=...") from error
    except OmegaConfBaseException as error:
        raise InputError(f"{error.full_key}: {str(error).splitlines()[0]}") from error
    assert isinstance(values, dict)
    if isinstance(sweep := values.get("sweep"), dict):
        unresolved: Any = OmegaConf.to_container(composed)
        sweep.pop("links", None)
        if texts := links_to(sweep, unresolved):
            sweep["links"] = linked_values(texts, unresolved, cast(dict[str, Any], values), swept)
    return cast(dict[str, Any], values)

"""A recipe's YAML files, composed by Hydra."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, cast

import hydra
from hydra.core.plugins import Plugins
from hydra.plugins.search_path_plugin import SearchPathPlugin
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from hotloop.files import shipped
from hotloop.inputs import InputError
from hotloop.launch.sweep_keys import links_to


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


class SharedConfigs(SearchPathPlugin):
    """Lets a recipe anywhere name `run`, `loop` and our other configs. Its own come first."""

    def manipulate_search_path(self, search_path: Any) -> None:
        search_path.append("hotloop", f"file://{shipped('conf')}")


def share_configs() -> None:
    Plugins.instance().register(SharedConfigs)


def resolved(composed: DictConfig) -> dict[str, Any]:
    try:
        values = OmegaConf.to_container(composed, resolve=True, throw_on_missing=True)
    except MissingMandatoryValue as error:
        raise InputError(f"{error.full_key} needs a value: add {error.full_key}=...") from error
    except OmegaConfBaseException as error:
        raise InputError(f"{error.full_key}: {str(error).splitlines()[0]}") from error
    assert isinstance(values, dict)
    if isinstance(sweep := values.get("sweep"), dict):
        unresolved: Any = OmegaConf.to_container(composed)
        if links := links_to(sweep, unresolved):
            sweep["links"] = links
    return cast(dict[str, Any], values)

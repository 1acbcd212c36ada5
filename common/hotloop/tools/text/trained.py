"""A finished language model, in the code of the recipe that made it."""

import logging
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
from flax import nnx
from omegaconf import OmegaConf

from hotloop.files import shipped
from hotloop.inputs import InputError
from hotloop.launch.config import parse_config
from hotloop.launch.gate import admitted, require_known_targets
from hotloop.launch.recipes import Recipe, names_in, recipe_among
from hotloop.run.folder import CONFIG_FILE, RESULT_FILE
from hotloop.run.model_file import OtherModel, description_in, load_model
from hotloop.run.reporting import media
from hotloop.run.results import read_result
from hotloop.run.stored import Origin, StoredRun, open_run, run_folder_of
from hotloop.text import TextSettings

RECIPE = "language_model.py"
_COMPARED = 32  # letters of a sample; later, another device's rounding may have changed one

log = logging.getLogger(__name__)


class Trained(NamedTuple):
    model: Any
    cfg: Any
    generate: Any  # the recipe's

    def sample(self) -> str:
        return self.generate(self.model, self.cfg)


def is_language_model(folder: Path) -> bool:
    place = run_folder_of(folder)
    return (place / CONFIG_FILE).is_file() and "prompt" in open_run(place).config


def shipped_recipe() -> Path:
    """A standalone copy has it beside conf/."""
    folder = shipped("recipes")
    return (folder if folder.is_dir() else folder.parent) / RECIPE


def load(
    folder: Path, file: Path, changes: Mapping[str, object], overrides: Sequence[str] = ()
) -> Trained:
    """With the recipe in `file`. It raises `OtherModel` if that did not make the run."""
    names = names_in(file)
    if missing := {"Transformer", "generate"} - set(names):
        raise InputError(f"{file} is no copy of {RECIPE}: it has no {min(missing)}")
    if not is_language_model(folder):
        raise InputError(f"{folder} is not the folder of a run of {RECIPE}")
    folder = folder.parent if folder.is_file() else folder
    recipe, run = recipe_among(names, file), open_run(run_folder_of(folder))
    values = _values_of(run, recipe, overrides)

    def opened(folder: Path, changes: Mapping[str, object]) -> Trained:
        cfg = parse_config(recipe.schema, {**values, **changes})
        shapes = jax.eval_shape(lambda: names["Transformer"](cfg, nnx.Rngs(0)))
        return Trained(load_model(shapes, folder), cfg, names["generate"])

    if others := values.keys() - recipe.schema.model_fields:
        raise OtherModel(f"the run in {run.folder} has the key {min(others)}")
    if not description_in(folder).probe:
        _require_its_recipe(run, Origin.of(file), lambda: opened(run.folder, {}).sample())
    return opened(folder, changes)


def _values_of(run: StoredRun, recipe: Recipe, overrides: Sequence[str]) -> dict[str, Any]:
    composed: Any = OmegaConf.to_container(recipe.compose(*overrides))
    if not run.is_own:  # its logger is not used, but one that is foreign code is a bad sign
        require_known_targets(run.config, run, composed, recipe.configs)
    defaults = {key: x for key, x in composed.items() if key in recipe.schema.model_fields}
    config = defaults | run.for_keys(defaults).config | {"logger": composed["logger"]}
    if "optimizer" in defaults:  # not used either
        config["optimizer"] = composed["optimizer"]
    if issubclass(recipe.schema, TextSettings):
        config = TextSettings.with_tokenizer_of(run.folder, config)
    return admitted(config, run, composed, [], recipe.schema, recipe.configs)


def _require_its_recipe(run: StoredRun, recipe: Origin, write_again: Callable[[], str]) -> None:
    """For weights that were saved without the outputs by which `load_model` would tell."""
    if run.recipe and run.recipe.digest == recipe.digest:
        return
    if run.recipe and recipe.shipped and not run.recipe.shipped:
        raise OtherModel(f"the run in {run.folder} was made by a copy of {RECIPE}")
    noted = None
    if (run.folder / RESULT_FILE).exists():
        noted = media.noted_text(run.folder, "sample", read_result(run.folder).steps)
    if noted is None:
        log.warning("Nothing in %s shows that this recipe's model is the one it had.", run.folder)
        return
    length = len(str(run.config["prompt"])) + _COMPARED
    if write_again()[:length] != noted[:length]:
        raise OtherModel(f"the model that was trained in {run.folder} wrote another sample")

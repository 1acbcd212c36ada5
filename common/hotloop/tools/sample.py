"""Write text with a finished run's language model."""

import argparse
import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
from flax import nnx
from omegaconf import OmegaConf

from hotloop.files import expanded, shipped
from hotloop.inputs import InputError
from hotloop.launch.config import parse_config
from hotloop.launch.gate import admitted, require_known_targets
from hotloop.launch.recipes import Recipe, names_in, recipe_among
from hotloop.run.folder import CONFIG_FILE, RESULT_FILE
from hotloop.run.loggers import printable
from hotloop.run.model_file import OtherModel, description_in, load_model
from hotloop.run.reporting import media
from hotloop.run.results import read_result
from hotloop.run.stored import Origin, StoredRun, open_run, run_folder_of
from hotloop.terminal import one_message, outliving_the_reader

RECIPE = "language_model.py"
_KEYS = "prompt", "sample_length", "temperature", "seed"
_COMPARED = 32  # letters of a sample; later, another device's rounding may have changed one

log = logging.getLogger(__name__)


def main(argv: list[str] | None = None, prog: str | None = None) -> None:
    parser = argparse.ArgumentParser(prog, description=__doc__, epilog="Defaults are the run's.")
    add = parser.add_argument
    add("folder", type=expanded, help="of a run, or its best/")
    add("overrides", nargs="*", metavar="GROUP._target_=CLASS", help="if the run calls your code")
    add("--prompt", help="what the text begins with")
    add("--length", type=int, dest="sample_length", metavar="BYTES", help="after the prompt")
    add("--temperature", type=float, help="0 always takes the likeliest byte")
    add("--seed", type=int)
    add(
        "--recipe", type=expanded, metavar="FILE", help=f"your copy of {RECIPE}, if it made the run"
    )
    args = parser.parse_intermixed_args(argv)
    if others := [each for each in args.overrides if "._target_=" not in each]:
        parser.error(f"{others[0]}: the settings are the run's, but for those that --help lists")
    changes = {key: value for key in _KEYS if (value := getattr(args, key)) is not None}
    with outliving_the_reader(), one_message():
        print(printable(sample(args.folder, args.recipe or _own_recipe(), changes, args.overrides)))


def sample(
    folder: Path, file: Path, changes: dict[str, object], overrides: Sequence[str] = ()
) -> str:
    """With the `Transformer` and `generate` of the recipe in `file`, if they made the run."""
    names = names_in(file)
    if missing := {"Transformer", "generate"} - set(names):
        raise InputError(f"{file} is no copy of {RECIPE}: it has no {min(missing)}")
    recipe, place = recipe_among(names, file), run_folder_of(folder)
    if not (place / CONFIG_FILE).is_file() or "prompt" not in (run := open_run(place)).config:
        raise InputError(f"{folder} is not the folder of a run of {RECIPE}")
    values = _values_of(run, recipe, overrides)

    def write(folder: Path, changes: dict[str, object]) -> str:
        cfg = parse_config(recipe.schema, values | changes)
        shapes = jax.eval_shape(lambda: names["Transformer"](cfg, nnx.Rngs(0)))
        return names["generate"](load_model(shapes, folder), cfg)

    try:
        if others := values.keys() - recipe.schema.model_fields:
            raise OtherModel(f"the run in {place} has the key {min(others)}")
        if not description_in(folder).probe:
            _require_its_recipe(run, Origin.of(file), lambda: write(place, {}))
        return write(folder, changes)
    except OtherModel as error:
        raise InputError(
            f"{error}, so it needs another recipe than {file}. Name the one that trained it, as "
            "it was then, with --recipe FILE."
        ) from error


def _values_of(run: StoredRun, recipe: Recipe, overrides: Sequence[str]) -> dict[str, Any]:
    composed: Any = OmegaConf.to_container(recipe.compose(*overrides))
    if not run.is_own:  # its logger is not used, but one that is foreign code is a bad sign
        require_known_targets(run.config, run, composed, recipe.configs)
    config = run.config | {"logger": composed["logger"]}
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


def _own_recipe() -> Path:
    """A standalone copy has it beside conf/."""
    folder = shipped("recipes")
    return (folder if folder.is_dir() else folder.parent) / RECIPE

"""Write text with a finished run's language model."""

import argparse
from pathlib import Path

import jax
from flax import nnx

from hotloop.files import expanded, shipped
from hotloop.inputs import InputError
from hotloop.launch.config import parse_config
from hotloop.launch.recipes import names_in
from hotloop.run.folder import BEST, CONFIG_FILE, read_config
from hotloop.run.loggers import printable
from hotloop.run.model_file import load_model
from hotloop.terminal import one_message, outliving_the_reader

RECIPE = "language_model.py"
_KEYS = "prompt", "sample_length", "temperature", "seed"


def main(argv: list[str] | None = None, prog: str | None = None) -> None:
    parser = argparse.ArgumentParser(prog, description=__doc__, epilog="Defaults are the run's.")
    add = parser.add_argument
    add("folder", type=expanded, help="of a run, or its best/")
    add("--prompt", help="what the text begins with")
    add("--length", type=int, dest="sample_length", metavar="BYTES", help="after the prompt")
    add("--temperature", type=float, help="0 always takes the likeliest byte")
    add("--seed", type=int)
    add(
        "--recipe", type=expanded, metavar="FILE", help=f"your copy of {RECIPE}, if it made the run"
    )
    args = parser.parse_args(argv)
    changes = {key: value for key in _KEYS if (value := getattr(args, key)) is not None}
    with outliving_the_reader(), one_message():
        print(printable(sample(args.folder, args.recipe or _own_recipe(), changes)))


def sample(folder: Path, recipe: Path, changes: dict[str, object]) -> str:
    """With the recipe's own `Transformer` and `generate`. `changes` are to the run's config."""
    names = names_in(recipe)
    if missing := {"Config", "Transformer", "generate"} - set(names):
        raise InputError(f"{recipe} is no copy of {RECIPE}: it has no {min(missing)}")
    run = folder.resolve().parent if folder.resolve().name == BEST else folder
    if not (run / CONFIG_FILE).is_file() or "prompt" not in (values := read_config(run)):
        raise InputError(f"{folder} is not the folder of a run of {RECIPE}")
    cfg = parse_config(names["Config"], values | changes)
    shapes = jax.eval_shape(lambda: names["Transformer"](cfg, nnx.Rngs(0)))
    return names["generate"](load_model(shapes, folder), cfg)


def _own_recipe() -> Path:
    """A standalone copy has it beside conf/."""
    folder = shipped("recipes")
    return (folder if folder.is_dir() else folder.parent) / RECIPE

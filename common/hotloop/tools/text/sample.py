"""Write text with a finished run's language model."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from hotloop.files import expanded
from hotloop.inputs import InputError
from hotloop.run.loggers import printable
from hotloop.run.model_file import OtherModel
from hotloop.terminal import one_message, outliving_the_reader
from hotloop.tools.text.trained import RECIPE, load, shipped_recipe

_KEYS = "prompt", "sample_length", "temperature", "top_k", "top_p", "seed"


def main(argv: list[str] | None = None, prog: str | None = None) -> None:
    parser = argparse.ArgumentParser(prog, description=__doc__, epilog="Defaults are the run's.")
    add = parser.add_argument
    add("folder", type=expanded, help="of a run, or its best/")
    add("overrides", nargs="*", metavar="GROUP._target_=CLASS", help="if the run calls your code")
    add("--prompt", help="what the text begins with")
    add("--length", type=int, dest="sample_length", metavar="TOKENS", help="after the prompt")
    add("--temperature", type=float, help="0 always takes the likeliest token")
    add("--top-k", type=int, metavar="K", help="draw only among the K likeliest")
    add("--top-p", type=float, metavar="P", help="draw only among the likeliest that hold P")
    add("--seed", type=int)
    add(
        "--recipe", type=expanded, metavar="FILE", help=f"your copy of {RECIPE}, if it made the run"
    )
    args = parser.parse_intermixed_args(argv)
    if others := [each for each in args.overrides if "._target_=" not in each]:
        parser.error(f"{others[0]}: the settings are the run's, but for those that --help lists")
    changes = {key: value for key in _KEYS if (value := getattr(args, key)) is not None}
    with outliving_the_reader(), one_message():
        print(
            printable(sample(args.folder, args.recipe or shipped_recipe(), changes, args.overrides))
        )


def sample(
    folder: Path, file: Path, changes: dict[str, object], overrides: Sequence[str] = ()
) -> str:
    """With the `Transformer` and `generate` of the recipe in `file`, if they made the run."""
    try:
        return load(folder, file, changes, overrides).sample()
    except OtherModel as error:
        raise InputError(
            f"{error}, so it needs another recipe than {file}. Name the one that trained it, as "
            "it was then, with --recipe FILE."
        ) from error

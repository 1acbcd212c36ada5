"""What the commands that examine a recipe share: `compare` and `plan`."""

import argparse
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from functools import partial
from pathlib import Path

from hotloop.startup import end_at_once

from hotloop.files import expanded, require_absent, shipped_recipes
from hotloop.inputs import InputError
from hotloop.launch.command_line.arguments import key_of
from hotloop.launch.recipes import load_work
from hotloop.launch.worker import Loader, WorkerFailed
from hotloop.terminal import one_message, outliving_the_reader


def parser_for(tool: str, prog: str | None, description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog, description=description)
    add = parser.add_argument
    add("recipe", help=f"{', '.join(shipped_recipes())}, or the path of your own")
    add("overrides", nargs="*", metavar="key=value", help="as for the recipe itself")
    add("--out", type=Path, metavar="DIR", help=f"default: outputs/{tool}/TIME")
    return parser


def some_of(choices: Sequence[str], text: str, least: int) -> list[str]:
    """An option's comma-separated values, in the order of `choices`."""
    chosen = set(text.split(","))
    if len(chosen) < least or not chosen <= set(choices):
        number = "one" if least == 1 else "two"
        raise argparse.ArgumentTypeError(f"choose {number} or more of {','.join(choices)}")
    return sorted(chosen, key=choices.index)


def find_recipe(recipe: str) -> Path:
    recipes, path = shipped_recipes(), expanded(recipe)
    if recipe not in recipes and not path.is_file():
        raise InputError(f"{recipe!r} is neither a file nor one of {', '.join(recipes)}")
    return recipes.get(recipe) or path.resolve()


def out_folder(tool: str, chosen: Path | None, *results: str) -> Path:
    out = expanded(chosen or Path("outputs", tool, f"{datetime.now():%Y-%m-%d_%H-%M-%S_%f}"))
    require_absent(out, results, "choose another --out")
    out.mkdir(parents=True, exist_ok=True)
    return out


def loader(recipe: Path, overrides: Sequence[str]) -> Loader:
    """It calls the recipe's `build`."""
    return partial(load_work, recipe, _unlogged(overrides))


def _unlogged(overrides: Sequence[str]) -> list[str]:
    """A run's overrides, changed so that it logs nothing and touches no stored run."""
    if any(key_of(each) == "resume" and each != "resume=auto" for each in overrides):
        raise InputError("resume= would change a stored run: give that run's settings instead")
    if launchers := [each for each in overrides if key_of(each) in ("launcher", "search")]:
        raise InputError(f"{launchers[0]} starts many runs: give the settings of one")
    kept = [each for each in overrides if key_of(each).partition(".")[0] != "logger"]
    return [*kept, "logger=none"]


@contextmanager
def ending_with_one_message() -> Iterator[None]:
    try:
        if signal.getsignal(signal.SIGINT) is end_at_once:  # there are workers to end from here on
            signal.signal(signal.SIGINT, signal.default_int_handler)
        with outliving_the_reader(), one_message():
            yield
    except WorkerFailed as failure:
        sys.exit(str(failure) or 1)
    except KeyboardInterrupt:
        say("interrupted")
        sys.exit(130)


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)

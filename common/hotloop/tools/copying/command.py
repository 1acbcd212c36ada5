"""Write a recipe as a project of its own."""

import argparse
import shlex
import sys
from pathlib import Path

from hotloop.files import expanded, shipped_recipes
from hotloop.inputs import InputError
from hotloop.tools.copying.project import project_files


def main(argv: list[str] | None = None, prog: str | None = None) -> None:
    parser = argparse.ArgumentParser(prog=prog, description=__doc__)
    parser.add_argument("recipe", choices=shipped_recipes(), type=lambda name: Path(name).stem)
    parser.add_argument("dest", type=Path, help="a new or empty folder")
    parser.add_argument(
        "--thin",
        action="store_true",
        help="a few files that import hotloop; by default, every module that the recipe needs",
    )
    parser.add_argument(
        "overrides", nargs="*", metavar="key=value", help="with --thin, settings for its config"
    )
    args = parser.parse_intermixed_args(argv)
    if args.overrides and not args.thin:
        parser.error(f"{args.overrides[0]} needs --thin; a standalone copy has every config")
    dest = expanded(args.dest)
    try:
        if dest.exists() and any(entry.name != ".git" for entry in dest.iterdir()):
            sys.exit(f"error: {dest} is not empty, and nothing is ever overwritten")
        if args.thin:
            from hotloop.tools.copying.thin import thin_files  # loads JAX

            files = thin_files(args.recipe, args.overrides)
        else:
            files = project_files(args.recipe)
        for path, text in files.items():
            (dest / path).parent.mkdir(parents=True, exist_ok=True)
            with (dest / path).open("x", encoding="utf-8") as file:
                file.write(text)
    except (InputError, OSError) as error:
        sys.exit(f"error: {error}")
    print(f"Wrote {len(files)} files. Go on with {shlex.quote(str(dest / 'README.md'))}")

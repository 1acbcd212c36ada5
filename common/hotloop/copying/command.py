"""Write a recipe, and only the configs and modules that it needs, as a project of its own."""

import argparse
import shlex
import sys
from pathlib import Path

from hotloop.copying.project import project_files
from hotloop.files import shipped_recipes


def main(argv: list[str] | None = None, prog: str | None = None) -> None:
    parser = argparse.ArgumentParser(prog=prog, description=__doc__)
    parser.add_argument("recipe", choices=shipped_recipes(), type=lambda name: Path(name).stem)
    parser.add_argument("dest", type=Path, help="a new or empty folder")
    args = parser.parse_args(argv)
    dest = args.dest.expanduser()
    try:
        if dest.exists() and any(entry.name != ".git" for entry in dest.iterdir()):
            sys.exit(f"error: {dest} is not empty, and nothing is ever overwritten")
        files = project_files(args.recipe)
        for path, text in files.items():
            (dest / path).parent.mkdir(parents=True, exist_ok=True)
            with (dest / path).open("x", encoding="utf-8") as file:
                file.write(text)
    except OSError as error:
        sys.exit(f"error: {error}")
    print(f"Wrote {len(files)} files. Go on with {shlex.quote(str(dest / 'README.md'))}")

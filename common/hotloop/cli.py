"""`hotloop RECIPE [overrides]`: run a recipe from an installed package."""

import runpy
import sys
from pathlib import Path


def main() -> None:
    package = Path(__file__).parent
    folder = package / "recipes"
    if not folder.is_dir():  # an editable install
        folder = package.parents[1] / "recipes"
    recipes = {path.stem: path for path in sorted(folder.glob("*.py"))}
    usage = f"usage: hotloop RECIPE [key=value ...]\nrecipes: {', '.join(recipes)}"

    name = sys.argv.pop(1) if len(sys.argv) > 1 else "--help"
    if name in ("-h", "--help"):
        print(usage)
    elif name in recipes:
        # Hydra finds the configs from the file of the module named __main__.
        runpy.run_path(str(recipes[name]), run_name="__main__")
    else:
        sys.exit(f"error: there is no recipe named {name!r}\n{usage}")

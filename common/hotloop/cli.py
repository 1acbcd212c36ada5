"""`hotloop RECIPE`, `hotloop compare` and `hotloop predict`, for an installed package."""

import runpy
import sys

from hotloop.files import shipped_recipes


def main() -> None:
    recipes = shipped_recipes()
    usage = (
        "usage: hotloop RECIPE [key=value ...]\n"
        "       hotloop compare RECIPE [key=value ...] [--out DIR]\n"
        "       hotloop predict RUN_FOLDER IMAGES... [--top K]\n"
        f"recipes: {', '.join(recipes)}"
    )

    name = sys.argv.pop(1) if len(sys.argv) > 1 else "--help"
    if name in ("-h", "--help"):
        print(usage)
    elif name == "compare":
        from hotloop.compare import command  # takes seconds, which --help should not

        command.main(prog="hotloop compare")
    elif name == "predict":
        from hotloop.vision import predict

        predict.main(prog="hotloop predict")
    elif name in recipes:
        # Hydra finds the configs from the file of the module named __main__.
        runpy.run_path(str(recipes[name]), run_name="__main__")
    else:
        sys.exit(f"error: there is no recipe named {name!r}\n{usage}")

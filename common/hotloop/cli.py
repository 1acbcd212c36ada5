"""The `hotloop` command, which runs a recipe or a tool from anywhere."""

import importlib
import runpy
import sys

from hotloop import startup
from hotloop.files import shipped, shipped_recipes

# Imported only when called, as each takes seconds, which --help should not.
_TOOLS = {
    "combine": ("hotloop.tools.combine", "FLOW FLOW [--out DIR]"),
    "compare": ("hotloop.tools.compare.command", "RECIPE [key=value ...] [--out DIR]"),
    "copy": ("hotloop.tools.copying.command", "RECIPE DEST [--thin]"),
    "evaluate": ("hotloop.tools.images.evaluate", "RUN_FOLDER DATA [--split test] [--out DIR]"),
    "export": ("hotloop.tools.export", "RUN_FOLDER [--format FORMAT] [--out DIR]"),
    "plan": ("hotloop.tools.plan.command", "RECIPE [key=value ...] [--gpu h100] [--out DIR]"),
    "predict": ("hotloop.tools.images.predict", "RUN_FOLDER|PRETRAINED IMAGES... [--top K]"),
    "rank": ("hotloop.tools.rank", "SWEEP_FOLDER"),
    "sample": ("hotloop.tools.text.sample", "RUN_FOLDER [--prompt TEXT] [--length TOKENS]"),
    "watch": ("hotloop.tools.watch", "SCRIPT [its arguments]"),
}


def main() -> None:
    startup.begin()
    recipes = shipped_recipes()
    sweeps = {path.stem: path for path in sorted(shipped("sweeps").glob("*.yaml"))}
    forms = [
        "RECIPE [key=value ...]",
        *(f"{name} {arguments}" for name, (_, arguments) in _TOOLS.items()),
        f"sweep-file {'|'.join(sweeps)}",
    ]
    usage = "usage: hotloop " + "\n       hotloop ".join(forms) + f"\nrecipes: {', '.join(recipes)}"

    name = sys.argv.pop(1) if len(sys.argv) > 1 else "--help"
    if name in ("-h", "--help"):
        print(usage)
    elif name in _TOOLS:
        importlib.import_module(_TOOLS[name][0]).main(prog=f"hotloop {name}")
    elif name == "sweep-file":
        wanted = " ".join(sys.argv[1:])
        print(sweeps.get(wanted) or sys.exit(f"error: there is no sweep named {wanted!r}\n{usage}"))
    elif name in recipes:
        # Hydra finds the configs from the file of the module named __main__.
        runpy.run_path(str(recipes[name]), run_name="__main__")
    else:
        sys.exit(f"error: there is no recipe named {name!r}\n{usage}")

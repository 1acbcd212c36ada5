"""Compile a recipe's loops for a GPU that need not be here, and count what each would launch."""

import argparse
import tempfile
from collections.abc import Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

import jax

from hotloop.files import save_json
from hotloop.inputs import InputError
from hotloop.launch.worker import Worker
from hotloop.measure.gpu.cards import CARDS, card_named
from hotloop.measure.gpu.compiler import gpu_branches, require_plugin
from hotloop.measure.gpu.plan import MODES, Plan
from hotloop.tools import recipe_options
from hotloop.tools.plan.planner import Planner

FORMAT = 1
ONE_CPU = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "1"}


def main(arguments: Sequence[str] | None = None, prog: str | None = None) -> None:
    parser = recipe_options.parser_for("plan", prog, __doc__)
    parser.add_argument("--gpu", default="h100", help=f"{', '.join(CARDS)}; default: h100")
    parser.add_argument(
        "--modes",
        type=partial(recipe_options.some_of, MODES, least=1),
        default=MODES,
        metavar="A,B,...",
        help=f"default: {','.join(MODES)}",
    )
    options = parser.parse_intermixed_args(arguments)
    with recipe_options.ending_with_one_message():
        _run(options)


def _run(options: argparse.Namespace) -> None:
    recipe, card = recipe_options.find_recipe(options.recipe), card_named(options.gpu)
    require_plugin()
    out = recipe_options.out_folder("plan", options.out, "plan.json")

    recipe_options.say("loading the recipe")
    with tempfile.TemporaryDirectory(prefix="hotloop-") as folder:
        worker = Worker(
            partial(Planner, card),
            recipe_options.loader(recipe, options.overrides),
            Path(folder, "run"),
            quiet=False,
            scope=gpu_branches,
            env=ONE_CPU,
        )
        with closing(worker):
            worker.reply()
            rows = []
            for mode in options.modes:
                recipe_options.say(f"compiling {mode}")
                rows.append(worker.call("row", mode))
            plan = Plan(card, worker.call("every"), [row for row in rows if row])
    if not plan.rows:
        raise InputError("a sweep in one program runs only as scan or graph")

    record = {
        "format": FORMAT,
        "recipe": recipe.stem,
        "overrides": options.overrides,
        "gpu": card.title,
        "gpu_bytes": card.memory,
        "jax": jax.__version__,
        "every": plan.every,
        "rows": [row._asdict() for row in plan.rows],
    }
    save_json(record, out / "plan.json")
    print(f"\n### {' '.join([recipe.stem, *options.overrides])}\n\n{plan}\n", flush=True)
    recipe_options.say(f"plan.json is in {out}")

"""Run a recipe's work in every loop mode, and compare speed, utilization and cost."""

import argparse
from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException

from hotloop.files import save_figure, save_json
from hotloop.inputs import InputError
from hotloop.tools import recipe_options
from hotloop.tools.compare.comparison import FORMAT, Record, compare
from hotloop.tools.compare.picture import plot_comparison, plot_sweep
from hotloop.tools.compare.runner import MODES
from hotloop.tools.compare.table import comparison_table, sweep_table

SWEEP_MODES = ("jit_host", "jit", "scan")
MOST_SWEEP_VALUES = 50


def main(arguments: Sequence[str] | None = None, prog: str | None = None) -> None:
    options = _parser(prog).parse_intermixed_args(arguments)
    with recipe_options.ending_with_one_message():
        _run(options)


def _parser(prog: str | None) -> argparse.ArgumentParser:
    parser = recipe_options.parser_for("compare", prog, __doc__)
    add = parser.add_argument
    add("--sweep", metavar="KEY=A,B,...", help="compare at each value, as in batch_size=8,64,512")
    add(
        "--modes",
        type=partial(recipe_options.some_of, MODES, least=2),
        metavar="A,B,...",
        help=f"two or more of {','.join(MODES)}",
    )
    add("--repeats", type=_within(int, 1, 1000), default=5, metavar="N", help="default: 5")
    add(
        "--seconds",
        type=_within(float, 0.01, 600),
        default=1.5,
        metavar="S",
        help="about how long a repeat lasts in the slower modes; default: 1.5",
    )
    return parser


def _run(options: argparse.Namespace) -> None:
    recipe, name = (
        recipe_options.find_recipe(options.recipe),
        "sweep" if options.sweep else "compare",
    )
    modes = options.modes or (SWEEP_MODES if options.sweep else MODES)
    if options.sweep:
        key, values = sweep_values(options.sweep)
        if not {"jit", "scan"} <= set(modes):
            raise InputError("a sweep sets scan against jit, so --modes needs both")
    out = recipe_options.out_folder("compare", options.out, f"{name}.json", f"{name}.png")

    measure = partial(
        compare, modes=modes, repeats=options.repeats, lap_s=options.seconds, say=recipe_options.say
    )
    if options.sweep:
        record: Record = {"format": FORMAT, "key": key, "values": [], "points": []}
        for value in values:
            recipe_options.say(f"{key}={value}")
            point = measure(recipe, [*options.overrides, f"{key}={value}"])
            record["values"].append(value)
            record["points"].append(point)
            record |= {k: point[k] for k in ("recipe", "device", "jax")}
            record["overrides"] = options.overrides
            save_json(record, out / "sweep.json")  # so that a later value's failure loses nothing
        table, picture = sweep_table(record), plot_sweep(record)
    else:
        record = measure(recipe, options.overrides)
        save_json(record, out / "compare.json")
        table, picture = comparison_table(record), plot_comparison(record)
    print(f"\n{table}\n", flush=True)
    save_figure(picture, out / f"{name}.png")
    recipe_options.say(f"{name}.json and {name}.png are in {out}")


def sweep_values(sweep: str) -> tuple[str, list[str]]:
    """Hydra's sweep grammar, so `model.widths=[64],[256,256]` and `range(1,4)` work."""
    try:
        (override,) = OverridesParser.create().parse_overrides([sweep])
        is_list = override.is_choice_sweep() or override.is_range_sweep()
        values = (
            list(islice(override.sweep_string_iterator(), MOST_SWEEP_VALUES + 1)) if is_list else []
        )
    except HydraException:
        values = []
    if not 2 <= len(values) <= MOST_SWEEP_VALUES:
        raise InputError(
            f"--sweep needs a key and 2 to {MOST_SWEEP_VALUES} values, as in batch_size=8,64,512"
        )
    return override.get_key_element(), values


def _within(kind: type[float], least: float, most: float) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not least <= (value := kind(text)) <= most:
            raise argparse.ArgumentTypeError(f"must be from {least} to {most}")
        return value

    return number

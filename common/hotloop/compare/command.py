"""Run a recipe's work in every loop mode, and compare speed, utilization and cost."""

import argparse
import sys
from collections.abc import Callable, Sequence
from datetime import datetime
from functools import partial
from itertools import islice
from pathlib import Path

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException

from hotloop.compare.comparison import FORMAT, Record, compare
from hotloop.compare.contestant import MODES
from hotloop.compare.picture import plot_comparison, plot_sweep
from hotloop.compare.table import comparison_table, sweep_table
from hotloop.compare.worker import WorkerFailed
from hotloop.files import save_figure, save_json, shipped_recipes
from hotloop.inputs import InputError

SWEEP_MODES = ("jit_host", "jit", "scan")
MOST_SWEEP_VALUES = 50


def main(arguments: Sequence[str] | None = None, prog: str | None = None) -> None:
    options = _parser(prog).parse_intermixed_args(arguments)
    try:
        _run(options)
    except (InputError, OSError) as error:
        sys.exit(f"error: {error}")
    except WorkerFailed as failure:
        sys.exit(str(failure) or 1)
    except KeyboardInterrupt:
        _say("interrupted")
        sys.exit(130)


def _parser(prog: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog, description=__doc__)
    add = parser.add_argument
    add("recipe", help=f"{', '.join(shipped_recipes())}, or the path of your own")
    add("overrides", nargs="*", metavar="key=value", help="as for the recipe itself")
    add("--out", type=Path, metavar="DIR", help="default: outputs/compare/TIME")
    add("--sweep", metavar="KEY=A,B,...", help="compare at each value, as in batch_size=8,64,512")
    add("--modes", type=_modes, metavar="A,B,...", help=f"two or more of {','.join(MODES)}")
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
    recipe, name = _find(options.recipe), "sweep" if options.sweep else "compare"
    modes = options.modes or (SWEEP_MODES if options.sweep else MODES)
    if options.sweep:
        key, values = sweep_values(options.sweep)
        if not {"jit", "scan"} <= set(modes):
            raise InputError("a sweep sets scan against jit, so --modes needs both")
    out = options.out or Path("outputs", "compare", f"{datetime.now():%Y-%m-%d_%H-%M-%S}")
    if (out / f"{name}.json").exists():
        raise InputError(f"{out} already holds a {name}.json; choose another --out")
    out.mkdir(parents=True, exist_ok=True)

    measure = partial(
        compare, modes=modes, repeats=options.repeats, lap_s=options.seconds, say=_say
    )
    if options.sweep:
        record: Record = {"format": FORMAT, "key": key, "values": [], "points": []}
        for value in values:
            _say(f"{key}={value}")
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
    _say(f"{name}.json and {name}.png are in {out}")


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


def _find(recipe: str) -> Path:
    recipes = shipped_recipes()
    if recipe not in recipes and not Path(recipe).is_file():
        raise InputError(f"{recipe!r} is neither a file nor one of {', '.join(recipes)}")
    return recipes.get(recipe) or Path(recipe).resolve()


def _modes(text: str) -> list[str]:
    chosen = set(text.split(","))
    if len(chosen) < 2 or not chosen <= set(MODES):
        raise argparse.ArgumentTypeError(f"choose two or more of {','.join(MODES)}")
    return sorted(chosen, key=MODES.index)


def _within(kind: type[float], least: float, most: float) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not least <= (value := kind(text)) <= most:
            raise argparse.ArgumentTypeError(f"must be from {least} to {most}")
        return value

    return number


def _say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)

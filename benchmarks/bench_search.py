"""Does successive halving find the grid's best setting, and in how many steps? Prints Markdown.

Each round runs both as whole commands, with seeds that no other round has.
"""

import argparse
import csv
import statistics
import tempfile
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import NamedTuple

from bench_sweeps import RATES
from harness import run_parts, run_recipe, show


class Outcome(NamedTuple):
    losses: dict[str, float]  # of the settings that ran to the end, best first
    steps: int  # of all members
    wall_s: float


def race(lists: dict[str, list[float]], seeds: int, args: argparse.Namespace) -> None:
    rows = []
    for turn in range(args.rounds):
        own = list(range(turn * seeds, (turn + 1) * seeds))
        grid = _sweep(lists, f"sweep.seeds={own}")
        halved = _sweep(lists, f"sweep.seeds={own}", "sweep.halving=3")
        best, found = next(iter(grid.losses)), next(iter(halved.losses))
        place, losses = list(grid.losses).index(found) + 1, grid.losses
        share = f"{halved.steps / grid.steps:.0%}"
        pair = f"{losses[found]:.4f} / {losses[best]:.4f}"
        rows.append([own, best, found, place, pair, share, grid.wall_s, halved.wall_s])
    header = ["seeds", "grid's best", "halving's", "its rank", "its loss / the best", "steps"]
    show(" x ".join(lists), rows, [*header, "grid, s", "halving, s"])


def _sweep(lists: dict[str, list[float]], *more: str) -> Outcome:
    with tempfile.TemporaryDirectory() as folder:
        swept = (f"sweep.{key}={values}" for key, values in lists.items())
        cost = run_recipe("image_classif", "every=500", *swept, *more, f"hydra.run.dir={folder}")
        with Path(folder, "ranking.csv").open() as file:
            runs = list(csv.DictReader(file))
    losses = defaultdict(list)
    for run in runs:
        if run["stopped"] == "steps":
            losses[" ".join(run[key] for key in lists)].append(float(run["valid_loss"]))
    means = sorted((statistics.fmean(each), setting) for setting, each in losses.items())
    steps = sum(int(run["at_step"]) for run in runs)
    return Outcome({setting: mean for mean, setting in means}, steps, cost.wall_s)


if __name__ == "__main__":
    three = {"lr": RATES[1::2], "weight_decay": [0.01, 0.1, 1], "model.dropout": [0, 0.1, 0.3]}
    parts = {"rates": partial(race, {"lr": RATES}, 4), "three": partial(race, three, 1)}
    run_parts(__doc__, parts, 5)

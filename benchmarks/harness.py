"""What the benchmarks share: the command line, a recipe's parts, turns, processes and tables."""

import argparse
import json
import math
import multiprocessing
import os
import statistics
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from tabulate import tabulate

from hotloop.files import shipped_recipes
from hotloop.launch import load_recipe
from hotloop.measure import race
from hotloop.run import Task

ROOT = Path(__file__).resolve().parents[1]


def built(name: str, *overrides: str) -> tuple[Any, Task]:
    """A shipped recipe's checked config, and its task."""
    recipe = load_recipe(shipped_recipes()[name])
    cfg = recipe.configure(*overrides)
    return cfg, recipe.build(cfg)


def run_parts(
    description: str | None,
    parts: Mapping[str, Callable[[argparse.Namespace], None]],
    rounds: int,
    more_options: Callable[[argparse.ArgumentParser], object] = lambda parser: None,
) -> None:
    """A benchmark's command line. Parts run in the order given here, so put memory first."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--only", nargs="+", choices=list(parts), default=list(parts))
    add_count(parser, "--rounds", rounds)
    more_options(parser)
    args = parser.parse_args()
    print(f"JAX {jax.__version__}, {os.cpu_count()} cores")
    for name, part in parts.items():
        if name in args.only:
            part(args)
    print(f"\nMeasured on: {jax.devices()[0].device_kind}")


def add_count(parser: argparse.ArgumentParser, name: str, default: int) -> None:
    parser.add_argument(name, type=int, choices=range(1, 10_000), default=default, metavar="N")


class Cost(NamedTuple):
    wall_s: float
    peak_bytes: int
    timing: dict[str, float]  # of result.json; a sweep has none
    result: dict[str, Any]


def run_recipe(name: str, *overrides: str, env: Mapping[str, str] | None = None) -> Cost:
    """The whole command, with an empty cache unless `env` names one."""
    with tempfile.TemporaryDirectory() as folder:
        arguments = [str(shipped_recipes()[name]), "hydra.run.dir=run", *overrides]
        environment = {"HOTLOOP_CACHE_DIR": folder, **(env or {})}
        wall_s, peak_bytes = seconds_and_peak_bytes(arguments, folder, environment)
        result = Path(folder, "run", "result.json")
        record = json.loads(result.read_text()) if result.exists() else {}
    return Cost(wall_s, peak_bytes, record.get("timing", {}), record.get("result", {}))


def race_commands(name: str, overrides: list[str], scripts: Mapping[str, str], rounds: int) -> None:
    """A recipe's command against Python scripts, in turns, after a first turn to fill caches."""
    with tempfile.TemporaryDirectory() as folder:
        rivals: dict[str, Callable[[], Any]] = {
            label: partial(seconds_and_peak_bytes, ["-c", script], folder)
            for label, script in scripts.items()
        }
        rivals[name] = partial(run_recipe, name, *overrides, env={"HOTLOOP_CACHE_DIR": folder})
        seconds = {label: times.rounds_s for label, times in race(rivals, rounds).items()}
    rows = [
        [label, np.median(seconds[label]), *cells]
        for label, cells in against(seconds, next(iter(scripts))).items()
    ]
    show("From start to exit, with a warm cache", rows, ["command", "s", "ratio", "quartiles"])


def seconds_and_peak_bytes(
    arguments: list[str], folder: str, env: Mapping[str, str] | None = None
) -> tuple[float, int]:
    """Of Python with these arguments. A child's peak starts at its parent's, so call this early."""
    began, log = time.perf_counter(), Path(folder, "output.txt")
    with log.open("w") as output:
        options: Any = {"cwd": folder, "env": {**os.environ, **(env or {})}}
        process = subprocess.Popen(
            [sys.executable, *arguments], stdout=output, stderr=output, **options
        )
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"error: {arguments} failed:\n{log.read_text()}")
    return time.perf_counter() - began, usage.ru_maxrss * (1 if sys.platform == "darwin" else 2**10)


def write_noise(folder: Path, train: int = 60_000) -> Path:
    """IDX files with the shapes of Fashion-MNIST. A step's speed does not depend on the pixels."""
    generator = np.random.default_rng(0)
    for split, count in (("train", train), ("t10k", 10_000)):
        for kind, shape, top in (("images", (count, 28, 28), 256), ("labels", (count,), 10)):
            with (folder / f"{split}-{kind}-idx{len(shape)}-ubyte").open("wb") as file:
                file.write(struct.pack(f">HBB{len(shape)}I", 0, 8, len(shape), *shape))
                for first in range(0, count, 10_000):  # in pieces, to keep our own peak low
                    piece = min(10_000, count - first), *shape[1:]
                    file.write(generator.integers(0, top, piece, np.uint8).tobytes())
    return folder


def against(seconds: Mapping[str, Any], base: str) -> dict[str, list[Any]]:
    """Each rival's median ratio to `base` within a round, and its quartiles."""
    cells = {}
    for name, times in seconds.items():
        low, ratio, high = np.percentile(np.divide(times, seconds[base]), [25, 50, 75])
        cells[name] = [float(ratio), f"{low:.2f} to {high:.2f}"]
    return cells


def show_race(
    title: str, rivals: Mapping[str, Callable[[], Any]], rounds: int, steps: int
) -> dict[str, float]:
    """Each takes `steps` steps a turn, and is set against the first. Gives their time a step."""
    seconds = {name: times.rounds_s for name, times in race(rivals, rounds).items()}
    first = next(iter(rivals))
    rows = [
        [name, 1e3 * np.median(seconds[name]) / steps, *cells]
        for name, cells in against(seconds, first).items()
    ]
    show(title, rows, ["who", "ms a step", f"time against {first}", "quartiles"])
    return {name: statistics.median(times) / steps for name, times in seconds.items()}


def median_times(rivals: Mapping[str, Callable[[], Any]], rounds: int) -> dict[str, float]:
    """A turn lasts half a second: one short call would run amid its rival's spinning threads."""
    calls = {name: math.ceil(0.5 / times.rounds_s[0]) for name, times in race(rivals, 1).items()}
    turns = {name: partial(repeat, rival, calls[name]) for name, rival in rivals.items()}
    return {
        name: statistics.median(t.rounds_s) / calls[name] for name, t in race(turns, rounds).items()
    }


def repeat(function: Callable[[], Any], times: int) -> None:
    for _ in range(times):
        jax.block_until_ready(function())


def in_new_process(function: Callable[..., Any], *args: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def show(title: str, rows: list[list[Any]], headers: list[str]) -> None:
    means = [
        statistics.geometric_mean(filter(None, column)) if header.startswith("x ") else ""
        for header, column in zip(headers, zip(*rows, strict=True), strict=True)
    ]
    footer = [["geometric mean", *means[1:]]] if any(means) else []
    cells = [[_rounded(x) if isinstance(x, float) else x for x in row] for row in rows + footer]
    table = tabulate(cells, headers, "pipe", disable_numparse=True, missingval="fails")
    print(f"\n### {title}\n\n{table}", flush=True)


def _rounded(x: float) -> str:
    decimals = 2 if x < 10 else 1 if x < 100 else 0
    return f"{x:,.{decimals}f}"

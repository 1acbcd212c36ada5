"""What the benchmarks share: a recipe's parts, turns, new processes, peak memory and tables."""

import math
import multiprocessing
import os
import runpy
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any

import hydra
from omegaconf import OmegaConf
from tabulate import tabulate

from hotloop.files import shipped_recipes
from hotloop.measure import race
from hotloop.run.config import parse_config


def configured(name: str, *overrides: str) -> tuple[dict[str, Any], Any]:
    """What a recipe's file defines, and its checked config."""
    path = shipped_recipes()[name]
    recipe = runpy.run_path(str(path))
    with hydra.initialize_config_dir(str(path.parents[1] / "conf"), version_base="1.3"):
        values: Any = OmegaConf.to_container(hydra.compose(name, list(overrides)), resolve=True)
    return recipe, parse_config(recipe["Config"], values)


def seconds_and_peak_bytes(arguments: list[str], folder: str) -> tuple[float, int]:
    """Of Python with these arguments. A child's peak starts at its parent's, so call this early."""
    began, quiet = time.perf_counter(), subprocess.DEVNULL
    process = subprocess.Popen([sys.executable, *arguments], cwd=folder, stdout=quiet)
    _, status, usage = os.wait4(process.pid, 0)
    assert not status, f"{arguments} failed"
    return time.perf_counter() - began, usage.ru_maxrss * (1 if sys.platform == "darwin" else 2**10)


def median_times(rivals: Mapping[str, Callable[[], Any]], rounds: int) -> dict[str, float]:
    """A turn lasts half a second: one short call would run amid its rival's spinning threads."""
    calls = {name: math.ceil(0.5 / times.rounds_s[0]) for name, times in race(rivals, 1).items()}
    turns = {name: partial(repeat, rival, calls[name]) for name, rival in rivals.items()}
    return {
        name: statistics.median(t.rounds_s) / calls[name] for name, t in race(turns, rounds).items()
    }


def repeat(function: Callable[[], Any], times: int) -> None:
    for _ in range(times):
        function()


def in_new_process(function: Callable[..., Any], *args: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def show(title: str, rows: list[list[Any]], headers: list[str]) -> None:
    means = [
        statistics.geometric_mean(filter(None, column)) if header.startswith("x ") else ""
        for header, column in zip(headers, zip(*rows, strict=True), strict=True)
    ]
    footer = [["geometric mean", *means[1:]]] * any(means)
    cells = [
        [f"{x:,.{2 * (x < 10) + (10 <= x < 100)}f}" if isinstance(x, float) else x for x in row]
        for row in rows + footer
    ]
    table = tabulate(cells, headers, "pipe", disable_numparse=True, missingval="fails")
    print(f"\n### {title}\n\n{table}", flush=True)

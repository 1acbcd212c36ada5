"""Race the image recipe's loops against each other and against peers, and print Markdown tables.

Run it on a quiet machine. PyTorch takes part if it is installed.
"""

import argparse
import importlib.util
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from harness import configured
from hotloop.loop import Loop, Timing
from hotloop.measure import race
from image_peers import torch_eager, torch_graph, usual_flax

ROOT = Path(__file__).resolve().parents[1]
RECIPE = ROOT / "recipes" / "image_classif.py"
DEBIAN_FASHION_MNIST = "/usr/share/datasets/fashion-mnist"
RIVALS = ["manual", "usual", "jit", "bare", "whole", "PyTorch"]  # the first words of their names


class Case(NamedTuple):
    overrides: str
    steps: int  # in a timed call
    manual_steps: int
    needs_fashion: bool = False


CASES = {
    "default": Case("", 5000, 10),
    "digits_cnn": Case("model=cnn", 200, 5),
    "fashion_mlp": Case("experiment=fashion_mlp model.dropout=0", 200, 5, needs_fashion=True),
    "fashion_cnn": Case("experiment=fashion_cnn model.dropout=0", 50, 3, needs_fashion=True),
}


def race_case(name: str, fashion: str, rounds: int, against: list[str]) -> None:
    case = CASES[name]
    overrides = case.overrides.split()
    if case.needs_fashion:
        overrides += ["data=idx", f"data.path='{fashion}'"]
    recipe, cfg = configured(RECIPE.stem, *overrides)
    dataset = cfg.data()
    training = recipe["Training"](cfg, len(dataset.classes))
    key = jax.random.key(0)
    state = jax.jit(training.init)(key, dataset.train.images[:1])
    data = jax.device_put(recipe["Data"](dataset.train, None))
    first_runs: dict[str, Timing] = {}

    def engine(name: str, steps: int, **settings: Any) -> Callable[[], Any]:
        loop = Loop(training.step, training.sample, **settings)

        def run() -> Any:
            *_, last = loop.run(state, data, key, steps=steps, every=cfg.every)
            first_runs.setdefault(name, last.timing)
            return last.state

        return run

    @jax.jit
    def bare_scan(state: Any, data: Any, key: jax.Array) -> Any:
        def body(state: Any, i: Any) -> Any:
            return training.step(state, training.sample(data, key, i), jax.random.fold_in(key, i))

        return jax.lax.scan(body, state, np.arange(case.steps))

    peer = (training.model, dataset.train, cfg.batch_size, case.steps)
    rivals = {
        "manual": engine("manual", case.manual_steps, mode="manual"),
        "usual Flax way": usual_flax(*peer),
        "jit": engine("jit", case.steps, mode="jit"),
        "scan": engine("scan", case.steps),
        "bare lax.scan": lambda: bare_scan(state, data, key),
        "whole": engine("whole", case.steps, whole=True),
    }
    if "PyTorch" in against and importlib.util.find_spec("torch"):
        if jax.default_backend() == "gpu":
            rivals["PyTorch eager"] = torch_eager(*peer, threads=1)
            rivals["PyTorch, CUDA graph"] = torch_graph(*peer)
        else:
            for threads in sorted({1, os.cpu_count() or 1}):
                rivals[f"PyTorch eager, threads={threads}"] = torch_eager(*peer, threads)
    rivals = {k: v for k, v in rivals.items() if k.startswith(("scan", *against))}

    per_step = {
        rival: np.array(times.rounds_s) / (case.manual_steps if rival == "manual" else case.steps)
        for rival, times in race(rivals, rounds).items()
    }
    print(f"\n### {name}: batch {cfg.batch_size}, {rounds} rounds of {case.steps} steps\n")
    print("| loop | µs a step | time against scan | quartiles | compile s |\n|---|--:|--:|--:|--:|")
    for rival, seconds in per_step.items():
        low, ratio, high = np.percentile(seconds / per_step["scan"], [25, 50, 75])
        compile_s = f"{first_runs[rival].compile_s:.1f}" if rival in first_runs else ""
        print(
            f"| {rival} | {np.median(seconds) * 1e6:,.0f} | {ratio:.2f} "
            f"| {low:.2f} to {high:.2f} | {compile_s} |"
        )


def time_commands() -> None:
    """Wall time and peak memory of the whole command, each in a process of its own."""
    print("\n### command\n\n| run | wall s | peak MiB |\n|---|--:|--:|")
    runs = {
        "default, empty cache": [],
        "default, cached": [],
        "5,000 steps, no cache": ["compilation_cache=false"],
        "500,000 steps, no cache": ["compilation_cache=false", "steps=500000"],
    }
    with tempfile.TemporaryDirectory() as folder:
        for name, overrides in runs.items():
            began = time.perf_counter()
            process = subprocess.Popen(
                [sys.executable, RECIPE, *overrides],
                cwd=folder,
                env=os.environ | {"HOTLOOP_CACHE_DIR": folder},
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
            )
            _, status, usage = os.wait4(process.pid, 0)
            if status:
                sys.exit(f"error: the run '{name}' failed")
            peak = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
            print(f"| {name} | {time.perf_counter() - began:.1f} | {peak:,.0f} |")


def main() -> None:
    everything = ["command", *CASES]  # first, as a child's peak memory starts at its parent's
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=everything, default=everything)
    parser.add_argument("--against", nargs="+", choices=RIVALS, default=RIVALS)
    parser.add_argument("--rounds", type=int, choices=range(1, 1000), default=15, metavar="N")
    parser.add_argument("--fashion", default=DEBIAN_FASHION_MNIST, help="folder of its IDX files")
    args = parser.parse_args()

    print(f"JAX {jax.__version__}, {os.cpu_count()} cores")
    for name in sorted(args.only, key=everything.index):
        if name == "command":
            time_commands()
        elif CASES[name].needs_fashion and not Path(args.fashion).is_dir():
            print(f"\n{name} is skipped: no Fashion-MNIST in {args.fashion} (see --fashion)")
        else:
            race_case(name, args.fashion, args.rounds, args.against)
    print(f"\nMeasured on: {jax.devices()[0].device_kind}")


if __name__ == "__main__":
    main()

"""Race the image recipe's loops against each other and against peers, and print Markdown tables.

Run it on a quiet machine. PyTorch takes part if it is installed.
"""

import argparse
import os
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from harness import against, built, race_commands, run_parts, run_recipe, show
from hotloop.loop import Loop
from hotloop.measure import race
from peers.image_peers import pytorch, usual_flax
from peers.torch_loops import ways

DEBIAN_FASHION_MNIST = "/usr/share/datasets/fashion-mnist"
# Their names' first words.
RIVALS = ["manual", "usual", "jit", "graph", "bare", "whole", "PyTorch", "torch.compile"]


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


def race_case(name: str, args: argparse.Namespace) -> None:
    case = CASES[name]
    overrides = case.overrides.split()
    if case.needs_fashion:
        if not Path(args.fashion).is_dir():
            print(f"\n{name} is skipped: no Fashion-MNIST in {args.fashion} (see --fashion)")
            return
        overrides += ["data=idx", f"data.path='{args.fashion}'"]
    cfg, task = built("image_classif", *overrides)
    (step, sample, *_), (state, data, key) = task.loop.functions, task.start(cfg)
    assert sample
    data = jax.device_put(data._replace(valid=None))
    compile_s: dict[str, float] = {}

    def engine(name: str, steps: int, **settings: Any) -> Callable[[], Any]:
        loop = Loop(step, sample, **settings)

        def run() -> Any:
            *_, last = loop.run(state, data, key, steps=steps, every=cfg.every)
            compile_s.setdefault(name, last.timing.compile_s)
            return last.state

        return run

    @jax.jit
    def bare_scan(state: Any, data: Any, key: jax.Array) -> Any:
        def body(state: Any, i: Any) -> Any:
            return step(state, sample(data, key, i), jax.random.fold_in(key, i))

        return jax.lax.scan(body, state, np.arange(case.steps))

    peer = (cfg.model(10), task.source.train, cfg.batch_size, case.steps)
    rivals = {
        "manual": engine("manual", case.manual_steps, mode="manual"),
        "usual Flax way": usual_flax(*peer),
        "jit": engine("jit", case.steps, mode="jit"),
        "scan": engine("scan", case.steps),
        "bare lax.scan": lambda: bare_scan(state, data, key),
        "whole": engine("whole", case.steps, whole=True),
    }
    if jax.default_backend() == "gpu":  # elsewhere it is the scan
        rivals["graph"] = engine("graph", case.steps, mode="graph")
    for label, way in ways(args.against).items():
        if jax.default_backend() == "gpu":
            rivals[label] = pytorch(*peer, way)
        else:
            for threads in sorted({1, os.cpu_count() or 1}):
                rivals[f"{label}, threads={threads}"] = pytorch(*peer, way, threads)
    rivals = {k: v for k, v in rivals.items() if k.startswith(("scan", *args.against))}

    per_step = {
        rival: np.array(times.rounds_s) / (case.manual_steps if rival == "manual" else case.steps)
        for rival, times in race(rivals, args.rounds).items()
    }
    rows = [
        [rival, 1e6 * np.median(per_step[rival]), *cells, compile_s.get(rival, "")]
        for rival, cells in against(per_step, "scan").items()
    ]
    title = f"{name}: batch {cfg.batch_size}, {args.rounds} rounds of {case.steps} steps"
    show(title, rows, ["loop", "µs a step", "time against scan", "quartiles", "compile s"])


def time_commands(args: argparse.Namespace) -> None:
    """Wall time and peak memory of the whole command, each in a process of its own."""
    runs = {
        "default, empty cache": [],
        "default, cached": [],
        "5,000 steps, no cache": ["compilation_cache=false"],
        "500,000 steps, no cache": ["compilation_cache=false", "steps=500000"],
    }
    rows = []
    with tempfile.TemporaryDirectory() as cache:
        for name, overrides in runs.items():
            cost = run_recipe("image_classif", *overrides, env={"HOTLOOP_CACHE_DIR": cache})
            rows.append([name, cost.wall_s, cost.peak_bytes / 2**20])
    show("command", rows, ["run", "wall s", "peak MiB"])


def against_imports(args: argparse.Namespace) -> None:
    race_commands("image_classif", [], {"imports": "import jax, flax.linen, optax"}, args.rounds)


def main() -> None:
    def options(parser: argparse.ArgumentParser) -> None:
        parser.add_argument("--against", nargs="+", choices=RIVALS, default=RIVALS)
        parser.add_argument("--fashion", default=DEBIAN_FASHION_MNIST, help="has its IDX files")

    races = {name: partial(race_case, name) for name in CASES}
    run_parts(__doc__, {"command": time_commands, "start": against_imports, **races}, 15, options)


if __name__ == "__main__":
    main()

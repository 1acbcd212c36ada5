"""Race the language model's loop against `nnx.jit` and PyTorch, and print Markdown tables.

Run it on a quiet machine. PyTorch takes part if it is installed.
"""

import argparse
import os
from collections.abc import Callable
from functools import partial
from typing import Any

import jax

from harness import built, run_parts, show_race
from hotloop.loop import Loop
from peers.language_peers import pytorch, usual_nnx
from peers.torch_loops import ways

RIVALS = ["jit", "graph", "nnx.jit", "PyTorch", "torch.compile"]  # their names' first words
CASES = {  # overrides, and the steps in a timed call
    "default": ("", 200),
    "larger": ("width=128 layers=4 heads=4 context=128 batch_size=16", 3),
}


def race_case(name: str, args: argparse.Namespace) -> None:
    overrides, steps = CASES[name]
    cfg, task = built("language_model", *overrides.split())
    (step, sample, *_), (state, data, key) = task.loop.functions, task.start(cfg)
    text, on_device = data["train"], jax.device_put(data)

    def engine(mode: Any) -> Callable[[], Any]:
        loop = Loop(step, sample, mode=mode)
        return lambda: list(loop.run(state, on_device, key, steps=steps, every=cfg.every))[-1].state

    rivals = {
        "scan": engine("scan"),
        "jit": engine("jit"),
        "nnx.jit": usual_nnx(state, text, cfg, steps, cached=False),
        "nnx.jit, cached_partial": usual_nnx(state, text, cfg, steps, cached=True),
    }
    if jax.default_backend() == "gpu":  # elsewhere it is the scan
        rivals["graph"] = engine("graph")
    for label, way in ways(args.against).items():
        if jax.default_backend() == "gpu":
            rivals[label] = pytorch(state.model, text, cfg, steps, way)
        else:
            for threads in sorted({1, os.cpu_count() or 1}):
                peer = pytorch(state.model, text, cfg, steps, way, threads)
                rivals[f"{label}, threads={threads}"] = peer
    rivals = {k: v for k, v in rivals.items() if k.startswith(("scan", *args.against))}
    show_race(f"{name}: {args.rounds} rounds of {steps} steps", rivals, args.rounds, steps)


def main() -> None:
    def options(parser: argparse.ArgumentParser) -> None:
        parser.add_argument("--against", nargs="+", choices=RIVALS, default=RIVALS)

    run_parts(__doc__, {name: partial(race_case, name) for name in CASES}, 9, options)


if __name__ == "__main__":
    main()

"""Race the ResNet recipe's step against its peers, time its compilation, and print Markdown tables.

Run it on a quiet machine. PyTorch takes part if it is installed. On a GPU, all compute in bfloat16.
"""

import argparse
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

from harness import built, in_new_process, run_parts, show, show_race, write_noise
from hotloop.loop import Timing
from hotloop.vision.data import Data, Examples
from hotloop.vision.resnet import UNROLLED_DEPTH
from peers.resnet_peers import pytorch, pytorch_resnet18, usual_flax
from peers.torch_loops import ways

RIVALS = ["unroll", "jit", "graph", "usual", "PyTorch", "torch.compile"]


def setting() -> tuple[str, int, int, Examples]:
    """Precision, batch size, steps in a turn, and noise shaped as Fashion-MNIST."""
    generator, rows = np.random.default_rng(0), 4096
    images = generator.integers(0, 256, (rows, 28, 28, 1), np.uint8)
    train = Examples(images, generator.integers(0, 10, rows, np.int32))
    gpu = jax.default_backend() == "gpu"
    return ("bfloat16", 256, 200, train) if gpu else ("float32", 64, 12, train)


def ours(depth: int, *overrides: str) -> Callable[[], Timing]:
    """The recipe's own loop, augmentation included."""
    precision, batch_size, steps, train = setting()
    shared = f"model.depth={depth}", f"model.precision={precision}", f"batch_size={batch_size}"
    with tempfile.TemporaryDirectory() as folder:
        noise = "data=idx", f"data.path={write_noise(Path(folder), len(train.labels))}"
        cfg, task = built(
            "resnet", *shared, *noise, "data.valid=0", "augment.flip=true", *overrides
        )
    state, _, key = task.start(cfg)
    data = jax.device_put(Data(train, None))  # the very images that the peers get
    return lambda: list(task.loop.run(state, data, key, steps=steps, every=steps))[-1].timing


def step_times(args: argparse.Namespace) -> None:
    precision, batch_size, steps, train = setting()
    peer = args.depth, precision, train, batch_size, steps
    other = f"model.unroll={args.depth > UNROLLED_DEPTH}".lower()  # what `auto` does not choose
    gpu = jax.default_backend() == "gpu"
    entries = {  # a label, whether it can run here, and what makes it
        "unroll": (f"scan, {other}", True, partial(ours, args.depth, other)),
        "jit": ("jit", True, partial(ours, args.depth, "loop=jit")),
        "graph": ("graph", gpu, partial(ours, args.depth, "loop=graph")),
        "usual": ("usual Flax way", True, partial(usual_flax, *peer)),
    }
    rivals: dict[str, Callable[[], Any]] = {"scan": ours(args.depth)}
    for name, (label, runs_here, make) in entries.items():
        if runs_here and name in args.against:
            rivals[label] = make()
    rivals |= {label: pytorch(*peer, way) for label, way in ways(args.against).items()}
    title = f"ResNet-{args.depth} in {precision}, batch {batch_size}, turns of {steps} steps"
    show_race(title, rivals, args.rounds, steps)


def fine_tuning(args: argparse.Namespace) -> None:
    """The experiment's step, from random weights, which take as long as any."""
    generator, steps = np.random.default_rng(0), 2
    images = generator.integers(0, 256, (64, 224, 224, 3), np.uint8)
    train = Examples(images, generator.integers(0, 10, len(images), np.int32))
    settings = "model=resnet18", "model.rgb=true", "optimizer=adamw", "augment.flip=true"
    cfg, task = built("resnet", *settings, "batch_size=16")
    (state, _, key), data = task.start(cfg), jax.device_put(Data(train, None))
    rivals = {
        "scan": lambda: list(task.loop.run(state, data, key, steps=steps, every=steps))[-1].state
    }
    for label, way in ways(args.against).items():
        rivals[label] = pytorch_resnet18(train, cfg.batch_size, steps, way)
    show_race(f"ResNet-18 at 224x224, batch 16, turns of {steps} steps", rivals, args.rounds, steps)


def compile_times(args: argparse.Namespace) -> None:
    rows = []
    for unroll in ("false", "true"):
        shallow, deep = (in_new_process(_compile_s, depth, unroll) for depth in (20, 110))
        rows.append([unroll, shallow, deep, deep / shallow])
    show("Compilation, in seconds", rows, ["model.unroll", "depth 20", "depth 110", "ratio"])


def _compile_s(depth: int, unroll: str) -> float:
    return ours(depth, f"model.unroll={unroll}")().compile_s


def main() -> None:
    def options(parser: argparse.ArgumentParser) -> None:
        parser.add_argument("--depth", type=int, choices=[8, 20, 56, 110], default=20)
        parser.add_argument("--against", nargs="+", choices=RIVALS, default=RIVALS)

    parts = {"step": step_times, "finetune": fine_tuning, "compile": compile_times}
    run_parts(__doc__, parts, 7, options)


if __name__ == "__main__":
    main()

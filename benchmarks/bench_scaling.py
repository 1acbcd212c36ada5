"""Measure streaming against resident data, and a step's traffic between devices. Prints Markdown.

Run it on a quiet machine.
"""

import argparse
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from collectives import traffic
from harness import built, in_new_process, run_parts, run_recipe, show, show_race, write_noise
from hotloop.loop import on_device

STEPS, EVERY = 24, 4


def memory(args: argparse.Namespace) -> None:
    rows = []
    for images in (120_000, 1_200_000):
        with tempfile.TemporaryDirectory() as folder:
            data = "data=idx", f"data.path={write_noise(Path(folder), images)}", "batch_size=128"
            costs = [run_recipe("image_classif", *data, f"data.stream={s}") for s in (True, False)]
        rows.append([f"{images:,}", images * 784 / 2**20, *(c.peak_bytes / 2**20 for c in costs)])
    show("Peak memory in MiB", rows, ["images", "data", "streamed", "resident"])


def stream(args: argparse.Namespace) -> None:
    """A turn is a whole `loop.run`, so it pays for reading its first block too."""

    def rival(*overrides: str) -> Callable[[], Any]:
        cfg, task = built("resnet", "data=idx", "data.valid=0", *overrides)
        state, data, key = task.start(cfg)
        data = on_device(data)
        return lambda: list(task.loop.run(state, data, key, steps=STEPS, every=EVERY))[-1].state

    with tempfile.TemporaryDirectory() as folder:
        path = f"data.path={write_noise(Path(folder))}"
        rivals = {"resident": rival(path), "streamed": rival(path, "data.stream=true")}
        title = f"ResNet-20, batch 64 of 28x28, turns of {STEPS} steps in chunks of {EVERY}"
        show_race(title, rivals, args.rounds, STEPS)


def collectives(args: argparse.Namespace) -> None:
    rows = []
    for model in ("resnet20", "resnet50"):
        sent = in_new_process(traffic, 4, f"model={model}")
        kinds = ", ".join(sorted({each.kind for each in sent.collectives}))
        numbers = sum(sum(each.sizes) for each in sent.collectives)
        counts = len(sent.collectives), numbers, sent.parameters, sent.statistics
        rows.append([model, kinds, *(f"{count:,}" for count in counts)])
    headers = ["model", "kinds", "collectives", "numbers sent", "parameters", "statistics"]
    show("One step on four virtual devices", rows, headers)


if __name__ == "__main__":
    run_parts(__doc__, {"memory": memory, "stream": stream, "collectives": collectives}, 7)

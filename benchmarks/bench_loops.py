"""What loop=auto and donation deliver, as Markdown tables. Run it on a quiet machine."""

import argparse
import re
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from harness import in_new_process, run_parts, show, write_noise
from hotloop.files import shipped_recipes
from hotloop.launch.worker import Worker
from hotloop.loop import Loop
from hotloop.tools.compare.runner import Runner, peak_bytes
from hotloop.tools.recipe_options import loader

# Overrides, and the steps of a timed run: whole chunks of the recipe's own, for about a second.
CASES = {
    "image_classif": ("image_classif", 20_000, 1000),
    "fashion_cnn": ("image_classif experiment=fashion_cnn data=idx data.path={images}", 50, 50),
    "resnet": ("resnet", 50, 50),
    "flow": ("flow", 500, 50),
    "mbar": ("mbar", 100, 1),
}
BUFFER = 2**16, 2**10  # 256 MiB of float32


def fixed_choices() -> list[str]:
    if jax.default_backend() == "gpu":
        options = ["", " loop.xla=concurrent"]
        loops = ["loop=scan", "loop=jit", "loop=graph"]
        more = ["loop=graph loop.xla=unrolled_graph", "loop=graph loop.unroll=4"]
    else:
        options, loops, more = ["", " loop.xla=no_ynn_conv"], ["loop=scan", "loop=jit"], []
    return [loop + option for loop in loops for option in options] + [
        "loop=scan loop.unroll=4",
        *more,
    ]


def auto_against_fixed(args: argparse.Namespace) -> None:
    """A race from an empty cache, and then every fixed choice, timed apart from that race."""
    rows = []
    for name in args.cases:
        with tempfile.TemporaryDirectory() as folder:
            command, steps, every = CASES[name]
            recipe, *overrides = command.split()
            overrides = [each.format(images=write_noise(Path(folder))) for each in overrides]
            chosen, race_s = choose(shipped_recipes()[recipe], overrides, Path(folder))
            choices = list(dict.fromkeys([*fixed_choices(), chosen]))
            timed = recipe, overrides, choices, (steps, every), args.rounds, Path(folder)
            rates = steps_per_s(*timed)
        gains = {c: float(np.median(np.divide(rates[c], rates[chosen]))) for c in choices}
        best = max(gains, key=gains.__getitem__)
        rows.append([name, chosen, race_s, best, gains[best], 1 / gains["loop=scan"]])
    headers = ["recipe", "auto chose", "race s", "best fixed", "its speed / auto", "auto / scan"]
    show("loop=auto against every fixed choice", rows, headers)


def choose(recipe: Path, overrides: list[str], folder: Path) -> tuple[str, float]:
    """The winner, and the time until it is named. The run itself is not needed."""
    command = [sys.executable, str(recipe), *overrides, "loop=auto", f"hydra.run.dir={folder}/run"]
    began, env = time.perf_counter(), ["env", f"HOTLOOP_CACHE_DIR={folder}"]
    with subprocess.Popen([*env, *command], stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout
        chosen = re.fullmatch(r"auto chose: (.*)\n", process.stdout.readline())
        process.kill()
    if not chosen:
        sys.exit(f"error: {recipe} chose no loop")
    return chosen[1], time.perf_counter() - began


def steps_per_s(
    recipe: str, overrides: list[str], choices: list[str], lap: Any, rounds: int, folder: Path
) -> dict[str, list[float]]:
    with ExitStack() as stack:
        workers = {}
        for number, choice in enumerate(choices):
            runner = partial(Runner, choice.split()[0].removeprefix("loop="))
            load = loader(shipped_recipes()[recipe], [*overrides, *choice.split()])
            place = load, folder / str(number)
            workers[choice] = stack.enter_context(closing(Worker(runner, *place, quiet=True)))
        for worker in workers.values():
            worker.reply()
            worker.call("lap", *lap)
        rates: dict[str, list[float]] = {choice: [] for choice in choices}
        for turn in range(rounds):
            for choice in choices[:: -1 if turn % 2 else 1]:
                rates[choice].append(_rate(workers[choice], lap))
    return rates


def _rate(worker: Worker, lap: Any) -> float:
    """A solver converges in milliseconds, so its run is repeated."""
    laps = [worker.call("lap", *lap)]
    while sum(each.run_s for each in laps) < 0.5:
        laps.append(worker.call("lap", *lap))
    return sum(each.steps for each in laps) / sum(each.run_s for each in laps)


def donation(args: argparse.Namespace) -> None:
    ways = [("bare", True), ("scan", True), ("jit", True), ("scan", False), ("jit", False)]
    peaks = [in_new_process(_peak_with_a_buffer, *way) for way in ways]
    rows = [
        [mode, str(donate), peak / 2**20, peak / peaks[0]]
        for (mode, donate), peak in zip(ways, peaks, strict=True)
    ]
    show("A 256 MiB replay buffer", rows, ["loop", "donate", "peak MiB", "against a bare jit"])


def _peak_with_a_buffer(mode: Any, donate: bool) -> int:
    def step(state: Any, batch: None, key: jax.Array) -> Any:
        buffer, w, count = state
        buffer = buffer.at[count % len(buffer)].set(jax.random.normal(key, w.shape))
        replayed = buffer[jax.random.randint(key, (32,), 0, count + 1)]
        return (buffer, w + 0.01 * (replayed.mean(0) - w), count + 1), {"w": w.mean()}

    key, state = jax.random.key(0), (jnp.ones(BUFFER), jnp.zeros(BUFFER[1]), jnp.int32(0))
    if mode == "bare":
        jitted = jax.jit(step, donate_argnames="state")
        for number in range(500):
            state, _ = jitted(state, None, jax.random.fold_in(key, number))
    else:
        for chunk in Loop(step, mode=mode, donate=donate).run(
            state, None, key, steps=500, every=50
        ):
            state = chunk.state
    jax.block_until_ready(state)
    return peak_bytes()


def main() -> None:
    def options(parser: argparse.ArgumentParser) -> None:
        parser.add_argument("--cases", nargs="+", choices=list(CASES), default=list(CASES))

    run_parts(__doc__, {"donation": donation, "auto": auto_against_fixed}, 11, options)


if __name__ == "__main__":
    main()

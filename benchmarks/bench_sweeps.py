"""Time a sweep as one program against its rivals, and what checkpoints cost. Prints Markdown.

Run it on a quiet machine, from a checkout: the W&B agent talks to the tests' loopback server.
"""

import argparse
import json
import os
import runpy
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from pathlib import Path

import jax
import psutil
import yaml

from harness import ROOT, against, in_new_process, run_parts, run_recipe, show
from hotloop.loop import Loop
from hotloop.run import Recorder
from hotloop.run.checkpointing.array_store import memory_to_save
from hotloop.run.loggers import Logger

RATES = [0.0005, 0.001, 0.002, 0.003, 0.005, 0.01, 0.02, 0.05]
SEEDS = [0, 1, 2, 3]


def sweeps(args: argparse.Namespace) -> None:
    """Wall time of 32 default runs, from an empty compilation cache."""
    lr, seeds = ",".join(map(str, RATES)), ",".join(map(str, SEEDS))
    together = f"sweep.lr=[{lr}]", f"sweep.seeds=[{seeds}]"
    commands = {
        "one program": together,
        "one program, sweep.method=vmap": (*together, "sweep.method=vmap"),
        "--multirun": ("--multirun", f"lr={lr}", f"seed={seeds}"),
    }
    times = {name: run_recipe("image_classif", *each).wall_s for name, each in commands.items()}
    _show_against_first("32 members", times)

    with runpy.run_path(str(ROOT / "tests/wandb_server.py"))["serving"]() as server:
        private = server.environment | {"WANDB_ERROR_REPORTING": "false"}
        logged = run_recipe("image_classif", *together, "logger=wandb", env=private)
        times = {"one program": logged.wall_s, "wandb agent": _agent_s(private)}
        assert [run.exit_code for run in server.runs.values()] == [0] * 64
    _show_against_first("32 members, each with its W&B run", times)


def checkpoints(args: argparse.Namespace) -> None:
    """Saving every 10 s, six times as often as by default, against not saving."""
    large = "model.widths=[2048,2048]", "steps=1200", "every=20"
    cases = {"default MLP": ("steps=800000",), "MLP of 4.3 million parameters": large}
    rows = []
    with tempfile.TemporaryDirectory() as cache:
        run = partial(run_recipe, "image_classif", env={"HOTLOOP_CACHE_DIR": cache})
        for name, case in cases.items():
            seconds: dict[str, list[float]] = {"keep=0": [], "seconds=10": []}
            for turn in range(args.rounds):
                for setting in sorted(seconds, reverse=bool(turn % 2)):
                    seconds[setting].append(run(*case, f"checkpoint.{setting}").timing["run_s"])
            rows.append([name, *against(seconds, "keep=0")["seconds=10"]])
    show("Time with checkpoints, against none", rows, ["model", "median", "quartiles"])


def saving(args: argparse.Namespace) -> None:
    """The memory that one save takes beyond the state, each in a new process."""
    cases = {"3 arrays": (3, 25_000_000), "1 array": (1, 250_000_000), "300 arrays": (300, 250_000)}
    rows = []
    for name, (count, length) in cases.items():
        size = 4 * count * length
        further, seconds = in_new_process(_one_save, count, length)
        rows.append([name, size / 2**20, further / 2**20, further / size, seconds])
    show("One save", rows, ["state", "MiB", "further MiB", "of the state", "s"])


def _one_save(count: int, length: int) -> tuple[int, float]:
    state = [jax.random.bits(jax.random.key(seed), [length]) for seed in range(count)]
    loop, process = Loop(lambda state, data, key: (state, {}), donate=True), psutil.Process()
    with tempfile.TemporaryDirectory() as folder:
        run = Recorder(folder, 1, logger=Logger(), save_seconds=0)
        with run, run.watching(loop):
            for chunk in loop.run(state, None, jax.random.key(0), steps=1, every=1):
                run.log(chunk)
                with ThreadPoolExecutor(1) as thread:
                    # What the run has set aside for its first save counts as further memory.
                    before = process.memory_info().rss - memory_to_save(4 * count * length)
                    peak, began = before, time.perf_counter()
                    save = thread.submit(run.save_if_due)  # which waits, as the state is donated
                    time.sleep(0.01)
                    while not wait([save], 0.001).done:
                        peak = max(peak, process.memory_info().rss)
                    seconds = time.perf_counter() - began
    return peak - before, seconds


def _agent_s(environment: dict[str, str]) -> float:
    sweep = yaml.safe_load((ROOT / "sweeps/image_classif.yaml").read_text())
    sweep |= {"method": "grid", "parameters": {"lr": {"values": RATES}, "seed": {"values": SEEDS}}}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "sweep.yaml").write_text(json.dumps(sweep))
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        env = os.environ | environment | {"PATH": path, "HOTLOOP_CACHE_DIR": folder}
        for arguments in (["sweep", "sweep.yaml"], ["agent", "tester/hotloop/sweep"]):
            began, command = time.perf_counter(), [sys.executable, "-m", "wandb", *arguments]
            subprocess.run(command, cwd=folder, env=env, check=True, capture_output=True)
        return time.perf_counter() - began


def _show_against_first(title: str, times: dict[str, float]) -> None:
    first = next(iter(times.values()))
    show(title, [[name, s, s / first] for name, s in times.items()], ["how", "wall s", "ratio"])


if __name__ == "__main__":
    run_parts(__doc__, {"sweeps": sweeps, "checkpoints": checkpoints, "saving": saving}, 5)

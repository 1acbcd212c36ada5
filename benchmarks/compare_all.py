"""The whole table for this device, offline and in ten minutes: every recipe's loops, then peers.

Made for a GPU. On a CPU the large models are shrunk.
"""

import argparse
import math
import os
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import jax

from harness import write_noise
from hotloop.files import expanded

HERE = Path(__file__).resolve().parent
# Of the time that is left, a part may take this many times its share, as most need less.
LEEWAY = 1.5
# Each part's share of the time. Those of images that begin with `torch` race Flax too.
SHARES = {"image_classif": 3, "cnn": 3, "resnet": 5, "language_model": 3, "flow": 3, "mbar": 2}
SHARES |= {"torch_small": 2, "torch_resnet": 4, "fastmbar": 1, "torch_text": 5}


def commands(out: Path, images: Path, on_cpu: bool) -> dict[str, list[str]]:
    """Compilation takes most of the time, so a large model runs in few modes."""
    compare, modes = "../scripts/compare.py --repeats 3 --seconds 0.5", "--modes jit,scan,graph"
    fashion = shlex.join(["data=idx", f"data.path={images}"])
    if on_cpu:
        cnn, resnet, depth = "every=20", "model.depth=8 batch_size=16 every=10", 8
        text = "default --against PyTorch"
    else:
        cnn, resnet, depth = "every=200", "model.precision=bfloat16 batch_size=256 every=100", 20
        text = "124M --against torch.compile"
    loops = {
        "image_classif": f"{compare} image_classif",
        "cnn": f"{compare} image_classif experiment=fashion_cnn {fashion} {cnn} {modes},jit_host",
        "resnet": f"{compare} resnet {fashion} {resnet} {modes}",
        "language_model": f"{compare} language_model every=100 {modes}",
        "flow": f"{compare} flow {modes}",
        "mbar": f"{compare} mbar {modes},whole",
    }
    rivals = "--against graph usual PyTorch" + ("" if on_cpu else " torch.compile")
    peers = {
        "torch_small": "bench_image_classif.py --only default fashion_cnn "
        f"{rivals} --fashion {shlex.quote(str(images))}",
        "torch_resnet": f"bench_resnet.py --only step --depth {depth} {rivals}",
        "fastmbar": "bench_mbar.py --only fastmbar",
        "torch_text": f"bench_language_model.py --only {text}",
    }
    return {
        **{name: [*shlex.split(line), "--out", str(out / name)] for name, line in loops.items()},
        **{name: [*shlex.split(line), "--rounds", "3"] for name, line in peers.items()},
    }


def run(command: list[str], table: Path, seconds: float) -> str | None:
    """Its tables go straight to the file, so none is lost. Returns what went wrong, if anything."""
    script, *arguments = command
    with table.open("ab") as file:
        process = subprocess.Popen(
            [sys.executable, "-u", HERE / script, *arguments], stdout=file, process_group=0
        )
    try:
        return "failed" if process.wait(seconds) else None
    except subprocess.TimeoutExpired:
        return f"was stopped after {seconds:.0f} s"
    finally:
        with suppress(ProcessLookupError, PermissionError):  # the latter on macOS, if dead
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def run_all(waiting: dict[str, list[str]], table: Path, deadline: float) -> list[str]:
    problems = []
    for name in list(waiting):
        share = SHARES[name] / sum(SHARES[each] for each in waiting)
        began, shown = time.monotonic(), table.stat().st_size
        if problem := run(waiting.pop(name), table, min(LEEWAY * share, 1) * (deadline - began)):
            problems.append(f"{name} {problem}")
            with table.open("a") as file:
                print(f"\n**{name} {problem}.**", file=file)
        sys.stdout.buffer.write(table.read_bytes()[shown:])
        print(f"\n({name} took {time.monotonic() - began:.0f} s)", flush=True)
    return problems


def options() -> argparse.Namespace:
    parser, now = argparse.ArgumentParser(description=__doc__), time.strftime("%Y-%m-%d_%H-%M-%S")
    parser.add_argument("--out", type=expanded, default=Path("outputs", "compare_all", now))
    parser.add_argument("--fashion", type=expanded, help="folder of its IDX files; default: noise")
    parser.add_argument("--only", nargs="+", choices=list(SHARES), default=list(SHARES))
    parser.add_argument("--minutes", type=float, default=10, help="for everything; default: 10")
    args = parser.parse_args()
    if not 0 < args.minutes < math.inf:
        parser.error("--minutes must be above 0")
    if (args.out / "table.md").exists():
        sys.exit(f"error: {args.out} already holds a table.md; choose another --out")
    if args.fashion and not args.fashion.is_dir():
        sys.exit(f"error: {args.fashion} is not a folder")
    return args


def main() -> None:
    began, args = time.monotonic(), options()
    deadline = began + 0.97 * 60 * args.minutes  # the rest is for starting and ending
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # JAX beside PyTorch
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # so that the running part ends too
    args.out.mkdir(parents=True, exist_ok=True)
    (table := args.out / "table.md").touch()
    with tempfile.TemporaryDirectory() as folder:
        images = args.fashion or write_noise(Path(folder))
        parts = commands(args.out, images, jax.default_backend() == "cpu")
        problems = run_all({k: v for k, v in parts.items() if k in args.only}, table, deadline)
    print(f"\nThat took {time.monotonic() - began:.0f} s. The tables are in {args.out}.")
    if problems:
        sys.exit(f"error: {'; '.join(problems)}")


if __name__ == "__main__":
    main()

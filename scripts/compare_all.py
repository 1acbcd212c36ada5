"""The whole table for this device, offline: every recipe in every loop mode, and then PyTorch.

Made for a GPU. It runs on a CPU too, but far more slowly.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import write_noise
from hotloop.files import shipped_recipes

SCRIPTS = Path(__file__).resolve().parent


def commands(out: Path, images: Path) -> list[list[str]]:
    cnn = ["image_classif", "experiment=fashion_cnn", "data=idx", f"data.path={images}"]
    cases = {name: [name] for name in shipped_recipes()} | {"cnn": cnn}
    race = ["--only", "default", "fashion_cnn", "--against", "usual", "bare", "PyTorch"]
    return [
        *(["compare.py", *case, "--out", str(out / name)] for name, case in cases.items()),
        ["bench_image_classif.py", *race, "--fashion", str(images), "--rounds", "5"],
        ["bench_resnet.py", "--only", "step", "--rounds", "3"],
    ]


def main() -> None:
    parser, now = argparse.ArgumentParser(description=__doc__), time.strftime("%Y-%m-%d_%H-%M-%S")
    parser.add_argument("--out", type=Path, default=Path("outputs", "compare_all", now))
    parser.add_argument("--fashion", type=Path, help="folder of its IDX files; default: noise")
    args = parser.parse_args()
    if (args.out / "table.md").exists():
        sys.exit(f"error: {args.out} already holds a table.md; choose another --out")
    if args.fashion and not args.fashion.is_dir():
        sys.exit(f"error: {args.fashion} is not a folder")
    args.out.mkdir(parents=True, exist_ok=True)

    began, failed = time.perf_counter(), []
    shared_gpu = os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}  # JAX beside PyTorch
    with tempfile.TemporaryDirectory() as folder:
        for script, *arguments in commands(args.out, args.fashion or write_noise(Path(folder))):
            command = [sys.executable, str(SCRIPTS / script), *arguments]
            done = subprocess.run(command, env=shared_gpu, stdout=subprocess.PIPE)
            sys.stdout.buffer.write(done.stdout)
            sys.stdout.flush()
            with (args.out / "table.md").open("ab") as table:
                table.write(done.stdout)
            if done.returncode:
                failed.append(f"{script} {arguments[0]}")
    print(f"\nThat took {time.perf_counter() - began:.0f} s. The tables are in {args.out}.")
    if failed:
        sys.exit(f"error: these failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()

"""Run benchmarks, each in a process of its own: python scripts/bench.py NAME|all [its options]"""

import argparse
import subprocess
import sys
from pathlib import Path

SCRIPTS = {
    path.stem.removeprefix("bench_"): path
    for path in sorted(Path(__file__).resolve().parents[1].glob("benchmarks/bench_*.py"))
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=[*SCRIPTS, "all"])
    parser.add_argument("options", nargs=argparse.REMAINDER, help="see NAME --help")
    args = parser.parse_args()
    names = list(SCRIPTS) if args.name == "all" else [args.name]
    failed = [n for n in names if subprocess.call([sys.executable, SCRIPTS[n], *args.options])]
    if failed:
        sys.exit(f"error: these failed: {', '.join(failed)}")

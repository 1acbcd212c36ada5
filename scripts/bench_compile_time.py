"""How long each loop takes to compile: python scripts/bench_compile_time.py --help"""

import os
import sys
from pathlib import Path

if __name__ == "__main__":
    program = Path(__file__).resolve().parents[1] / "benchmarks" / Path(__file__).name
    os.execv(sys.executable, [sys.executable, str(program), *sys.argv[1:]])

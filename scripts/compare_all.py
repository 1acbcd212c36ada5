"""Every table for this device, in ten minutes: python scripts/compare_all.py --help"""

import os
import sys
from pathlib import Path

if __name__ == "__main__":
    program = Path(__file__).resolve().parents[1] / "benchmarks" / Path(__file__).name
    os.execv(sys.executable, [sys.executable, str(program), *sys.argv[1:]])

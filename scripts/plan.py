"""python scripts/plan.py RECIPE [key=value ...] --gpu h100 --out DIR: see docs/gpu.md."""

import hotloop.startup  # noqa: F401

from hotloop.tools.plan.command import main

if __name__ == "__main__":
    main()

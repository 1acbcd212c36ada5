"""python scripts/compare.py RECIPE [key=value ...] --out DIR: see docs/measuring.md, or --help."""

import hotloop.startup  # noqa: F401

from hotloop.tools.compare.command import main

if __name__ == "__main__":
    main()

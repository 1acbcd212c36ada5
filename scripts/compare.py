"""python scripts/compare.py RECIPE [key=value ...] --out DIR: see docs/compare.md, or --help."""

from hotloop.compare.command import main

if __name__ == "__main__":
    main()

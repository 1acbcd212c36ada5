"""python scripts/compare.py RECIPE [key=value ...] --out DIR: see docs/compare.md, or --help."""

if __name__ == "__main__":  # each mode's process imports this file too, and needs none of it
    from hotloop.compare.command import main

    main()

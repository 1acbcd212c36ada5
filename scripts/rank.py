"""Rank a sweep's runs: python scripts/rank.py SWEEP_FOLDER"""

import hotloop.startup  # noqa: F401

from hotloop.tools.rank import main

if __name__ == "__main__":
    main()

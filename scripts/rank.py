"""Rank a sweep's runs: python scripts/rank.py SWEEP_FOLDER"""

from hotloop.run.ranking import main

if __name__ == "__main__":
    main()

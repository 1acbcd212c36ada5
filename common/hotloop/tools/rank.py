"""Rank the runs in a sweep's folder by their objective, as a table and a plot."""

import argparse
import sys

from hotloop.files import expanded
from hotloop.inputs import InputError
from hotloop.sweep.ranking import rank


def main(argv: list[str] | None = None, prog: str | None = None) -> None:
    parser = argparse.ArgumentParser(prog=prog, description=__doc__)
    parser.add_argument("folder", type=expanded, help="it gets ranking.csv and ranking.png")
    try:
        print(rank(parser.parse_args(argv).folder))
    except (InputError, OSError) as error:
        sys.exit(f"error: {error}")

"""Whether files belong together. Two legs or stages would be pooled into a meaningless number."""

import itertools
from collections.abc import Iterator
from pathlib import PurePosixPath

import numpy as np

from hotloop.inputs import InputError
from hotloop.mbar.frames.file_names import CHOOSE, repeat_marks, roles, words
from hotloop.mbar.frames.origins import Origins

LONGEST_GAP = 10  # frames that a restart may miss


def check(origins: Origins) -> list[str]:
    """Raises where the files' names tell that they do not, and warns where they leave doubt."""
    parallel = [pair for runs in _by_state(origins) for pair in _doubtful_repeats(runs)]
    for one, other, gap in _joins(origins):
        if gap > LONGEST_GAP and words(one) != words(other):
            raise InputError(
                f"{one} and {other} sample the same state, but time jumps between them, so they "
                f"could be different legs, stages or repeats. {CHOOSE}"
            )
    first, *others = (origins.files[i] for i in np.unique(origins.file))
    doubts = {
        "sample the same state at the same times, and were pooled as repeats": parallel,
        "were taken for windows of one path, though their names differ": [
            (first, name) for name in others if roles(name) != roles(first)
        ],
    }
    return [
        f"{' and '.join(pairs[0])} {doubt}. If they are different legs or stages, the result means "
        f"nothing. {CHOOSE}"
        for doubt, pairs in doubts.items()
        if pairs
    ]


def restarts(origins: Origins) -> list[str]:
    if not (joins := list(_joins(origins))):
        return []
    return [f"Restarts joined: {len(joins)}, such as {joins[0][1]} to {joins[0][0]}."]


def _by_state(origins: Origins) -> Iterator[list[list[str]]]:
    """The files of each run."""
    for _, group in itertools.groupby(origins.series(), key=lambda series: series[0]):
        yield [[origins.files[i] for i in np.unique(origins.file[own])] for _, own in group]


def _doubtful_repeats(runs: list[list[str]]) -> Iterator[tuple[str, str]]:
    first = runs[0][0]
    for name in itertools.chain(*runs):
        if differing := roles(name) ^ roles(first):
            raise InputError(
                f"{first} and {name} sample the same state, but by their names "
                f"({', '.join(sorted(differing))}) are different legs or stages. {CHOOSE}"
            )
    for name, *_ in runs[1:]:
        if repeat_marks(name) != repeat_marks(first):
            continue
        if PurePosixPath(name).parent != PurePosixPath(first).parent:
            raise InputError(
                f"{first} and {name} sample the same state at the same times, and could be "
                f"different legs, stages or repeats. {CHOOSE}"
            )
        if words(name) != words(first):
            yield first, name


def _joins(origins: Origins) -> Iterator[tuple[str, str, float]]:
    """Where a run goes from one file to another, and how many frames' time lies between."""
    seen = set()
    for _, own in origins.series():
        file, steps = origins.file[own], np.diff(origins.time[own])
        for i in np.flatnonzero(np.diff(file)):
            if (pair := frozenset(file[i : i + 2])) not in seen:
                seen.add(pair)
                yield (
                    origins.files[file[i]],
                    origins.files[file[i + 1]],
                    steps[i] / np.median(steps),
                )

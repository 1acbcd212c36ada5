"""Successive halving (Jamieson and Talwalkar, 2016): train all a little, and the best on."""

import math
import statistics
from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import NamedTuple

LAST_CUT = 2 / 3  # of the steps: a later one would save next to nothing
FINALISTS = 2  # a small lead in mid-run says little, so the end decides between the last two


class Cut(NamedTuple):
    step: int
    keep: int  # settings


class Standing(NamedTuple):
    """Of a member, at a cut."""

    setting: Hashable  # which its seeds share
    step: int
    score: float  # its best so far: the last would hold a high rate's noise against it


def cuts_for(settings: int, factor: int, steps: int, every: int, first: int | None) -> list[Cut]:
    """Each keeps one setting in `factor`, and comes `factor` times as late as the one before."""
    step = every * math.ceil((first or steps / 10) / every)
    cuts, fewest = [], FINALISTS if settings > FINALISTS else 1
    while settings > fewest and step <= LAST_CUT * steps:
        settings = max(math.ceil(settings / factor), fewest)
        cuts.append(Cut(step, settings))
        step *= factor
    return cuts


def survivors(standings: Iterable[Standing], cut: Cut) -> set[Hashable]:
    """The settings with the best mean score.

    One that is past the cut survived it before a resume, so a resume makes the same cuts again.
    """
    settings = defaultdict[Hashable, list[Standing]](list)
    for standing in standings:
        settings[standing.setting].append(standing)
    past = {s for s, each in settings.items() if any(member.step > cut.step for member in each)}
    means = {s: statistics.fmean(member.score for member in each) for s, each in settings.items()}
    return past | set(sorted(settings, key=lambda s: (s not in past, means[s]))[: cut.keep])

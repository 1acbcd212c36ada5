"""Samples as independent series in time, each cut into blocks."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from hotloop.mbar.energies import Floats, Integers
from hotloop.mbar.frames.origins import Mask, Origins

MOST_BLOCKS, FEWEST_BLOCKS, ALL_BLOCKS = 256, 32, 2**15  # in a series, and in all of them
EXCHANGE_FROM = 3.5  # standard errors
FEWEST_CHANGES = 24


@dataclass(frozen=True)
class Timeline:
    """A series is one run, through whichever states it visits, or all runs that exchange."""

    origins: Origins
    series: Integers  # of each sample
    step: Integers  # its place in that series
    exchanges: bool = False  # as the samples show, where no file says so

    @classmethod
    def of(cls, origins: Origins, influence: Floats) -> Self:
        apart = cls(origins, *_steps(origins.run, origins.time))
        together = cls(origins, *_steps(origins.repeat(), origins.time), exchanges=True)
        may_exchange = len(together.lengths) < len(apart.lengths)
        return together if may_exchange and _move_together(apart, together, influence) else apart

    @cached_property
    def lengths(self) -> Integers:
        """Of each series, in steps."""
        lengths = np.zeros(self.series.max() + 1, np.intp)
        np.maximum.at(lengths, self.series, self.step + 1)
        return lengths

    @cached_property
    def blocks(self) -> Integers:
        """How many each series has."""
        most = np.clip(ALL_BLOCKS // len(self.lengths), FEWEST_BLOCKS, MOST_BLOCKS)
        return np.minimum(self.lengths, most)

    @cached_property
    def shape(self) -> tuple[int, int]:
        return len(self.blocks), int(self.blocks.max())

    @cached_property
    def place(self) -> Integers:
        """Each sample's block, counting through all the series."""
        block = self.step * self.blocks[self.series] // self.lengths[self.series]
        return self.series * self.shape[1] + block

    @cached_property
    def progress(self) -> Floats:
        """The part of its series that lies before each sample."""
        return self.step / self.lengths[self.series]

    def centred(self, values: Floats, among: Mask | None = None) -> Floats:
        """Less the mean of each run in each state."""
        starts, sizes = self._stretches
        counted = sizes if among is None else np.maximum(np.add.reduceat(1 * among, starts), 1)
        totals = np.add.reduceat(values if among is None else values * among, starts)
        return values - np.repeat(totals / counted, sizes)

    def summed(self, values: Floats) -> Floats:
        """[series, block]: of the centred values. A short series ends in zeros."""
        size = self.shape[0] * self.shape[1]
        sums = np.bincount(self.place, self.centred(values), size)
        return sums.astype(float, copy=False).reshape(self.shape)

    @cached_property
    def _stretches(self) -> tuple[Integers, Integers]:
        starts = np.array([own.start for _, own in self.origins.series()])
        return starts, np.diff(starts, append=len(self.series))


def _steps(group: Integers, time: Floats) -> tuple[Integers, Integers]:
    """The groups numbered from 0, and each time's rank within its group."""
    order = np.lexsort((time, group))
    begins = np.diff(group[order], prepend=-1) != 0
    rank = np.cumsum(begins | (np.diff(time[order], prepend=np.nan) != 0))
    series, step = np.empty((2, len(order)), np.intp)
    series[order] = np.cumsum(begins) - 1
    step[order] = rank - rank[begins][series[order]]
    return series, step


def _move_together(apart: Timeline, together: Timeline, influence: Floats) -> bool:
    """A swap makes two runs jump and leaves their sum alone, and a slow motion visits them all."""
    values, scale = apart.centred(influence), 1
    runs, ladders = len(apart.lengths), len(together.lengths)
    if runs * together.lengths.max() > 8 * len(values) + 2**20:
        return False  # their times have little in common
    ladder_of = np.zeros(runs, np.intp)
    ladder_of[apart.series] = together.series
    while (blocks := together.lengths.max() // scale) * ladders > FEWEST_CHANGES and blocks > 2:
        whole = together.step < blocks * scale
        place = (apart.series * blocks + together.step // scale)[whole]
        changes = np.diff(np.bincount(place, values[whole], runs * blocks).reshape(runs, blocks))
        parts = (changes[ladder_of == ladder] for ladder in range(ladders))
        products = np.concatenate([x.sum(axis=0) ** 2 - (x**2).sum(axis=0) for x in parts])
        # Neighbouring changes share a block, which adds half to the variance.
        if products.sum() ** 2 > EXCHANGE_FROM**2 * 1.5 * (products @ products):
            return True
        scale *= 4
    return False

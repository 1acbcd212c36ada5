"""Each sample's state, time, file and run, and a count of the frames that were dropped."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from hotloop.mbar.energies import Floats, Integers

Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Origins:
    """A run is one trajectory, however often it was restarted.

    Once spliced, samples are in order of state, then run, then time.
    """

    state: Integers
    time: Floats
    file: Integers  # a place in `files`
    run: Integers
    files: Sequence[str] = ("",)
    dropped: Counter[tuple[str, str]] = field(default_factory=Counter)  # by file and reason

    @classmethod
    def in_order(cls, N_k: Integers) -> Self:
        """One run for each state, with a sample's place in it for its time."""
        state = np.repeat(np.arange(len(N_k)), N_k)
        time = np.arange(len(state), dtype=float) - np.repeat(np.cumsum(N_k) - N_k, N_k)
        return cls(state, time, np.broadcast_to(0, len(state)), state)

    def counts(self, states: int) -> Integers:
        return np.bincount(self.state, minlength=states)

    def series(self) -> Iterator[tuple[int, slice]]:
        """Each run's samples of each state."""
        starts = np.flatnonzero(np.diff(self.state, prepend=-1) | np.diff(self.run, prepend=-1))
        for start, stop in itertools.pairwise([*starts.tolist(), len(self.state)]):
            yield int(self.state[start]), slice(start, stop)

    def progress(self) -> Floats:
        """The part of its series that lies before each sample."""
        lengths = [own.stop - own.start for _, own in self.series()]
        return np.concatenate([np.arange(length) / length for length in lengths])

    def repeat(self) -> Integers:
        """Which of its state's runs each sample is from."""
        number, seen = np.zeros(len(self.state), np.intp), Counter[int]()
        for state, own in self.series():
            number[own] = seen[state]
            seen[state] += 1
        return number

    def counting(self, lost: Mask, reason: str) -> Self:
        """With these samples counted as dropped. `taking` then leaves them out."""
        counts = np.bincount(self.file[lost], minlength=len(self.files)).tolist()
        more = Counter[tuple[str, str]]()
        for name, count in zip(self.files, counts, strict=True):
            more[name, reason] += count
        return replace(self, dropped=self.dropped + more)

    def taking(self, columns: Integers) -> Self:
        return replace(
            self,
            state=self.state[columns],
            time=self.time[columns],
            file=self.file[columns],
            run=self.run[columns],
        )

    def without(self, lost: Mask, reason: str) -> Self:
        return self.counting(lost, reason).taking(np.flatnonzero(~lost))

    def dropped_by_reason(self) -> dict[str, int]:
        totals = Counter[str]()
        for (_, reason), count in self.dropped.items():
            totals[reason] += count
        return dict(totals)

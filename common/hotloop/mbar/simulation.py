"""What a reader found: the energies, and whatever else the files say of the samples."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from hotloop.mbar.energies import Energies, Floats
from hotloop.mbar.timeseries import Equilibration, equilibration, inefficiency, neighbour_difference

CORRELATED_FROM = 2.0  # statistical inefficiency; independent samples stay below it by chance
SHORTEST_JUDGED = 50


@dataclass(frozen=True)
class Simulation:
    energies: Energies
    temperature: float | None = None  # K
    observables: Floats | None = None  # a row for each
    perturbed: Floats | None = None  # a row of energies for each further state
    coordinates: Floats | None = None  # of umbrella sampling, a column for each
    periods: tuple[float, ...] = ()  # of those; 0 for none
    exact: Floats | None = None  # f_k - f_0, where it is known
    notes: list[str] = field(default_factory=list)
    series: dict[int, Equilibration] = field(default_factory=dict)  # by state, once decorrelated

    def decorrelated(self) -> Self:
        """Without each state's equilibration, and thinned to independent samples."""
        series, kept, notes = {}, [], list(self.notes)
        for state in self.energies.sampled.tolist():
            own = self.energies.columns_of(state)
            found = [equilibration(x) for x in self._watched(state)]
            start, worst = max(x.start for x in found), max(x.inefficiency for x in found)
            series[state] = Equilibration(start, worst)
            kept.append(own.start + series[state].independent(own.stop - own.start))
            if all(each.note for each in found):
                notes.append(f"In {self.energies.describe([state])}, {found[0].note}.")
        columns = np.concatenate(kept)
        notes.append(f"Decorrelation kept {len(columns):,} of {self.energies.N_k.sum():,} samples.")
        return replace(
            self,
            energies=self.energies.keeping(columns),
            observables=None if self.observables is None else self.observables[:, columns],
            perturbed=None if self.perturbed is None else self.perturbed[:, columns],
            coordinates=None if self.coordinates is None else self.coordinates[columns],
            notes=notes,
            series=series,
        )

    def correlation_warnings(self) -> list[str]:
        if self.series:
            return []
        judged = np.flatnonzero(self.energies.N_k >= SHORTEST_JUDGED)
        found = np.array([max(map(inefficiency, self._watched(k))) for k in judged.tolist()])
        # A short series' estimate is noisy, and one of many would pass the mark by chance.
        correlated = found > CORRELATED_FROM + 20 / np.sqrt(self.energies.N_k[judged])
        if not correlated.any():
            return []
        return [
            f"the samples look correlated in {self.energies.describe(judged[correlated])}, with up "
            f"to {found.max():,.1f} for each independent one. The errors may be "
            f"{np.sqrt(found.max()):.1f} times too small: use decorrelate=true."
        ]

    def coordinates_near(self, edges: list[Floats]) -> Floats:
        """With periodic ones moved by whole periods, to be as near these bins as they can."""
        assert self.coordinates is not None
        middles = np.array([(axis[0] + axis[-1]) / 2 for axis in edges])
        moved = middles + wrapped(self.coordinates - middles, self.periods)
        return np.where(self.periods, moved, self.coordinates)

    def _watched(self, state: int) -> list[Floats]:
        """An umbrella window's coordinates, or else an energy difference."""
        if self.coordinates is None:
            return [neighbour_difference(self.energies, state)]
        x = self.coordinates[self.energies.columns_of(state)]
        return list(wrapped(x - x[len(x) // 2], self.periods).T)


def wrapped(differences: Floats, periods: tuple[float, ...]) -> Floats:
    """To within half a period of 0, in the columns that have one."""
    lengths = np.array(periods)
    return differences - lengths * np.round(differences / np.where(lengths, lengths, np.inf))

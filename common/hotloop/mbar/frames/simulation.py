"""What a reader found: the energies, and whatever else the files say of the samples."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from hotloop.inputs import InputError
from hotloop.mbar.energies import Energies, Floats, Integers
from hotloop.mbar.frames.decorrelation import SHORTEST_JUDGED, decorrelate
from hotloop.mbar.frames.origins import Mask, Origins
from hotloop.mbar.frames.timeseries import Equilibration, inefficiency, neighbour_difference

CORRELATED_FROM = 2.0  # statistical inefficiency; independent samples stay below it by chance
FEW_INDEPENDENT = 20  # samples in a run
SKIPPED, LEFT_OUT = "skipped", "of a state left out"


class Gradients(NamedTuple):
    """dH/dλ. It has origins of its own, as an engine may save it at other times."""

    values: Floats  # [component, sample], in kT
    origins: Origins

    def without(self, lost: Mask, reason: str) -> "Gradients":
        return Gradients(self.values[:, ~lost], self.origins.without(lost, reason))


@dataclass(frozen=True)
class Simulation:
    energies: Energies  # unless `complete`, NaN where one was not saved
    temperature: float | None = None  # K
    observables: Floats | None = None  # a row for each
    perturbed: Floats | None = None  # a row of energies for each further state
    coordinates: Floats | None = None  # of umbrella sampling, a column for each
    periods: tuple[float, ...] = ()  # of those; 0 for none
    exact: Floats | None = None  # f_k - f_0, where it is known
    notes: list[str] = field(default_factory=list)
    series: dict[int, Equilibration] = field(default_factory=dict)  # by state, once decorrelated
    warnings: list[str] = field(default_factory=list)
    recorded: Origins | None = None  # by default, one run for each state
    labelled: bool = False  # whether the input gave each sample's state, and not only N_k
    gradients: Gradients | None = None
    positions: Floats | None = None  # [state, component]: λ, or a window's centre
    components: tuple[str, ...] = ()  # of λ
    complete: bool = True  # whether it has every sample's energy in every state, as MBAR needs

    @cached_property
    def origins(self) -> Origins:
        return self.recorded or Origins.in_order(self.energies.N_k)

    @property
    def frames(self) -> Origins:
        """Those of the energies, or of dH/dλ where there is nothing else."""
        if self.gradients and not len(self.origins.state):
            return self.gradients.origins
        return self.origins

    def keeping(self, columns: Integers, origins: Origins) -> Self:
        """Only these samples of the energies, which have these origins."""
        return replace(
            self,
            energies=self.energies.keeping(columns),
            observables=None if self.observables is None else self.observables[:, columns],
            perturbed=None if self.perturbed is None else self.perturbed[:, columns],
            coordinates=None if self.coordinates is None else self.coordinates[columns],
            recorded=origins,
        )

    def without(self, lost: Callable[[Origins], Mask], reason: str) -> Self:
        """Without the samples that `lost` picks, of the energies and of dH/dλ alike."""
        mask, gradients = lost(self.origins), self.gradients
        left = self.keeping(np.flatnonzero(~mask), self.origins.without(mask, reason))
        return replace(
            left, gradients=gradients and gradients.without(lost(gradients.origins), reason)
        )

    def skipping(self, time: float) -> Self:
        """Without this much time at the start of each run."""

        def early(origins: Origins) -> Mask:
            began = np.full(origins.run.max(initial=0) + 1, np.inf)
            np.minimum.at(began, origins.run, origins.time)
            return origins.time - began[origins.run] < time * (1 - 1e-9)

        left, states = self.without(early, SKIPPED), len(self.energies.N_k)
        emptied = (self.frames.counts(states) > 0) & (left.frames.counts(states) == 0)
        if emptied.any():
            span = np.ptp(self.frames.time[self.frames.state == emptied.argmax()])
            raise InputError(
                f"skip={time:g} leaves nothing of {self.energies.describe(np.flatnonzero(emptied))}"
                f": it counts from a run's first frame, and the last is {span:g} later"
            )
        return left

    def leaving_out(self, states: Sequence[int]) -> Self:
        """As if these states had never been simulated, nor their energies saved."""
        kept = np.setdiff1d(np.arange(total := len(self.energies.N_k)), states)
        if max(states) >= total:
            raise InputError(f"leave_out has {max(states)}, but the states are 0 to {total - 1}")
        left = self.without(lambda origins: np.isin(origins.state, states), LEFT_OUT)
        if len(kept) < 2 or not len(left.frames.state):
            raise InputError("leave_out must leave two states, and some samples")

        def renumbered(origins: Origins) -> Origins:
            return replace(origins, state=np.searchsorted(kept, origins.state))

        energies, gradients = left.energies, left.gradients
        names = [energies.names[k] for k in kept]
        for new, old in enumerate(kept):
            if new != old:
                names[new] = f"was {old}" if names[new] == str(old) else f"{names[new]}, was {old}"
        return replace(
            left,
            energies=Energies(energies.u_kn[kept], energies.N_k[kept], names),
            recorded=renumbered(left.origins),
            gradients=gradients and Gradients(gradients.values, renumbered(gradients.origins)),
            positions=None if self.positions is None else self.positions[kept],
            exact=None if self.exact is None else self.exact[kept] - self.exact[kept[0]],
            notes=[*self.notes, f"Left out {self.energies.describe(sorted(set(states)))}."],
        )

    def decorrelated(self) -> Self:
        """Without each run's equilibration, and thinned to independent samples."""
        found = decorrelate(self.origins, self._watched)
        left = self.keeping(np.flatnonzero(found.kept), found.origins)
        if self.gradients:
            values = self.gradients.values
            slopes = decorrelate(self.gradients.origins, self._watched_gradient)
            left = replace(left, gradients=Gradients(values[:, slopes.kept], slopes.origins))
            found = found if found.series else slopes

        describe, warnings = self.energies.describe, list(self.warnings)
        notes = [f"In {describe([k])}, {x.note}." for k, x in found.series.items() if x.note]
        longest = dict(sorted((k, own.stop - own.start) for k, own in found.origins.series()))
        if few := [k for k, count in longest.items() if count < FEW_INDEPENDENT]:
            warnings.append(
                f"fewer than {FEW_INDEPENDENT} independent samples are left of a run in "
                f"{describe(few)}. "
                "So short a run can hide its own correlation, and the errors may be too small."
            )
        if found.unsettled:
            warnings.append(
                "the runs relax for more than half their length, so what is kept of them may not "
                "be from equilibrium. Run longer."
            )
        return replace(left, notes=self.notes + notes, series=found.series, warnings=warnings)

    def correlation_warnings(self) -> list[str]:
        if self.series:
            return []
        watched = self._watched if self.frames is self.origins else self._watched_gradient
        correlated: dict[int, float] = {}
        for state, own in self.frames.series():
            if (length := own.stop - own.start) >= SHORTEST_JUDGED:
                found = max(map(inefficiency, watched(state, own)))
                # A short series' estimate is noisy, and one of many would pass the mark by chance.
                if found > CORRELATED_FROM + 20 / np.sqrt(length):
                    correlated[state] = max(found, correlated.get(state, 0))
        if not correlated:
            return []
        worst = max(correlated.values())
        return [
            f"the samples look correlated in {self.energies.describe(correlated)}, with up "
            f"to {worst:,.1f} for each independent one. The errors may be "
            f"{np.sqrt(worst):.1f} times too small: use decorrelate=true."
        ]

    def coordinates_near(self, edges: list[Floats]) -> Floats:
        """With periodic ones moved by whole periods, to be as near these bins as they can."""
        assert self.coordinates is not None
        middles = np.array([(axis[0] + axis[-1]) / 2 for axis in edges])
        moved = middles + wrapped(self.coordinates - middles, self.periods)
        return np.where(self.periods, moved, self.coordinates)

    def _watched(self, state: int, own: slice) -> list[Floats]:
        """An umbrella window's coordinates, or else an energy difference."""
        if self.coordinates is None:
            return [neighbour_difference(self.energies.u_kn[:, own], state)]
        x = self.coordinates[own]
        return list(wrapped(x - x[len(x) // 2], self.periods).T)

    def _watched_gradient(self, state: int, own: slice) -> list[Floats]:
        """The slope along the path."""
        assert self.gradients and self.positions is not None
        around = self.positions[max(state - 1, 0) : state + 2]
        return [(around[-1] - around[0]) @ self.gradients.values[:, own]]


def wrapped(differences: Floats, periods: tuple[float, ...]) -> Floats:
    """To within half a period of 0, in the columns that have one."""
    lengths = np.array(periods)
    return differences - lengths * np.round(differences / np.where(lengths, lengths, np.inf))

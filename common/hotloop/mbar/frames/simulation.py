"""What a reader found: the energies, and whatever else the files say of the samples."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from hotloop.inputs import InputError
from hotloop.mbar.energies import Energies, Floats, Integers
from hotloop.mbar.frames import path
from hotloop.mbar.frames.origins import Mask, Origins

SKIPPED, LEFT_OUT, EQUILIBRATION = "skipped", "of a state left out", "equilibration"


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
    warnings: list[str] = field(default_factory=list)
    recorded: Origins | None = None  # by default, one run for each state
    labelled: bool = False  # whether the input gave each sample's state, and not only N_k
    gradients: Gradients | None = None
    positions: Floats | None = None  # [state, component]: λ, or a window's centre
    components: tuple[str, ...] = ()  # of λ
    complete: bool = True  # whether it has every sample's energy in every state, as MBAR needs
    chosen_ends: tuple[int, int] | None = None  # by the user, or by a program's own convention
    has_unsampled_start: bool = False  # whether time 0 holds only what the run was given
    equilibration: Integers | int = 0  # frames that were cut, by state
    temperatures: Floats | None = None  # by state, if they differ

    @property
    def ends(self) -> tuple[int, int]:
        """The states that the answer runs between."""
        return self.chosen_ends or (0, len(self.energies.N_k) - 1)

    @property
    def is_open(self) -> bool:
        """Whether the answer goes on beyond those, to λ = 0 and 1."""
        if self.chosen_ends or not self.components or self.positions is None:
            return False
        return path.is_open(self.positions)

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

        is_shortened = not np.isin(self.ends, kept).all()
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
            temperatures=None if self.temperatures is None else self.temperatures[kept],
            chosen_ends=(0, len(kept) - 1) if self.chosen_ends or is_shortened else None,
            notes=[*self.notes, f"Left out {self.energies.describe(sorted(set(states)))}."],
        )

    def ending_at(self, ends: Sequence[path.End]) -> Self:
        lambdas = self.positions if self.components else None
        if self.is_open and list(ends) == [0, 1]:
            return self
        first, last = (path.state_at(end, lambdas, len(self.energies.N_k)) for end in ends)
        if first == last:
            raise InputError("ends must be two different states")
        return replace(self, chosen_ends=(first, last))

    def beginning_after(self, judged: Origins, early: Mask) -> Self:
        """Without these frames, nor the others that each of their runs saved by then."""
        if not early.any():
            return self
        until = np.full((len(self.energies.N_k), judged.repeat().max() + 2), -np.inf)
        np.maximum.at(until, (judged.state[early], judged.repeat()[early]), judged.time[early])

        def lost(origins: Origins) -> Mask:
            repeat = origins.repeat().clip(max=until.shape[1] - 1)
            return origins.time <= until[origins.state, repeat]

        cut = np.bincount(judged.state[early], minlength=len(until))
        return replace(self.without(lost, EQUILIBRATION), equilibration=self.equilibration + cut)

    def coordinates_near(self, edges: list[Floats]) -> Floats:
        """With periodic ones moved by whole periods, to be as near these bins as they can."""
        assert self.coordinates is not None
        middles = np.array([(axis[0] + axis[-1]) / 2 for axis in edges])
        moved = middles + wrapped(self.coordinates - middles, self.periods)
        return np.where(self.periods, moved, self.coordinates)


def wrapped(differences: Floats, periods: tuple[float, ...]) -> Floats:
    """To within half a period of 0, in the columns that have one."""
    lengths = np.array(periods)
    return differences - lengths * np.round(differences / np.where(lengths, lengths, np.inf))

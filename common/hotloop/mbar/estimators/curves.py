"""Free energies along the states by each estimator: MBAR, BAR, and thermodynamic integration."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from hotloop.mbar.correlation.timeline import Timeline
from hotloop.mbar.energies import Floats, Integers
from hotloop.mbar.estimate import Estimate, Measured
from hotloop.mbar.estimators.bennett import bar, goes_both_ways, one_way
from hotloop.mbar.frames.origins import Origins
from hotloop.mbar.frames.simulation import Gradients, Simulation
from hotloop.mbar.mixture import Mixture, errors_of_differences


class Total(NamedTuple):
    value: float
    error: float


class Step(NamedTuple):
    """From one sampled state to the next, with the influence of each one's samples."""

    value: float
    error: float
    before: Floats
    after: Floats


@dataclass(frozen=True)
class Curve:
    """A sample's influence is what it adds to the estimate from end to end, to first order.

    So a part of the samples would give the total plus, for each state, its count times the
    change in its mean influence.
    """

    states: Integers  # those that it covers
    f: Floats  # from the first of them; NaN beyond a step that the samples cannot make
    errors: Floats  # [i, j]: of f[j] - f[i]
    influence: Floats
    origins: Origins
    ends: tuple[int, int]
    in_blocks: Callable[[Timeline], Floats]  # [state, series, block]: the influence on each f

    @property
    def total(self) -> Total:
        return self.between(*self.ends)

    def wider_than(self, other: Self) -> float:
        """By what factor the total's error is, or else that over all its states."""
        ends = self.ends if np.isfinite(self.total.error) else self.states[[0, -1]]
        wide, narrow = (each.between(*ends).error for each in (self, other))
        return wide / narrow if narrow > 0 else 1.0

    def steps_between(self, states: Integers) -> Floats:
        """The errors from each of these to the next."""
        return np.array([self.between(*pair).error for pair in itertools.pairwise(states)])

    def between(self, first: int, last: int) -> Total:
        if first not in self.states or last not in self.states:
            return Total(np.nan, np.nan)
        i, j = np.searchsorted(self.states, [first, last])
        return Total(float(self.f[j] - self.f[i]), float(self.errors[i, j]))

    def on(self, states: int, values: Floats) -> Floats:
        """With a place for every state."""
        column = np.full(states, np.nan)
        column[self.states] = values
        return column

    @classmethod
    def of_steps(
        cls, states: Integers, steps: Sequence[Step], origins: Origins, ends: tuple[int, int]
    ) -> Self:
        """Two steps in a row share a state's samples, so their errors are correlated."""
        # A gap leaves the steps on either side of it as they are.
        sizes = np.nan_to_num([step.error for step in steps])
        covariance = np.diag([0, *sizes**2])
        for k, (one, next_one) in enumerate(itertools.pairwise(steps), start=1):
            scale = np.sqrt(_variance(one.before, one.after) * _variance(*next_one[2:]))
            shared = _centred(one.after) @ _centred(next_one.before)
            both = shared / scale * sizes[k - 1] * sizes[k] if scale > 0 else 0
            covariance[k, k + 1] = covariance[k + 1, k] = both
        errors = errors_of_differences(covariance.cumsum(axis=0).cumsum(axis=1))
        gaps = np.cumsum([0, *(np.isnan(step.error) for step in steps)])
        errors[gaps != gaps[:, None]] = np.nan
        starts = np.searchsorted(origins.state, states)

        def influence(first: int, last: int) -> Floats:
            values = np.zeros(len(origins.state))
            for start, step in zip(starts[first:last], steps[first:last], strict=True):
                values[start : start + len(step.before) + len(step.after)] += np.r_[step[2:]]
            return values

        def in_blocks(timeline: Timeline) -> Floats:
            each = [timeline.summed(influence(k, k + 1)) for k in range(len(steps))]
            return np.cumsum([np.zeros(timeline.shape), *each], axis=0)

        f = np.cumsum([0, *(step.value for step in steps)])
        first, last = np.searchsorted(states, sorted(ends)).clip(max=len(steps))
        return cls(states, f, errors, influence(first, last), origins, ends, in_blocks)


def by_mbar(
    estimate: Estimate,
    mixture: Mixture,
    simulation: Simulation,
    in_blocks: Callable[[Timeline], Floats],
) -> Curve:
    (first, last), u_kn = simulation.ends, mixture.energies.u_kn
    if simulation.coordinates is not None and not simulation.chosen_ends:
        # A profile rests on all its windows, as the two do that lie farthest apart.
        first, last = divmod(int(estimate.d_delta_f.argmax()), len(u_kn))
    overlaps = (estimate.overlap[first] - estimate.overlap[last])[mixture.energies.sampled]
    response = overlaps @ mixture.inverse_hessian * mixture.counts
    ends = u_kn[[first, last]]
    influence = np.subtract(*mixture.weights(ends, mixture.free_energies(ends), slice(None)))
    for part, weights, _ in mixture.blocks():
        influence[part] += response @ weights
    f, errors = estimate.f, estimate.d_delta_f
    return Curve(
        np.arange(len(f)), f, errors, influence, simulation.origins, simulation.ends, in_blocks
    )


def by_neighbours(simulation: Simulation) -> tuple[str, Curve, Measured] | None:
    """Its name, the curve, and BAR's steps between the sampled states."""
    energies, sampled = simulation.energies, simulation.energies.sampled
    states = sampled if simulation.complete else np.union1d(sampled, simulation.ends)
    if len(states) < 2 or not len(sampled):
        return None
    pairs = list(itertools.pairwise(states))
    both_ways = [goes_both_ways(energies, *pair) for pair in pairs]
    steps = [
        Step(*(bar if both else one_way)(energies, *pair))
        for pair, both in zip(pairs, both_ways, strict=True)
    ]
    one_ways = [not both and np.isfinite(x.value) for both, x in zip(both_ways, steps, strict=True)]
    name = "EXP" if all(one_ways) else "BAR and EXP" if any(one_ways) else "BAR"
    curve = Curve.of_steps(states, steps, simulation.origins, simulation.ends)
    f = {pair: step[:2] for pair, step in zip(pairs, steps, strict=True)}
    found = [f.get(pair, (np.nan, np.nan)) for pair in itertools.pairwise(sampled)]
    return name, curve, Measured(*np.reshape(found, (-1, 2)).T)


def by_ti(gradients: Gradients, lambdas: Floats, ends: tuple[int, int]) -> Curve:
    """By the trapezoid rule."""
    steps = []
    for (i, before), (j, after) in itertools.pairwise(by_state(gradients).items()):
        half = (lambdas[j] - lambdas[i]) / 2
        sides = half @ before / before.shape[1], half @ after / after.shape[1]
        steps.append(Step(sum(map(np.sum, sides)), np.sqrt(_variance(*sides)), *sides))
    return Curve.of_steps(np.unique(gradients.origins.state), steps, gradients.origins, ends)


def by_state(gradients: Gradients) -> dict[int, Floats]:
    states, starts = np.unique(gradients.origins.state, return_index=True)
    return dict(zip(states.tolist(), np.split(gradients.values, starts[1:], axis=1), strict=True))


def stretches(simulation: Simulation, states: Integers) -> Iterator[tuple[str, int, int]]:
    """Along these states, where the same components of λ change: their names, and both ends."""
    if len(simulation.components) < 2:
        return
    assert simulation.positions is not None
    names, lambdas = np.array(simulation.components), simulation.positions
    steps = [(i, j) for i, j in itertools.pairwise(states) if (lambdas[i] != lambdas[j]).any()]

    def changing(step: tuple[int, int]) -> str:
        return " + ".join(names[lambdas[step[0]] != lambdas[step[1]]])

    for name, group in itertools.groupby(steps, changing):
        ends = np.ravel(list(group))
        yield name, int(ends[0]), int(ends[-1])


def _centred(influence: Floats) -> Floats:
    """Scaled so that its square is an unbiased variance of the sum."""
    if not (count := len(influence)):
        return influence
    return (influence - influence.mean()) * (np.sqrt(count / (count - 1)) if count > 1 else np.nan)


def _variance(*influences: Floats) -> float:
    return float(sum(np.square(_centred(each)).sum() for each in influences))

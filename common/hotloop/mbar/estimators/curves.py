"""Free energies along the states by each estimator: MBAR, BAR, and thermodynamic integration."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from hotloop.mbar.energies import Floats, Integers
from hotloop.mbar.estimate import Estimate
from hotloop.mbar.estimators.bennett import bar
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

    @property
    def total(self) -> Total:
        return self.between(self.states[0], self.states[-1])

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
    def of_steps(cls, states: Integers, steps: Sequence[Step], origins: Origins) -> Self:
        """Two steps in a row share a state's samples, so their errors are correlated."""
        covariance = np.diag([0, *(step.error**2 for step in steps)])
        for k, (one, next_one) in enumerate(itertools.pairwise(steps), start=1):
            scale = np.sqrt(_variance(one.before, one.after) * _variance(*next_one[2:]))
            shared = _centred(one.after) @ _centred(next_one.before)
            both = shared / scale * one.error * next_one.error if scale else 0
            covariance[k, k + 1] = covariance[k + 1, k] = both
        errors = errors_of_differences(covariance.cumsum(axis=0).cumsum(axis=1))
        inner = [one.after + next_one.before for one, next_one in itertools.pairwise(steps)]
        influence = np.concatenate([steps[0].before, *inner, steps[-1].after])
        return cls(states, np.cumsum([0, *(s.value for s in steps)]), errors, influence, origins)


def by_mbar(estimate: Estimate, mixture: Mixture, origins: Origins) -> Curve:
    """Its influence is on the difference between the first and last states that were sampled."""
    response = mixture.counts * (mixture.inverse_hessian[0] - mixture.inverse_hessian[-1])
    influence = np.concatenate([response @ weights for _, weights, _ in mixture.blocks()])
    return Curve(np.arange(len(estimate.f)), estimate.f, estimate.d_delta_f, influence, origins)


def bar_steps(simulation: Simulation) -> list[Step]:
    energies = simulation.energies
    return [Step(*bar(energies, *pair)) for pair in itertools.pairwise(energies.sampled)]


def by_bar(simulation: Simulation, steps: Sequence[Step]) -> Curve:
    return Curve.of_steps(simulation.energies.sampled, steps, simulation.origins)


def by_ti(gradients: Gradients, lambdas: Floats) -> Curve:
    """By the trapezoid rule."""
    steps = []
    for (i, before), (j, after) in itertools.pairwise(by_state(gradients).items()):
        half = (lambdas[j] - lambdas[i]) / 2
        ends = half @ before / before.shape[1], half @ after / after.shape[1]
        steps.append(Step(sum(map(np.sum, ends)), np.sqrt(_variance(*ends)), *ends))
    return Curve.of_steps(np.unique(gradients.origins.state), steps, gradients.origins)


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
    count = len(influence)
    return (influence - influence.mean()) * (np.sqrt(count / (count - 1)) if count > 1 else np.nan)


def _variance(*influences: Floats) -> float:
    return float(sum(np.square(_centred(each)).sum() for each in influences))

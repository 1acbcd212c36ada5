"""Importance sampling, with a flow as the proposal."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from hotloop.flows.api import warn
from hotloop.flows.backend import Floats
from hotloop.flows.chain import kish_size
from hotloop.flows.flow import Flow
from hotloop.flows.results.estimates import Estimate
from hotloop.inputs import InputError

HEAVY = 0.7  # the weights' tail index, past which their mean is unreliable (Vehtari and others)


@dataclass(frozen=True, eq=False)
class Weighted:
    """Samples of a density, and the logarithm of its integral."""

    samples: Floats
    weights: Floats  # with a sum of 1
    log_evidence: Estimate

    @classmethod
    def of(cls, samples: Floats, log_weights: Floats) -> Self:
        weights = np.exp(log_weights - log_weights.max())
        error = weights.std() / weights.mean() / len(weights) ** 0.5
        log_mean = Estimate(float(np.log(weights.mean()) + log_weights.max()), float(error))
        return cls(samples, weights / weights.sum(), log_mean)

    @property
    def effective_size(self) -> float:
        return kish_size(self.weights)

    def doubts(self) -> list[str]:
        """By Hill's estimate of the tail index, from the largest weights."""
        count = int(min(len(self.weights) / 5, 3 * len(self.weights) ** 0.5)) + 1
        largest = np.sort(self.weights)[-count:]
        index = np.log(largest / largest[0]).mean() if largest[0] else np.inf
        if index < HEAVY and self.effective_size >= 100:
            return []
        return [
            f"a few samples have most of the weight: {len(self.weights):,} are worth "
            f"{self.effective_size:,.0f}, so the evidence may be too low, and its error too small"
        ]


def importance_sample(
    flow: Flow, log_posterior: Callable[[Floats], Any], count: int = 20_000, seed: int = 0
) -> Weighted:
    """`log_posterior` takes rows of points, and gives log(likelihood * prior) for each."""
    samples = flow.sample(count, seed)
    values = np.asarray(log_posterior(samples.copy()), float)
    if values.shape != (count,):
        raise InputError(
            f"log_posterior should give a value for each of {count} rows, not the shape "
            f"{values.shape}. For a function of one point, use lambda x: [f(row) for row in x]"
        )
    if not (values < np.inf).all():
        raise InputError(f"log_posterior is NaN or infinite at {samples[~(values < np.inf)][0]}")
    if not np.isfinite(values).any():
        raise InputError("log_posterior is -inf at all of the flow's samples")
    weighted = Weighted.of(samples, values - flow.log_prob(samples))
    warn(weighted.doubts())
    return weighted

"""Weighted samples that have passed their checks, and the noise in their averages."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import fft

from hotloop.flows.backend import Floats, Integers
from hotloop.flows.priors import Prior, bounds_of
from hotloop.flows.results.estimates import Estimate

BLOCKS = 20  # stretches of a Markov chain that are taken as independent of each other


class NestedRun(NamedTuple):
    """What one knows that goes all the way back to its prior."""

    kl: Estimate  # of all that it sampled
    prior: Callable[[], "Chain"]  # its rows, weighted by their prior volumes
    is_trusted: bool = False  # over the declared priors, or a flow of its prior


@dataclass(frozen=True, eq=False)
class Chain:
    names: tuple[str, ...]
    x: Floats  # (rows, parameters), in the order of sampling, one chain after another
    weights: Floats  # positive, with a sum of 1
    priors: tuple[Prior, ...]
    correlated: bool = False  # as in MCMC
    live: Floats | None = None  # of a nested run: its number of live points, at each row
    labels: np.ndarray[Any, Any] | None = None  # the user's clusters
    log_evidence: float | None = None
    entropy: float | None = None  # exact, where it is known
    test: "Chain | None" = None
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    latex: dict[str, str] = field(default_factory=dict)  # labels, by name
    log_likelihood: Floats | None = None  # of each row, if all that was sampled is here
    log_evidence_error: float | None = None
    run: NestedRun | None = None
    assumed: str | None = None  # a note on ranges that were taken as uniform priors
    cuts: list[str] = field(default_factory=list)  # signs that the prior is not `priors`
    prior_offset: Estimate | None = None  # by which the cuts raise the log-prior, if that is known
    unconverged: str | None = None  # the sign of it

    @property
    def bounds(self) -> Floats:
        return bounds_of(self.priors)

    def mean(self, values: Floats) -> float:
        return float(self.weights @ values)

    def error(self, values: Floats) -> float:
        """The standard error of `mean(values)`: what resampling would give, to first order."""
        pulls = self.weights * (values - self.mean(values))
        if self.live is not None:
            # Each death also shrinks the prior volume of all later rows by a random factor.
            pulls -= np.cumsum(pulls[::-1])[::-1] / self.live
        elif self.correlated:
            pulls = np.bincount(blocks(self.weights), pulls) * (BLOCKS / (BLOCKS - 1)) ** 0.5
        return float(np.linalg.norm(pulls))

    @cached_property
    def effective_size(self) -> float:
        """How many independent, unweighted rows would give a typical parameter's mean as well."""
        size = kish_size(self.weights)
        if not self.correlated:
            return size
        variances = [(self.mean((x - self.mean(x)) ** 2), self.error(x) ** 2) for x in self.x.T]
        return size / max(1, float(np.median([size * error / whole for whole, error in variances])))


def quantiles(x: Floats, weights: Floats, shares: Any) -> Any:
    return np.quantile(x, shares, weights=weights, method="inverted_cdf")


def kish_size(weights: Floats) -> float:
    return float(weights.sum() ** 2 / (weights @ weights))


def blocks(weights: Floats) -> Integers:
    """Each row's stretch, of `BLOCKS` that have equal weight."""
    middles = (np.cumsum(weights) - weights / 2) / weights.sum()
    return np.minimum(middles * BLOCKS, BLOCKS - 1).astype(np.intp)


def resampled(weights: Floats, count: int, generator: np.random.Generator) -> Integers:
    """Rows in order, each as often as its weight says, give or take one."""
    total = np.cumsum(weights)
    return np.searchsorted(total, (np.arange(count) + generator.uniform()) / count * total[-1])


def neighbour_lag(x: Floats) -> int:
    """0 for independent rows, 1 for a Markov chain, and W for W walkers written in turn.

    For independent rows the signs of the steps have a correlation of -1/3 at lag 1, and none
    beyond. That still holds for rows sorted by likelihood or by mode, where `x` itself has trends.
    """
    signs = np.sign(np.diff(x[len(x) // 4 :][:50_000], axis=0))
    signs = signs[:, abs(signs.mean(0)) < 0.5]  # not a column that the rows were sorted by
    count = len(signs)
    products = fft.irfft(abs(fft.rfft(signs, 2 * count, axis=0)) ** 2, axis=0)
    correlation = products[1 : max(min(count // 4, 1025), 2)] / np.maximum(products[0], 1)
    correlation[0] += 1 / 3
    if not (abs(correlation) > 6 / count**0.5).any():
        return 0
    return int(correlation.mean(1).argmax()) + 1 if correlation.max() > 6 / count**0.5 else 1

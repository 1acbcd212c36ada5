"""Samples of the product of two posteriors, over their one prior."""

from collections.abc import Callable
from typing import Any

import numpy as np

from hotloop.flows.backend import Floats, log_sum_exp
from hotloop.flows.chain import kish_size
from hotloop.flows.flow import Flow
from hotloop.inputs import InputError

ROUNDS = 6
DRAWN = 8000  # from each proposal
LEAST = 200  # effective samples, from which the next proposal is shaped
FREEDOM = 6  # degrees of it, in the proposals' tails


def log_product(a: Flow, b: Flow, log_prior: Callable[[Floats], Floats], x: Floats) -> Floats:
    prior = log_prior(x)
    return a.log_prob(x) + b.log_prob(x) - np.where(prior == -np.inf, np.inf, prior)


def draw(
    a: Flow, b: Flow, log_prior: Callable[[Floats], Floats], generator: np.random.Generator
) -> tuple[Floats, Floats]:
    """Points, and the log-density of the mixture that they came from.

    Experiments in tension meet in their tails, where neither has samples. So each round adds a
    Student's t around the weight found so far (Cornuet, Marin, Mira and Robert, 2012).
    """
    from scipy import stats

    x = np.vstack([a.layout.unwrapped(f.sample(DRAWN, generator), a.bounds) for f in (a, b)])
    centre, unit = x.mean(0), x.std(0)
    log_target = log_product(a, b, log_prior, x)
    if not np.isfinite(log_target).any():
        raise InputError("the two posteriors have no point in common")
    proposals: list[Callable[[Floats], Any]] = [a.log_prob, b.log_prob]
    log_sum = log_sum_exp(np.array([proposal(x) for proposal in proposals]))

    for _ in range(ROUNDS):
        weights, white = _flattened(log_target - log_sum), (x - centre) / unit
        shape = np.atleast_2d(np.cov(white.T, aweights=weights)) + 1e-12 * np.eye(len(unit))
        t = stats.multivariate_t(weights @ white, shape, FREEDOM, allow_singular=True)
        proposals.append(lambda x, t=t: t.logpdf((x - centre) / unit) - np.log(unit).sum())  # type: ignore[misc]
        new = centre + unit * t.rvs(DRAWN, generator).reshape(DRAWN, -1)
        once = (abs(a.layout.unwrapped(new, a.bounds) - new) < 1e-6 * unit).all(1)  # round a period
        of_new = log_sum_exp(np.array([proposal(new) for proposal in proposals]))
        log_sum = np.append(np.logaddexp(log_sum, proposals[-1](x)), of_new)
        log_target = np.append(
            log_target, np.where(once, log_product(a, b, log_prior, new), -np.inf)
        )
        x = np.vstack([x, new])
    return x, np.where(log_target == -np.inf, np.inf, log_sum - np.log(len(proposals)))


def _flattened(log_weights: Floats) -> Floats:
    """Raised to a power below 1, if that is needed to leave enough of them."""
    for power in 0.7 ** np.arange(40):
        if kish_size(weights := np.exp(power * (log_weights - log_weights.max()))) >= LEAST:
            break
    return weights / weights.sum()

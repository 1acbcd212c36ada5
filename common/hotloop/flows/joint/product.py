"""The product of two posteriors over their one prior, by importance sampling."""

from typing import Any, NamedTuple, Self

import numpy as np

from hotloop.flows.backend import Floats, log_sum_exp
from hotloop.flows.chain import kish_size
from hotloop.flows.flow import Flow
from hotloop.inputs import InputError

ROUNDS = 6
DRAWN = 5000  # from each proposal
LEAST = 200  # effective samples, from which the next proposal is shaped
FREEDOM = 6  # degrees of it, in the proposals' tails


class Points(NamedTuple):
    """With their log-densities."""

    x: Floats
    a: Floats
    b: Floats
    prior: Floats

    @classmethod
    def scored(cls, x: Floats, a: Flow, b: Flow) -> Self:
        """A period counts once, so a point outside the first flow's window has no density."""
        low, high = a.layout.window(a.bounds).T
        inside = ((x >= low) & (x <= high)).all(1)
        return cls(
            x, *(np.where(inside, f(x), -np.inf) for f in (a.log_prob, b.log_prob, a.log_prior))
        )

    @property
    def log_product(self) -> Floats:
        return self.a + self.b - np.where(self.prior == -np.inf, np.inf, self.prior)


def draw(a: Flow, b: Flow, generator: np.random.Generator) -> tuple[Points, Floats]:
    """Points, and the log-density of the mixture that they came from. The prior is the first's.

    Experiments in tension meet in their tails, where neither has samples. So each round adds a
    Student's t around the weight found so far (Cornuet, Marin, Mira and Robert, 2012).
    """
    from scipy import stats

    x = np.vstack([a.layout.unwrapped(f.sample(DRAWN, generator), a.bounds) for f in (a, b)])
    points, centre, unit = Points.scored(x, a, b), x.mean(0), x.std(0)
    if not np.isfinite(points.log_product).any():
        raise InputError("the two posteriors have no point in common")
    log_sum = np.logaddexp(points.a, points.b)
    students: list[Any] = []

    def log_densities(x: Floats) -> Floats:
        return np.array([t.logpdf((x - centre) / unit) for t in students]) - np.log(unit).sum()

    for _ in range(ROUNDS):
        weights = _flattened(points.log_product - np.maximum(log_sum, -1e300))
        white = (points.x - centre) / unit
        shape = np.atleast_2d(np.cov(white.T, aweights=weights)) + 1e-9 * np.eye(len(unit))
        students.append(stats.multivariate_t(weights @ white, shape, FREEDOM))
        drawn = students[-1].rvs(DRAWN, generator).reshape(DRAWN, -1)
        new = Points.scored(centre + unit * drawn, a, b)
        log_sum = np.append(
            np.logaddexp(log_sum, log_densities(points.x)[-1]),
            log_sum_exp(np.vstack([new.a, new.b, log_densities(new.x)])),
        )
        points = Points(*map(np.concatenate, zip(points, new, strict=True)))
    return points, log_sum - np.log(2 + ROUNDS)


def _flattened(log_weights: Floats) -> Floats:
    """Raised to a power below 1, if that is needed to leave enough of them."""
    for power in 0.7 ** np.arange(40):
        if kish_size(weights := np.exp(power * (log_weights - log_weights.max()))) >= LEAST:
            break
    return weights / weights.sum()

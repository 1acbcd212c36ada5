"""The evidence ratio and the suspiciousness of two experiments (Handley and Lemos, 2019)."""

import math
from typing import NamedTuple

import numpy as np

from hotloop.flows.backend import Floats
from hotloop.flows.flow import Flow
from hotloop.flows.joint.product import Points
from hotloop.flows.joint.shift import sigmas
from hotloop.flows.results.estimates import Estimate, jackknife_error, mean_and_std

DRAWN = 16_000


class Own(NamedTuple):
    """One experiment's samples, and their log-densities."""

    x: Floats
    proposal: Floats
    posterior: Floats
    prior: Floats


class Averages(NamedTuple):
    """Samples of the joint posterior and of each part, which can be weighted for any member."""

    joint: Points
    log_proposal: Floats
    a: Own
    b: Own

    def values(self) -> Floats:
        """log R, log S, the dimensionality in common, and then the joint's mean."""
        log_weights = self.joint.log_product - self.log_proposal
        log_r = np.logaddexp.reduce(log_weights)
        # Each is a log-likelihood less its log-evidence, averaged over its own posterior.
        joint = _moments(self.joint.log_product - self.joint.prior, log_weights)
        a, b = (_moments(x.posterior - x.prior, x.posterior - x.proposal) for x in (self.a, self.b))
        log_s, variance = joint - a - b
        return np.r_[log_r, log_s, -2 * variance, np.exp(log_weights - log_r) @ self.joint.x]

    def with_a(self, flow: Flow) -> "Averages":
        joint = self.joint._replace(a=flow.log_prob(self.joint.x))
        return self._replace(joint=joint, a=self.a._replace(posterior=flow.log_prob(self.a.x)))

    def with_b(self, flow: Flow) -> "Averages":
        joint = self.joint._replace(b=flow.log_prob(self.joint.x))
        return self._replace(joint=joint, b=self.b._replace(posterior=flow.log_prob(self.b.x)))

    def with_prior(self, flow: Flow) -> "Averages":
        joint = self.joint._replace(prior=flow.log_prob(self.joint.x))
        a, b = (own._replace(prior=flow.log_prob(own.x)) for own in (self.a, self.b))
        return self._replace(joint=joint, a=a, b=b)


def estimates(a: Flow, b: Flow, joint: Points, log_proposal: Floats, seed: int) -> list[Estimate]:
    """In the order of `values`. The errors are from each flow's members, one at a time."""

    def own(flow: Flow, stream: int) -> Own:
        log_prob = flow.log_prob(x := flow.sample(DRAWN, [seed, stream]))
        return Own(x, log_prob, log_prob, a.log_prior(x))

    averages = Averages(joint, log_proposal, own(a, 0), own(b, 1))
    swaps = (a, averages.with_a), (b, averages.with_b), (a.prior, averages.with_prior)
    errors = [
        jackknife_error(np.array([swap(member).values() for member in flow.each_member()]))
        for flow, swap in swaps
        if flow
    ]
    return list(map(Estimate, averages.values().tolist(), np.linalg.norm(errors, axis=0).tolist()))


def significance(log_s: Estimate, dimensionality: Estimate) -> Estimate | None:
    """d - 2 log S is χ² with d degrees of freedom, if the two agree and have any in common."""
    if (d := dimensionality.value) <= 2 * dimensionality.error:
        return None

    def at(log_s: float, d: float) -> float:
        return sigmas(d - 2 * log_s, d)

    value = at(log_s.value, d)
    moved = at(log_s.value - log_s.error, d), at(log_s.value, d + dimensionality.error)
    return Estimate(value, math.dist(moved, (value, value)))


def _moments(values: Floats, log_weights: Floats) -> Floats:
    """Mean and variance."""
    weights = np.exp(log_weights - log_weights.max()) * np.isfinite(values)
    mean, std = mean_and_std(np.where(weights > 0, values, 0), weights)
    return np.array([mean, std**2])

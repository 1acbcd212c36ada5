"""The parameter shift: how far zero lies out in the distribution of two experiments' difference.

See Raveri and Doux (2021), who fit a flow to the differences, as is done here.
"""

import math

import numpy as np
from scipy import special

from hotloop.flows.api import Keywords, fit_chain
from hotloop.flows.backend import Floats
from hotloop.flows.flow import Flow
from hotloop.flows.priors import Prior
from hotloop.flows.readers.table import Table
from hotloop.flows.results.estimates import Estimate, jackknife_error

DRAWN = 40_000
FEWEST = 20  # samples further out than zero, below which the tail is taken as a Gaussian's


def parameter_shift(a: Flow, b: Flow, seed: int, warnings: list[str]) -> Estimate:
    """In standard deviations."""
    differences = _differences(a, b, DRAWN // 2, seed)
    periods = {
        name: p.high - p.low for name, p in zip(a.names, a.priors, strict=True) if p.periodic
    }
    table = Table(dict(zip(a.names, differences.T, strict=True)), np.ones(len(differences)))
    table.priors = {n: Prior(min=-p / 2, max=p / 2, periodic=True) for n, p in periods.items()}
    keywords = Keywords(params=list(a.names), grow=False)
    flow = fit_chain(keywords.apply(table), None, keywords, seed)

    fresh, zero = _differences(a, b, DRAWN, seed + 1), np.zeros(len(a.names))
    members = [flow, *flow.each_member()]
    (shift, beyond), *others = (
        _shift(f.log_prob(fresh), f.log_prob(zero), len(zero)) for f in members
    )
    if beyond < FEWEST:
        warnings.append("zero is past the differences' samples, so the shift is an extrapolation")

    # The chains' own noise moves the difference by as much as it would move a Gaussian's.
    moved = []
    for one, other in ((a, b), (b, a)):
        drawn = (_differences(member, other, DRAWN // 10, seed) for member in one.each_member())
        moved.append(jackknife_error(np.array(list(map(_gaussian_shift, drawn)))))
    counting = 1 / (max(shift, 1) * max(beyond, FEWEST) ** 0.5)
    error = math.hypot(*moved, counting, jackknife_error(np.array(others)[:, 0]))
    return Estimate(shift, float(error))


def sigmas(chi2: float, freedom: float) -> float:
    """The deviation, to either side of a normal's mean, that is as unlikely."""
    if (p := special.chdtrc(freedom, max(chi2, 0))) > 1e-300:
        return float(abs(special.ndtri(p / 2)))
    return float(np.sqrt(chi2 - (freedom - 1) * np.log(chi2)))


def _differences(a: Flow, b: Flow, count: int, seed: int) -> Floats:
    """An angle's goes the short way round."""
    differences = a.sample(count, [seed, 0]) - b.sample(count, [seed, 1])
    for column, prior in zip(differences.T, a.priors, strict=True):
        if prior.periodic:
            period = prior.high - prior.low
            column -= period * np.round(column / period)
    return differences


def _shift(log_probs: Floats, at_zero: float, dimensions: int) -> tuple[float, int]:
    if (beyond := int((log_probs < at_zero).sum())) < FEWEST:
        counted = abs(special.ndtri(FEWEST / len(log_probs) / 2))
        return max(
            sigmas(dimensions + 2 * (log_probs.mean() - at_zero), dimensions), counted
        ), beyond
    return float(abs(special.ndtri(beyond / len(log_probs) / 2))), beyond


def _gaussian_shift(differences: Floats) -> float:
    white = differences / differences.std(0)
    mean = white.mean(0)
    return sigmas(mean @ np.linalg.solve(np.atleast_2d(np.cov(white.T)), mean), len(mean))

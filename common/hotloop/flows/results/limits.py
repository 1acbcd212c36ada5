"""What goes in a paper: credible intervals, limits and Savage-Dickey ratios, with their errors."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from hotloop.flows.backend import Floats
from hotloop.flows.chain import Chain, quantiles
from hotloop.flows.flow import Flow
from hotloop.flows.results.estimates import Estimate, jackknife_error
from hotloop.inputs import InputError

DRAWN = 100_000
NEAR = 0.3  # standard deviations, within which rows tell the density at a point
FEWEST_NEAR = 10
SHARES = {
    "median": 0.5,
    "low_68": 0.16,
    "high_68": 0.84,
    "low_95": 0.025,
    "high_95": 0.975,
    "lower_limit_95": 0.05,
    "upper_limit_95": 0.95,
}


class Interval(NamedTuple):
    low: Estimate
    high: Estimate


def interval(flow: Flow, name: str, level: float = 0.68) -> Interval:
    """The credible interval with equal tails."""
    _require_share(level)
    return Interval(*_quantiles(flow, name, [(1 - level) / 2, (1 + level) / 2]))


def upper_limit(flow: Flow, name: str, level: float = 0.95) -> Estimate:
    return _quantiles(flow, name, [_require_share(level)])[0]


def lower_limit(flow: Flow, name: str, level: float = 0.95) -> Estimate:
    return _quantiles(flow, name, [1 - _require_share(level)])[0]


def log_density_ratio(flow: Flow, at: Mapping[str, float]) -> Estimate:
    """Of posterior to prior, at a point in all of the flow's parameters."""
    point, samples = np.array([at[name] for name in flow.names], float), flow.sample(DRAWN, 0)
    if not np.isfinite(log_prior := flow.log_prior(point[None])[0]):
        raise InputError(f"the prior is zero at {dict(at)}")
    point, samples = (flow.layout.unwrapped(x, flow.bounds) for x in (point, samples))
    near = _rows(flow) * (abs(samples - point) < NEAR * samples.std(0)).all(1).mean()
    if near < FEWEST_NEAR:
        raise InputError(
            f"only about {near:.0f} independent rows lie near {dict(at)}, so the density there is "
            "an extrapolation. Run a longer chain, or compare the two models' evidences"
        )
    fits = [each for each in (flow, flow.prior) if each]
    scatter = [
        jackknife_error(np.array([m.log_prob(point) for m in x.each_member()])) for x in fits
    ]
    error = np.linalg.norm([near**-0.5, *np.ravel(scatter)])
    return Estimate(float(flow.log_prob(point[None])[0] - log_prior), float(error))


def of_chain(chain: Chain, x: Floats) -> dict[str, Any]:
    """For result.json, of one parameter's rows. Each error is that of the share below."""
    record: dict[str, Any] = {}
    values = quantiles(x, chain.weights, list(SHARES.values()))
    noise = np.array([chain.error(1.0 * (x <= value)) for value in values])
    shares = np.clip(np.outer([-2, 2], noise) + list(SHARES.values()), 0, 1)
    errors = np.diff(quantiles(x, chain.weights, shares), axis=0)[0] / 4
    for name, value, error in zip(SHARES, values, errors, strict=True):
        record |= Estimate(float(value), float(error)).entries(name)
    return record


def _quantiles(flow: Flow, name: str, shares: list[float]) -> list[Estimate]:
    if name not in flow.names:
        raise InputError(f"{flow} has no parameter {name}")
    x = flow.layout.unwrapped(flow.sample(DRAWN, 0), flow.bounds)[:, flow.names.index(name)]
    p = np.array(shares)
    noise = np.sqrt(p * (1 - p) * (1 / _rows(flow) + 1 / DRAWN))
    below, values, above = np.quantile(x, np.clip([p - noise, p, p + noise], 0, 1))
    return [Estimate(float(v), float(e)) for v, e in zip(values, (above - below) / 2, strict=True)]


def _rows(flow: Flow) -> float:
    if not flow.statistics:
        raise InputError(
            "this flow was saved without its chain's size, which errors need: refit it"
        )
    if flow.statistics.faults:
        raise InputError(f"this flow gives no statistics, as {flow.statistics.faults[0]}")
    return flow.statistics.effective_rows


def _require_share(level: float) -> float:
    if not 0 < level < 1:
        raise InputError(f"level must be between 0 and 1, such as 0.95, not {level}")
    return level

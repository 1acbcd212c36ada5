"""What the data taught: KL divergence, model dimensionality and evidence, with their errors.

What is known to be wrong is None, and `warnings` gains the reason.
"""

import math
from typing import NamedTuple

import numpy as np

from hotloop.flows.backend import Floats, Integers
from hotloop.flows.chain import Chain, quantiles, resampled
from hotloop.flows.flow import Flow
from hotloop.flows.results.estimates import Estimate, jackknife_error

DRAWN = 10_000
JACKKNIFE_ROWS = 4000
BULK = 0.9  # the share of the flow that gives the evidence; its tails may be heavier than the truth
MOST_SCATTER = 0.35  # nats, in log(likelihood * prior / flow); one missing parameter makes it 0.5


class Scores(NamedTuple):
    """Log-densities."""

    rows: Floats  # of the chain, under the flow
    held_out: Floats  # under the members that never trained on them
    samples: Floats  # of the flow's own
    prior_of_rows: Floats
    prior_of_samples: Floats

    @property
    def information(self) -> Floats:
        return self.rows - self.prior_of_rows

    @property
    def optimism(self) -> Floats:
        return self.rows - self.held_out

    @property
    def information_of_samples(self) -> Floats:
        return self.samples - self.prior_of_samples

    @property
    def bmd_of_samples(self) -> float:
        return 2 * float(self.information_of_samples.var())


def kl_and_bmd(
    chain: Chain, flow: Flow, scores: Scores, warnings: list[str]
) -> tuple[Estimate, Estimate | None]:
    """The mean of log(posterior / prior), and twice its variance."""
    if chain.run and flow.prior_offset and chain.log_likelihood is not None:
        squares = 2 * (chain.log_likelihood - chain.mean(chain.log_likelihood)) ** 2
        return chain.run.kl, Estimate(chain.mean(squares), chain.error(squares))
    kl, bmd = _kl(chain, scores), _bmd(chain, scores)
    if flow.prior:
        kl, bmd = _with_the_priors_errors(chain, flow.prior, scores, kl, bmd, warnings)
    if abs(scores.bmd_of_samples - bmd.value) > 3 * bmd.error + bmd.value / 5 + 0.1:
        warnings.append(
            "there is no BMD, as the chain's rows and the flow's own samples disagree on it: the "
            "flow's tails are not the chain's. A longer chain would mend that"
        )
        return kl, None
    return kl, bmd


def wrong_prior(chain: Chain, flow: Flow, scores: Scores, kl: Estimate) -> str | None:
    """The sign that the chain was run with another prior than the flow has, and the cure."""
    if chain.cuts and not flow.prior_offset:
        return (
            f"the prior is not the declared one: {'; '.join(chain.cuts)}. Pass samples of the "
            "real one as prior=CHAIN, or add prior=declared if the declared one is meant"
        )
    if flow.prior:
        rare = np.quantile(flow.prior.log_prob(flow.prior.sample(JACKKNIFE_ROWS, 0)), 0.002)
        if (share := chain.mean(flow.prior.log_prob(chain.x) < rare)) > 0.1:
            return (
                f"{share:.0%} of the posterior lies where the prior has next to no samples. Was "
                "the chain run with that prior? If so, draw more of it"
            )
    if chain.run:
        excess, error = kl.value - chain.run.kl.value, np.hypot(kl.error, chain.run.kl.error)
        # Leaving parameters out lowers the KL, so only a higher one is sure to be wrong.
        if excess > 3 * error or (-excess > 3 * error and is_whole(chain, scores)):
            cure = "" if flow.prior else ". prior=nested takes the prior from the run"
            return (
                f"the nested run's own KL, {chain.run.kl}, shows that this is not the prior that "
                f"it was run with{cure}"
            )
    return None


def log_evidence(chain: Chain, flow: Flow, scores: Scores, seed: int) -> Estimate:
    """The learned harmonic mean: 1 / Z is the chain's mean of flow / (likelihood * prior).

    It holds only for a chain that `is_whole`.
    """
    assert chain.log_likelihood is not None
    members, generator = flow.each_member(), np.random.default_rng(seed)
    own = np.hstack([m.log_prob(m.sample(DRAWN // len(members), generator)) for m in members])
    floor = np.quantile(own, 1 - BULK)
    log_ratios = scores.held_out - chain.log_likelihood - scores.prior_of_rows
    log_ratios = np.where(scores.held_out > floor, log_ratios, -np.inf)
    ratios = np.exp(log_ratios - log_ratios.max()) / BULK
    errors = [chain.error(ratios) / chain.mean(ratios), ((1 - BULK) / BULK / len(own)) ** 0.5]
    if flow.prior:
        errors.append(float(jackknife_error(_prior_by_member(chain, flow.prior)[1].mean(1))))
    value = -np.log(chain.mean(ratios)) - log_ratios.max()
    return Estimate(float(value), math.hypot(*errors))


def is_whole(chain: Chain, scores: Scores) -> bool:
    """Whether the chain's likelihood is a function of the fitted parameters alone."""
    if chain.log_likelihood is None or not np.isfinite(chain.log_likelihood).all():
        return False
    misses = chain.log_likelihood - (scores.held_out - scores.prior_of_rows)
    low, high = quantiles(misses, chain.weights, [0.16, 0.84])
    return bool((high - low) / 2 < MOST_SCATTER)


def stiffness(chain: Chain, of_rows: Floats, of_samples: Floats) -> float:
    """A flow that cannot follow the posterior is broader, so its own samples score lower.

    The gap, less its noise, is about what the KL then lacks.
    """
    floor = np.quantile(of_samples, 0.02)  # or a few stray rows would hide it
    of_rows = np.maximum(of_rows, floor)
    gap = chain.mean(of_rows) - np.maximum(of_samples, floor).mean()
    return float(gap) if gap > 2 * chain.error(of_rows) else 0.0


def _kl(chain: Chain, scores: Scores) -> Estimate:
    # A fit is too good on its training rows by about as much as it is too poor on new ones.
    fair = scores.information - scores.optimism / 2
    error = math.hypot(
        chain.error(fair),
        chain.mean(scores.optimism) / 2,
        stiffness(chain, scores.held_out, scores.samples),
    )
    return Estimate(chain.mean(fair), float(error))


def _bmd(chain: Chain, scores: Scores) -> Estimate:
    mean = chain.mean(scores.information)
    spread = scores.information - mean
    # To first order, a flow's error changes the variance by twice the gap between these two means.
    correction = 4 * (mean - scores.information_of_samples.mean())
    value = 2 * chain.mean(spread**2) + correction
    fair = spread - (scores.optimism - chain.mean(scores.optimism)) / 2
    overfit = 2 * chain.mean(fair**2 - spread**2)  # not in the value: one stray row can dominate it
    error = math.hypot(chain.error(2 * spread**2 + 4 * spread), correction / 2, overfit)
    return Estimate(max(float(value), 0.0), float(error))


def _with_the_priors_errors(
    chain: Chain, prior: Flow, scores: Scores, kl: Estimate, bmd: Estimate, warnings: list[str]
) -> tuple[Estimate, Estimate]:
    rows, by_member = _prior_by_member(chain, prior)
    information = scores.rows[rows] - by_member
    # The prior's flow has not seen the posterior's rows, so it is too poor on them, as on any.
    bias = prior.statistics.optimism / 2 if prior.statistics else 0
    kl_error = math.hypot(kl.error, jackknife_error(information.mean(1)), bias)
    # Its noise adds to the variance, by four times the divergence that it causes.
    bmd_error = math.hypot(bmd.error, jackknife_error(2 * information.var(1)), 4 * bias)

    if len(by_member) < 2:
        warnings.append("the prior's flow has one member, so the errors leave out its noise")
    return (
        Estimate(kl.value - bias, kl_error),
        Estimate(max(bmd.value - 4 * bias, 0.0), bmd_error),
    )


def _prior_by_member(chain: Chain, prior: Flow) -> tuple[Integers, Floats]:
    """Some rows of equal weight, and their log-density under each member."""
    rows = resampled(chain.weights, JACKKNIFE_ROWS, np.random.default_rng(0))
    return rows, np.array([member.log_prob(chain.x[rows]) for member in prior.each_member()])

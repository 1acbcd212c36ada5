"""What a fitted flow says of the posterior, how sure that is, and whether the fit is sound."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from hotloop.flows.backend import Floats
from hotloop.flows.chain import Chain, resampled
from hotloop.flows.ensemble import FOLDS, Ensemble
from hotloop.flows.flow import Flow

SAMPLES = 20_000


class Estimate(NamedTuple):
    value: float
    error: float

    def __str__(self) -> str:
        return f"{self.value:.3f} ± {self.error:.3f}"


@dataclass(frozen=True)
class Statistics:
    samples: Floats
    valid_nll: Estimate
    gain: Estimate  # over the untrained flow
    test_nll: float | None
    kl: Estimate | None
    bmd: Estimate | None
    bmd_of_samples: float | None
    warnings: list[str]


def analyse(ensemble: Ensemble, flow: Flow, seed: int) -> Statistics:
    chain, generator = ensemble.chain, np.random.default_rng(seed)
    log_prob, held_out, gaussian, validated = _log_probs(ensemble, flow)
    samples = flow.sample(SAMPLES, generator)
    of_samples = flow.log_prob(samples)

    def validation(values: Floats) -> Estimate:
        mean, share = np.average(values, weights=chain.weights * validated), chain.mean(validated)
        return Estimate(float(mean), chain.error(validated * (values - mean) / share))

    kl = bmd = bmd_of_samples = None
    if all(prior.known for prior in chain.priors):
        kl, bmd = _information(chain, log_prob - flow.log_prior(chain.x), log_prob - held_out)
        bmd_of_samples = 2 * float(np.var(of_samples - flow.log_prior(samples)))

    rows = resampled(chain.weights, SAMPLES, generator)
    warnings = _misfits(
        chain,
        np.column_stack([chain.x[rows], log_prob[rows]]),
        np.column_stack([samples, of_samples]),
    )
    beyond = np.maximum((samples < chain.x.min(0)).mean(0), (samples > chain.x.max(0)).mean(0))
    if beyond.max() > 0.005 + 5 / chain.effective_size:
        warnings.append(
            f"{beyond.max():.1%} of the flow's samples of {chain.names[beyond.argmax()]} lie past "
            "the chain's last row. If there is a bound, declare it with priors="
        )
    if bmd and bmd_of_samples and abs(bmd_of_samples - bmd.value) > 3 * bmd.error + bmd.value / 5:
        warnings.append(
            f"the BMD is {bmd.value:.2f} on the chain's rows, but {bmd_of_samples:.3g} on the "
            "flow's own samples: the flow's tails are not the chain's, so trust neither far"
        )
    if (gap := validation(log_prob - held_out).value) > 0.2:
        warnings.append(
            f"the flow fits its training rows {gap:.2f} nats better than held-out ones: "
            "it needs a longer chain, or fewer parameters"
        )
    test_nll = -chain.test.mean(flow.log_prob(chain.test.x)) if chain.test else None
    nll, gain = validation(-held_out), validation(held_out - gaussian)
    return Statistics(samples, nll, gain, test_nll, kl, bmd, bmd_of_samples, warnings)


def _log_probs(ensemble: Ensemble, flow: Flow) -> tuple[Floats, Floats, Floats, Floats]:
    """Each row's log-density under the flow, under the members that never trained on it, and under
    those members untrained; and 1 for the rows that have such members."""
    chain, untrained = ensemble.chain, flow.untrained()
    log_masses = np.log(flow.masses)[:, None, None]
    folds_of_members = np.arange(ensemble.size)[:, None] % FOLDS

    def mixture(each: Floats, chosen: Any) -> Floats:
        counted = np.where(
            chosen, each + log_masses - np.log(chosen.sum(1, keepdims=True)), -np.inf
        )
        return np.logaddexp.reduce(counted.reshape(-1, each.shape[-1]))

    def block(indices: Any) -> Floats:
        rows = indices[:, 0]
        each, gaussians = (f.log_prob_of_members(chain.x[rows]) for f in (flow, untrained))
        unseen = ensemble.folds[:, None, rows] == folds_of_members
        validated = unseen.any(1)[(each + log_masses).max(1).argmax(0), np.arange(len(rows))]
        unseen |= ~unseen.any(1, keepdims=True)
        every = mixture(each, np.ones_like(unseen))
        return np.column_stack(
            [every, mixture(each, unseen), mixture(gaussians, unseen), validated]
        )

    log_prob, held_out, gaussian, validated = flow.in_blocks(block, np.c_[: len(chain.x)]).T
    return log_prob, held_out, gaussian, validated


def _information(chain: Chain, information: Floats, optimism: Floats) -> tuple[Estimate, Estimate]:
    """KL and BMD: the mean of log(posterior / prior), and twice its variance."""
    # A fit is too good on its training rows by about as much as it is too poor on new ones.
    fair = information - optimism / 2
    kl_error = np.hypot(chain.error(fair), chain.mean(optimism) / 2)

    spread, fair_spread = (x - chain.mean(x) for x in (information, fair))
    bmd = 2 * chain.mean(spread**2)  # not of `fair`, where one stray held-out row can dominate
    # Another chain would give another flow. The second term is that change; in KL it cancels.
    noise = chain.error(2 * spread**2 + 4 * spread)
    bmd_error = np.hypot(noise, 2 * chain.mean(fair_spread**2) - bmd)
    return Estimate(chain.mean(fair), kl_error), Estimate(bmd, bmd_error)


def _misfits(chain: Chain, rows: Floats, samples: Floats) -> list[str]:
    """Kolmogorov-Smirnov distances, of each parameter and of the log-density."""
    distances = []
    for ours, theirs in zip(np.sort(samples.T), np.sort(rows.T), strict=True):
        below, up_to = np.searchsorted(theirs, ours, "left"), np.searchsorted(theirs, ours, "right")
        ranks = np.arange(len(ours))
        distances.append(max(abs(below - ranks).max(), abs(up_to - ranks).max()) / len(ours))
    limit = max(0.04, 2 / chain.effective_size**0.5)
    names = [*chain.names, "the log-density"]
    if not (poor := [name for name, far in zip(names, distances, strict=True) if far > limit]):
        return []
    return [
        f"the fit is poor: chain and flow differ in the distribution of {', '.join(poor)}, by up "
        f"to {max(distances):.0%}, and KL will be too low. See corner.png. Try bins=8, more "
        "layers or clusters, or bounds for any sharp edge."
    ]

"""What a fitted flow says of the posterior, how sure that is, and whether the fit is sound."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hotloop.flows.backend import Floats, Mask
from hotloop.flows.chain import Chain, resampled
from hotloop.flows.ensemble import FOLDS, Ensemble
from hotloop.flows.flow import Flow
from hotloop.flows.results import information
from hotloop.flows.results.estimates import Estimate, Summary

SAMPLES = 20_000
_WHY_NO_EVIDENCE = (
    "There is no evidence, since the likelihood times the prior does not follow the flow. "
    "Either the sampler had more parameters or another prior, or the fit is too rough."
)
STIFF = 0.04  # nats between the log-densities of the chain's rows and the flow's samples
TOO_STIFF, TOO_FAR = 0.12, 0.06  # those nats, and the distance between two distributions
FEW, STIFF_EACH = 10, 0.02  # each parameter beyond so many may add this to those nats
OVERFIT = 0.5  # nats between training rows and held-out ones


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
    notes: list[str]
    optimism: float
    log_evidence: Estimate | None
    is_stiff: bool  # whether a larger model might do better
    is_whole: bool  # whether the flow accounts for the chain's likelihood
    faults: list[str]  # of chain or fit, which void all statistics
    unchecked_kl: Estimate | None  # relative to the flow's prior, whether or not that is right

    def summary(self, chain: Chain) -> Summary:
        fit = self.valid_nll, self.gain, chain.effective_size, self.optimism
        words = chain.notes + self.notes, chain.warnings + self.warnings, chain.cuts, self.faults
        return Summary(*fit, self.kl, self.bmd, self.log_evidence, *words)


def analyse(ensemble: Ensemble, flow: Flow, seed: int) -> Statistics:
    chain, generator = ensemble.chain, np.random.default_rng(seed)
    flow = replace(flow, precision=np.float32)  # twice as fast, and as it was trained
    log_prob, held_out, gaussian, validated = _log_probs(ensemble, flow)
    samples = flow.transform(_latin_hypercube(SAMPLES, len(chain.names), generator))
    of_samples = flow.log_prob(samples)

    def validation(values: Floats) -> Estimate:
        mean, share = np.average(values, weights=chain.weights * validated), chain.mean(validated)
        return Estimate(float(mean), chain.error(validated * (values - mean) / share))

    rows = resampled(chain.weights, SAMPLES, generator)
    distances = _distances(
        np.column_stack([chain.x[rows], log_prob[rows]]), np.column_stack([samples, of_samples])
    )
    poor = distances > max(0.04, 2 / chain.effective_size**0.5)
    gain, optimism = validation(held_out - gaussian), validation(log_prob - held_out).value
    # Much to learn, and learnt by heart: a deeper model under more weight decay does better.
    is_strained = OVERFIT < optimism < gain.value / 4
    stiffness = information.stiffness(chain, held_out, of_samples)
    is_stiff = is_strained or bool(poor.any()) or stiffness > STIFF
    # Overfitting moves the log-densities too, and the errors allow for that.
    far = poor & (distances > TOO_FAR + np.r_[0 * distances[:-1], max(optimism, 0) / 4])
    is_wrong = stiffness > TOO_STIFF + STIFF_EACH * max(len(chain.names) - FEW, 0) or far.any()
    misfits = _misfits(chain, distances, poor | (is_wrong & (distances == distances.max())))
    faults = [*filter(None, [chain.unconverged]), *(misfits if is_wrong else [])]
    warnings = ([] if is_wrong else misfits) + _spills(chain, flow, samples)
    if any(prior.periodic for prior in chain.priors) and not flow.layout.seams:
        warnings.append("periodic parameters wrap only with bounds=truncate")
    if optimism > 0.2:
        warnings.append(
            f"the flow fits its training rows {optimism:.2f} nats better than held-out ones: "
            "it needs a longer chain, or fewer parameters"
        )

    kl = unchecked_kl = bmd = bmd_of_samples = log_evidence = None
    is_whole, reasons = False, list(faults)
    notes = [] if flow.has_prior else [_why_no_kl(chain)]
    if chain.log_evidence is not None:
        log_evidence = Estimate(chain.log_evidence, chain.log_evidence_error or np.nan)
    if flow.has_prior:
        priors = flow.log_prior(chain.x), flow.log_prior(samples)
        scores, doubts = information.Scores(log_prob, held_out, of_samples, *priors), list[str]()
        unchecked_kl, bmd = information.kl_and_bmd(chain, flow, scores, doubts)
        is_whole = information.is_whole(chain, scores)
        reasons += filter(None, [information.wrong_prior(chain, flow, scores, unchecked_kl)])
        of_prior = flow.prior.statistics if flow.prior and not flow.prior_offset else None
        reasons += [f"in the prior, {fault}" for fault in (of_prior.faults if of_prior else [])]
        if reasons:
            bmd = None
        else:
            kl, bmd_of_samples = unchecked_kl, scores.bmd_of_samples
            warnings += doubts
            if not log_evidence and is_whole:
                log_evidence = information.log_evidence(chain, flow, scores, seed)
            elif not log_evidence and chain.log_likelihood is not None:
                notes.append(_WHY_NO_EVIDENCE)
    warnings = [f"there is no KL, BMD or evidence of ours, as {x}" for x in reasons] + warnings

    test_nll = -chain.test.mean(flow.log_prob(chain.test.x)) if chain.test else None
    return Statistics(
        samples,
        validation(-held_out),
        gain,
        test_nll,
        kl,
        bmd,
        bmd_of_samples,
        warnings,
        notes,
        optimism,
        log_evidence,
        is_stiff,
        is_whole,
        faults,
        unchecked_kl,
    )


def _latin_hypercube(count: int, dimensions: int, generator: np.random.Generator) -> Floats:
    """Even along each axis, which takes most of the noise out of a mean log-density."""
    strata = generator.permuted(np.tile(np.arange(count), (dimensions, 1)), axis=1).T
    return (strata + generator.uniform(size=strata.shape)) / count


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

    indices = np.c_[: len(chain.x)]
    log_prob, held_out, gaussian, validated = flow.in_blocks(block, indices, all_members=True).T
    return log_prob, held_out, gaussian, validated


def _spills(chain: Chain, flow: Flow, samples: Floats) -> list[str]:
    rows, samples = (flow.layout.unwrapped(x, chain.bounds) for x in (chain.x, samples))
    beyond = np.maximum((samples < rows.min(0)).mean(0), (samples > rows.max(0)).mean(0))
    if beyond.max() <= 0.005 + 5 / chain.effective_size:
        return []
    return [
        f"{beyond.max():.1%} of the flow's samples of {chain.names[beyond.argmax()]} lie past "
        "the chain's last row. If there is a bound, declare it with priors="
    ]


def _why_no_kl(chain: Chain) -> str:
    unknown = [n for n, prior in zip(chain.names, chain.priors, strict=True) if not prior.known]
    return (
        f"KL and BMD are missing, since no prior that integrates to 1 is known for "
        f"{', '.join(unknown)}, and a posterior cannot reveal it. Declare it, as in "
        f"'priors={{{unknown[0]}:[MIN,MAX]}}' or 'priors={{{unknown[0]}:{{mean:M,std:S}}}}', "
        "or pass its samples as prior=CHAIN."
    )


def _distances(rows: Floats, samples: Floats) -> Floats:
    """Kolmogorov-Smirnov distances, of each parameter and of the log-density."""
    distances = []
    for ours, theirs in zip(np.sort(samples.T), np.sort(rows.T), strict=True):
        below, up_to = np.searchsorted(theirs, ours, "left"), np.searchsorted(theirs, ours, "right")
        ranks = np.arange(len(ours))
        distances.append(max(abs(below - ranks).max(), abs(up_to - ranks).max()) / len(ours))
    return np.array(distances)


def _misfits(chain: Chain, distances: Floats, poor: Mask) -> list[str]:
    if not poor.any():
        return []
    names = np.array([*chain.names, "the log-density"])[poor]
    return [
        f"the fit is poor: chain and flow differ in the distribution of {', '.join(names)}, by up "
        f"to {max(distances):.0%}. See corner.png. Try a longer chain, fewer parameters, or "
        "bounds for any sharp edge"
    ]

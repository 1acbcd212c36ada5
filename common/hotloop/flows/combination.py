"""Two independent experiments, from their flows: the joint posterior, and their tension."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from hotloop.flows import plots, product
from hotloop.flows.api import Keywords, fit_chain, marginal, warn
from hotloop.flows.backend import Floats
from hotloop.flows.estimates import Estimate, Summary, jackknife_error
from hotloop.flows.flow import Flow
from hotloop.flows.importance import Weighted
from hotloop.flows.readers.table import Table
from hotloop.flows.shift import parameter_shift, sigmas
from hotloop.inputs import InputError
from hotloop.painter import Drawing

if TYPE_CHECKING:
    from matplotlib.figure import Figure

DRAWN = 20_000


@dataclass(frozen=True, eq=False)
class Joint:
    """Of the parameters that both have. See Handley and Lemos (2019) for the statistics."""

    parts: tuple[Flow, Flow]
    samples: Floats
    weights: Floats  # with a sum of 1
    mean: Floats
    mean_error: Floats
    std: Floats
    log_r: Estimate  # the joint evidence, over the product of the two
    log_evidence: Estimate | None  # if both flows have theirs
    log_suspiciousness: Estimate
    dimensionality: Estimate  # that the two have in common
    tension: Estimate | None  # by the suspiciousness, in standard deviations
    shift: Estimate  # in standard deviations
    notes: list[str]
    warnings: list[str]

    @property
    def names(self) -> tuple[str, ...]:
        return self.parts[0].names

    @cached_property
    def flow(self) -> Flow:
        """Fitted to the samples when first asked for: to save, or to combine with a third."""
        first, keywords = self.parts[0], Keywords(params=list(self.names))
        x = first.layout.wrapped(self.samples, first.bounds)
        order = np.random.default_rng(0).permutation(len(x))  # they came a proposal at a time
        table = Table(dict(zip(self.names, x[order].T, strict=True)), self.weights[order])
        table.priors, table.latex = dict(zip(self.names, first.priors, strict=True)), first.latex
        table.log_evidence, table.log_evidence_error = self.log_evidence or (None, None)
        flow = fit_chain(keywords.apply(table), first.prior, keywords, 0)
        return replace(flow, prior_offset=first.prior_offset, statistics=self._summary(flow))

    def _summary(self, flow: Flow) -> Summary:
        """The samples are many, but they know no more than the two chains behind them."""
        assert flow.statistics
        own = [part.statistics for part in self.parts if part.statistics]
        rows = min((each.effective_rows for each in own), default=flow.statistics.effective_rows)
        summary = flow.statistics.worth(rows)
        if summary.kl and (offset := self.parts[0].prior_offset):
            kl = Estimate(summary.kl.value - offset.value, np.hypot(summary.kl.error, offset.error))
            summary = replace(summary, kl=kl)
        cuts = [] if flow.prior else [cut for each in own for cut in each.cuts]
        return replace(summary, cuts=cuts, warnings=self.warnings + summary.warnings)

    def corner(self, labels: tuple[str, str] = ("A", "B")) -> "Figure":
        return self.drawing(labels)()

    def drawing(self, labels: tuple[str, str]) -> Drawing:
        return plots.joint_drawing(self.parts, self.samples, self.weights, labels)

    def __str__(self) -> str:
        return "\n".join(f"{name:<22}{value}" for name, value in self.figures().items())

    def figures(self) -> dict[str, Estimate]:
        names = "log_r", "log_evidence", "log_suspiciousness", "dimensionality", "tension", "shift"
        return {name: value for name in names if (value := getattr(self, name))}


def combine(a: Flow, b: Flow, seed: int = 0) -> Joint:
    """The two must have one prior. If one flow has it from samples, that stands for both."""
    notes: list[str] = []
    a, b = _on_common_ground(a, b, seed, notes)
    warnings = _doubts(a, b)
    x, log_proposal = product.draw(a, b, a.log_prior, np.random.default_rng(seed))
    joint = Weighted.of(x, product.log_product(a, b, a.log_prior, x) - log_proposal)
    warnings += joint.doubts()

    kept = joint.weights > 1e-8 / len(x)
    points = _Points(x[kept], log_proposal[kept] + np.log(len(x)), a, b, seed)
    values, errors = points.values(), points.errors()
    log_r, log_s, dimensionality = map(Estimate, values[:3].tolist(), errors[:3].tolist())
    noises = log_r.error, joint.log_evidence.error, a.prior_offset.error if a.prior_offset else 0
    log_r = Estimate(log_r.value, math.hypot(*noises))
    mean, weights = values[3:], joint.weights[kept] / joint.weights[kept].sum()
    std = (weights @ (x[kept] - mean) ** 2) ** 0.5
    result = Joint(
        (a, b),
        x[kept],
        weights,
        mean,
        np.hypot(errors[3:], std / joint.effective_size**0.5),
        std,
        log_r,
        _joint_evidence(a, b, log_r),
        log_s,
        dimensionality,
        _tension(log_s, dimensionality),
        parameter_shift(a, b, seed, warnings),
        notes,
        warnings,
    )
    warn(warnings)
    return result


class _Points:
    """Samples of the joint posterior and of each part, which can be weighted for any member."""

    def __init__(self, x: Floats, log_proposal: Floats, a: Flow, b: Flow, seed: int) -> None:
        own = [flow.sample(DRAWN, [seed, i]) for i, flow in enumerate((a, b))]
        self.x, self.log_proposal, self.flows = x, log_proposal, (a, b, a.prior)
        self.sets = x, *own
        self.logs = [
            [f(points) for points in self.sets] for f in (a.log_prob, b.log_prob, a.log_prior)
        ]

    def values(self, logs: Any = None) -> Floats:
        """log R, log S, the dimensionality in common, and then the joint's mean."""
        a, b, prior = logs or self.logs
        log_weights = a[0] + b[0] - prior[0] - self.log_proposal
        # Each is a log-likelihood over its evidence, with the weights of its own posterior.
        joint = _moments(a[0] + b[0] - 2 * prior[0], log_weights)
        first = _moments(a[1] - prior[1], a[1] - self.logs[0][1])
        second = _moments(b[2] - prior[2], b[2] - self.logs[1][2])
        log_r = np.logaddexp.reduce(log_weights)
        log_s, variance = joint - first - second
        return np.r_[log_r, log_s, -2 * variance, np.exp(log_weights - log_r) @ self.x]

    def errors(self) -> Floats:
        """From each ensemble's members, put in its place one at a time."""
        errors = []
        for place, flow in enumerate(self.flows):
            values = []
            for i in range(flow.members.mean.shape[1] if flow else 0):
                assert flow
                logs = list(self.logs)
                logs[place] = list(map(flow.member(i).log_prob, self.sets))
                values.append(self.values(logs))
            errors += [jackknife_error(np.array(values))] if values else []
        return np.linalg.norm(errors, axis=0)


def _moments(values: Floats, log_weights: Floats) -> Floats:
    """Mean and variance."""
    weights = np.exp(log_weights - log_weights.max()) * np.isfinite(values)
    mean = np.average(values := np.where(weights > 0, values, 0), weights=weights)
    return np.array([mean, np.average((values - mean) ** 2, weights=weights)])


def _on_common_ground(a: Flow, b: Flow, seed: int, notes: list[str]) -> tuple[Flow, Flow]:
    """With the same parameters in one order, and with the prior in the first."""
    if not (names := [name for name in a.names if name in b.names]):
        raise InputError(f"{a} and {b} have no parameter in common")
    if others := [name for name in (*a.names, *b.names) if name not in names]:
        notes.append(f"Only one has {', '.join(others)}, which was marginalized.")
    for name in names:
        one, other = (flow.priors[flow.names.index(name)] for flow in (a, b))
        if one.periodic != other.periodic or not (a.prior or b.prior or str(one) == str(other)):
            raise InputError(f"the prior of {name} is {one} in one flow, and {other} in the other")
        if not (a.prior or b.prior or one.known):
            raise InputError(f"the prior of {name} is unknown: fit with priors= or prior=")
    a, b = marginal(a, names, seed), marginal(b, names, seed)
    if bool(a.prior) != bool(b.prior):
        notes.append("One flow has its prior from samples, and that was taken for both.")
    best = max(a, b, key=lambda flow: (bool(flow.prior), bool(flow.prior_offset)))
    return replace(a, prior=best.prior, prior_offset=best.prior_offset), b


def _doubts(a: Flow, b: Flow) -> list[str]:
    doubts = []
    cuts = dict.fromkeys(cut for f in (a, b) if f.statistics for cut in f.statistics.cuts)
    if cuts and not (a.prior or a.prior_offset):
        doubts.append(
            f"log R is relative to the declared priors, which may not be the real prior: "
            f"{'; '.join(cuts)}. Fit either flow with prior=CHAIN"
        )
    if b.prior or b.prior_offset:
        gaps = (a.log_prior(x := f.sample(2000, 0)) - b.log_prior(x) for f in (a, b))
        if (gap := max(abs(np.median(each)) for each in gaps)) > 0.5:
            doubts.append(f"the two flows' priors differ by {gap:.1f} nats; the first's was used")
    if min(f.members.mean.shape[1] for f in (a, b)) < 2:
        doubts.append("a flow has one member, so the errors leave out the noise of its chain")
    return doubts


def _joint_evidence(a: Flow, b: Flow, log_r: Estimate) -> Estimate | None:
    if a.log_evidence is None or b.log_evidence is None:
        return None
    own = [f.statistics.log_evidence if f.statistics else None for f in (a, b)]
    error = math.hypot(log_r.error, *(each.error if each else math.nan for each in own))
    return Estimate(log_r.value + a.log_evidence + b.log_evidence, float(error))


def _tension(log_s: Estimate, dimensionality: Estimate) -> Estimate | None:
    """d - 2 log S is χ² with d degrees of freedom, if the two agree and have any in common."""
    if (d := dimensionality.value) <= 0:
        return None

    def at(log_s: float, d: float) -> float:
        return sigmas(d - 2 * log_s, d)

    value = at(log_s.value, d)
    moved = at(log_s.value - log_s.error, d), at(log_s.value, d + dimensionality.error)
    return Estimate(value, float(np.linalg.norm(np.subtract(moved, value))))

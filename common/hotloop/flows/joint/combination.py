"""Two independent experiments, from their flows: the joint posterior, and their tension."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from hotloop.flows.api import Keywords, fit_chain, marginal, warn
from hotloop.flows.backend import Floats
from hotloop.flows.flow import Flow
from hotloop.flows.joint import product, tension
from hotloop.flows.joint.importance import Weighted
from hotloop.flows.joint.shift import parameter_shift
from hotloop.flows.readers import objects
from hotloop.flows.results import plots
from hotloop.flows.results.estimates import Estimate, Summary
from hotloop.inputs import InputError
from hotloop.plots.painter import Drawing

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False)
class Joint:
    """Of the parameters that both have."""

    parts: tuple[Flow, Flow]
    samples: Floats
    weights: Floats  # with a sum of 1
    mean: Floats
    mean_error: Floats
    std: Floats
    log_r: Estimate | None  # the joint evidence, over the product of the two
    log_evidence: Estimate | None  # if both flows have theirs
    log_suspiciousness: Estimate | None
    dimensionality: Estimate | None  # that the two have in common
    tension: Estimate | None  # by the suspiciousness, in standard deviations
    shift: Estimate | None  # in standard deviations
    notes: list[str]
    warnings: list[str]
    faults: list[str]  # why it has none of those figures

    @property
    def names(self) -> tuple[str, ...]:
        return self.parts[0].names

    @cached_property
    def flow(self) -> Flow:
        """Fitted to the samples when first asked for: to save, or to combine with a third."""
        first, keywords = self.parts[0], Keywords(params=list(self.names), burn_in=0)
        x = first.layout.wrapped(self.samples, first.bounds)
        order = np.random.default_rng(0).permutation(len(x))  # they came a proposal at a time
        table = objects.from_flow(first, x[order], self.weights[order])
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
        if self.log_r is None:
            summary = replace(summary, kl=None, bmd=None)
        faults = self.faults + summary.faults
        return replace(summary, cuts=cuts, faults=faults, warnings=self.warnings + summary.warnings)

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
    evidences = _evidences(a, b)
    a, b = _on_common_ground(a, b, seed, notes)
    faults = _faults(a, b)
    unlike = _unlike_priors(a, b)
    best = max(a, b, key=lambda flow: (bool(flow.prior), bool(flow.prior_offset)))
    a = replace(a, prior=best.prior, prior_offset=best.prior_offset)
    no_ratio = faults + unlike + _cuts(a, b)
    warnings = [f"there is no log R or suspiciousness, as {fault}" for fault in faults + unlike]
    warnings += [f"there is no log R, as {cut}" for cut in _cuts(a, b)] + _doubts(a, b)
    points, log_proposal = product.draw(a, b, np.random.default_rng(seed))
    product_of = Weighted.of(points.x, points.log_product - np.maximum(log_proposal, -1e300))
    warnings += product_of.doubts()

    kept = product_of.weights > 1e-6 / len(log_proposal)
    points = product.Points(*(values[kept] for values in points))
    log_proposal = log_proposal[kept] + np.log(len(kept))
    log_r, log_s, dimensionality, *means = tension.estimates(a, b, points, log_proposal, seed)
    noise = product_of.log_evidence.error, a.prior_offset.error if a.prior_offset else 0
    log_r = Estimate(log_r.value, math.hypot(log_r.error, *noise))
    (mean, mean_error), weights = np.transpose(means), product_of.weights[kept]
    std = np.average((points.x - mean) ** 2, 0, weights) ** 0.5
    shift = parameter_shift(a, b, seed, warnings)
    warn(warnings)
    joint = Joint(
        parts=(a, b),
        samples=points.x,
        weights=weights / weights.sum(),
        mean=mean,
        mean_error=np.hypot(mean_error, std / product_of.effective_size**0.5),
        std=std,
        log_r=log_r,
        log_evidence=_sum([log_r, *evidences]) if evidences else None,
        log_suspiciousness=log_s,
        dimensionality=dimensionality,
        tension=tension.significance(log_s, dimensionality),
        shift=shift,
        notes=notes,
        warnings=warnings,
        faults=faults,
    )
    if no_ratio:
        joint = replace(joint, log_r=None, log_evidence=None)
    if faults or unlike:
        joint = replace(joint, log_suspiciousness=None, dimensionality=None, tension=None)
    return replace(joint, shift=None) if faults else joint


def _on_common_ground(a: Flow, b: Flow, seed: int, notes: list[str]) -> tuple[Flow, Flow]:
    """With the same parameters in one order."""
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
    return a, b


def _unlike_priors(a: Flow, b: Flow) -> list[str]:
    """A box that is known to be cut gives way to the real prior, so is not compared with it."""

    def is_comparable(flow: Flow) -> bool:
        is_cut = flow.statistics and flow.statistics.cuts
        is_box = all(prior.known for prior in flow.priors) and not is_cut
        return bool(flow.prior or flow.prior_offset or is_box)

    if not (is_comparable(a) and is_comparable(b)):
        return []
    gaps = (a.log_prior(x := flow.sample(2000, 0)) - b.log_prior(x) for flow in (a, b))
    if (gap := max(abs(np.median(each)) for each in gaps)) <= 0.5:
        return []
    return [f"the two flows' priors differ by {gap:.1f} nats. Fit both with the same prior"]


def _faults(a: Flow, b: Flow) -> list[str]:
    return [
        f"in the {which} flow, {fault}"
        for which, flow in (("first", a), ("second", b))
        for fault in (flow.statistics.faults if flow.statistics else [])
    ]


def _cuts(a: Flow, b: Flow) -> list[str]:
    """A cut changes the prior's level, on which log R depends and the suspiciousness does not."""
    cuts = dict.fromkeys(cut for flow in (a, b) if flow.statistics for cut in flow.statistics.cuts)
    if not cuts or a.prior or a.prior_offset:
        return []
    return [f"the prior is not the declared one: {'; '.join(cuts)}. Fit either with prior=CHAIN"]


def _doubts(a: Flow, b: Flow) -> list[str]:
    doubts = [
        f"in the {which} flow, {warning}"
        for which, flow in (("first", a), ("second", b))
        if flow.statistics and not (flow.statistics.faults or flow.statistics.cuts)
        for warning in flow.statistics.warnings
    ]
    if min(len(flow.each_member()) for flow in (a, b)) < 2:
        doubts.append("a flow has one member, so the errors leave out the noise of its chain")
    return doubts


def _evidences(a: Flow, b: Flow) -> list[Estimate]:
    """None at all if one is missing, or is relative to a box that the other knows to be cut."""
    if a.log_evidence is None or b.log_evidence is None:
        return []
    real = [bool(flow.prior or flow.prior_offset) for flow in (a, b)]
    if real[0] != real[1] and (boxed := (a, b)[real[0]]).statistics and boxed.statistics.cuts:
        return []
    return [
        (flow.statistics and flow.statistics.log_evidence) or Estimate(value, math.nan)
        for flow, value in ((a, a.log_evidence), (b, b.log_evidence))
    ]


def _sum(terms: list[Estimate]) -> Estimate:
    values, errors = zip(*terms, strict=True)
    return Estimate(sum(values), math.hypot(*errors))

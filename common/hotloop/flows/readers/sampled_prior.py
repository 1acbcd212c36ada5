"""A prior that is known by its samples: a chain of its own, a saved flow, or a nested run's."""

from dataclasses import replace
from typing import Any

import numpy as np

from hotloop.files import expanded
from hotloop.flows import readers, storage
from hotloop.flows.chain import Chain, NestedRun, kish_size, quantiles
from hotloop.flows.flow import Flow
from hotloop.flows.priors import Prior
from hotloop.flows.readers import checks, objects
from hotloop.flows.readers.table import Table
from hotloop.flows.results.estimates import mean_and_std
from hotloop.flows.settings import Settings
from hotloop.inputs import InputError

DRAWN = 50_000  # from a saved flow that has other parameters too
SHARP = 0.2  # standard deviations from the last row to the percentile next to it, at a real edge


def with_prior(chain: Chain, source: Any, settings: Settings) -> tuple[Chain, Chain | Flow | None]:
    """The posterior within the prior's bounds, and the prior; None if the declared one serves."""
    if source is None and chain.run and settings.bounds != "probit":
        return _with_own_prior(chain, chain.run, settings)
    if not isinstance(source, str | None):
        label, prior = "the given samples", _from_samples(chain, source, settings, "prior")
    elif source is None:
        return chain, None
    elif source == "declared":
        return replace(chain, cuts=[], prior_offset=None), None
    elif source != "nested":
        label, prior = source, _from_samples(chain, source, settings, f"prior={source}")
    elif chain.run:
        label, prior = "the nested run itself", chain.run.prior()
        checks.require_density(prior)
        chain = replace(chain, run=chain.run._replace(is_trusted=True))
    else:
        raise InputError("prior=nested needs a whole nested run, with nlive or logvol")

    priors = tuple(_bounds(chain, prior, i) for i in range(len(chain.names)))
    notes = [note for note in chain.notes if note != chain.assumed]
    notes.append(f"The prior is from {label}.")
    chain = replace(chain, priors=priors, notes=notes, cuts=[], prior_offset=None)
    if isinstance(prior, Chain):
        prior = replace(prior, priors=priors, log_likelihood=None, run=None, latex=chain.latex)
    return chain, prior


def _with_own_prior(
    chain: Chain, run: NestedRun, settings: Settings
) -> tuple[Chain, Chain | Flow | None]:
    """Of a nested run, wherever the declared priors do not serve."""
    declared = all(prior.known for prior in chain.priors)
    if declared and (chain.prior_offset or not chain.cuts):
        return chain, None
    if declared and chain.log_likelihood is not None:
        # With all that was sampled, a cut changes only the prior's level, which the run knows.
        return replace(chain, run=run._replace(is_trusted=True)), None
    try:
        return with_prior(chain, "nested", settings)
    except InputError as error:  # the posterior can still be fitted
        note = f"The run's own prior cannot be fitted: {error}."
        return replace(chain, notes=[*chain.notes, note]), None


def _from_samples(chain: Chain, source: Any, settings: Settings, label: str) -> Chain | Flow:
    try:
        if isinstance(source, str) and storage.holds_a_flow(expanded(source)):
            source = storage.load(source)
        if isinstance(source, Flow) and source.prior:
            chain.warnings.append(
                f"{label} has a prior of its own, but its posterior was taken as this run's prior. "
                "To share that prior, fit its chain alone, and give that run"
            )
        if isinstance(source, Flow) and sorted(source.names) == sorted(chain.names):
            return source.reordered(chain.names)
        table = _table(source, chain.names)
        # Its rows must lie within the posterior's bounds too, and wrap as those do.
        own = {name: table.priors.get(table.find(name, "params"), Prior()) for name in chain.names}
        bounds = {n: _overlap(p, own[n]) for n, p in zip(chain.names, chain.priors, strict=True)}
        is_markov = not (isinstance(source, Flow) or table.matching("nlive|(log|ln)vol"))
        burn_in = settings.burn_in if is_markov and isinstance(source, str) else 0
        selection = readers.Selection(params=list(chain.names), priors=bounds, burn_in=burn_in)
        return selection.apply(table)
    except InputError as error:
        raise InputError(f"{label}: {error}") from error


def _table(source: Any, names: tuple[str, ...]) -> Table:
    if isinstance(source, str):
        return readers.read_table(source)
    if isinstance(source, Flow):
        return objects.from_flow(source, source.sample(DRAWN, seed=0))
    table = objects.table_of(source)
    if objects.has_no_names(source):
        objects.rename(table, names)
    return table


def _overlap(one: Prior, other: Prior) -> Prior:
    if one.periodic or other.periodic:
        return (one if one.periodic else other).bounds_only()
    low, high = max(one.low, other.low), min(one.high, other.high)
    if low >= high:
        raise InputError(f"the prior's bounds, {other}, miss the posterior's, {one}")
    return Prior(dist="unknown", min=low, max=high)


def _bounds(chain: Chain, prior: Chain | Flow, column: int) -> Prior:
    """Those of both, and any sharp edge of the prior's samples, which a smooth flow would blur."""
    bounds, x = _overlap(chain.priors[column], prior.priors[column]), chain.x[:, column]
    if bounds.periodic:
        return bounds
    if x.min() < bounds.low or x.max() > bounds.high:
        raise InputError(
            f"{chain.names[column]} has rows outside its prior, which is on "
            f"[{bounds.low:g}, {bounds.high:g}]. Was the chain run with that prior?"
        )
    if isinstance(prior, Flow):
        return bounds
    low = _edge(prior.x[:, column], prior.weights, x.min(), bounds.low)
    high = -_edge(-prior.x[:, column], prior.weights, -x.max(), -bounds.high)
    return Prior(dist="unknown", min=low, max=high)


def _edge(x: Any, weights: Any, least: float, declared: float) -> float:
    """The lower bound. `least` is the posterior's lowest row."""
    _, std = mean_and_std(x, weights)
    share = max(0.01, 5 / kish_size(weights))
    span = quantiles(x, weights, share) - x.min()
    if span > SHARP * std or x.min() - declared < std or x.min() - least > SHARP * std:
        return declared
    lowest = np.sort(np.append(x, least))
    if 0 <= lowest[0] < 0.01 * std:  # as good as on zero, where a limit is read
        return 0.0
    return float(2 * lowest[0] - lowest[3])  # the real edge is about one row further out

"""`fit` and `marginal`: flows from Python, with no Hydra and no run's folder."""

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from pydantic import ConfigDict, ValidationError

from hotloop.flows import readers, training
from hotloop.flows.chain import Chain
from hotloop.flows.ensemble import Data
from hotloop.flows.fitter import Fitted, Fitter
from hotloop.flows.flow import Flow
from hotloop.flows.readers import objects
from hotloop.flows.readers.sampled_prior import with_prior
from hotloop.flows.readers.table import LOG_LIKELIHOOD, Table
from hotloop.flows.results import limits
from hotloop.flows.results.estimates import Estimate
from hotloop.flows.settings import Settings
from hotloop.flows.stopping import Best
from hotloop.inputs import InputError, NonNegative, Positive
from hotloop.loop import Chunk

DRAWN = 50_000  # from a flow, to fit a marginal of it


class FitWarning(UserWarning):
    """A result that is doubtful."""


class Keywords(Settings):
    model_config = ConfigDict(extra="forbid")

    lr: Positive = 0.01
    weight_decay: NonNegative = 0.05


def fit(
    samples: Any,
    weights: Any = None,
    names: Sequence[str] | None = None,
    priors: Any = None,
    *,
    prior: Any = None,
    log_likelihood: Any = None,
    seed: int = 0,
    **settings: Any,
) -> Flow:
    """A flow with its `statistics`. A later fit of the same shape compiles nothing.

    Args:
        samples: an array with a row for each, a data frame, a dict, one path or several, or an
            object of anesthetic, GetDist, ArviZ or dynesty. Keep the sampler's order.
        weights: one for each row, or the name of a column.
        names: of an array's columns; or, if they have names, those to fit.
        priors: by name or in order, each as in the recipe, or a frozen distribution of SciPy.
        prior: its samples, in any form that `samples` takes, or a `Flow`.
        log_likelihood: of each row, or the name of a column, for the evidence.
        settings: the recipe's other keys, such as `burn_in` or `layers`.
    """
    paths = _paths(samples)
    is_path, table = bool(paths), readers.read_table(paths) if paths else objects.table_of(samples)
    if names is not None:
        names = [names] if isinstance(names, str) else list(map(str, names))
        if not is_path and objects.has_no_names(samples):
            objects.rename(table, names)
            table.weights = np.ones(len(table))  # a parameter may well be named weight
        settings.setdefault("params", names)
    if isinstance(weights, str):
        settings["weight"] = weights
    elif weights is not None:
        table.weights = _column(table, _aligned(weights, samples), "weights")
    if not isinstance(settings.get("log_weight"), str | None):
        raise InputError("log_weight names a column. For an array, give weights=exp(it - its max)")
    if isinstance(log_likelihood, str):
        log_likelihood = table.columns.pop(table.find(log_likelihood, "log_likelihood"))
    if log_likelihood is not None:
        values = _aligned(log_likelihood, samples)
        others = {n: x for n, x in table.columns.items() if n not in table.matching(LOG_LIKELIHOOD)}
        table.columns = others | {"logL": _column(table, values, "log_likelihood")}
        table.getdist = False
    if priors is not None and not isinstance(priors, Mapping):
        order = settings.get("params") or table.sampled()
        if len(priors) != len(order):
            raise InputError(f"there are {len(priors)} priors for {len(order)} parameters")
        priors = dict(zip(order, priors, strict=True))

    keywords = _checked(settings | {"priors": priors})
    source = os.fspath(prior) if isinstance(prior, os.PathLike) else prior
    flow = fit_chain(*with_prior(keywords.apply(table), source, keywords), keywords, seed)
    warn(flow.statistics.warnings if flow.statistics else [])
    return flow


def marginal(flow: Flow, names: Sequence[str], seed: int = 0) -> Flow:
    """A flow of these parameters alone, fitted to samples. It keeps the prior and the evidence."""
    names = [names] if isinstance(names, str) else list(names)
    if sorted(names) == sorted(flow.names):
        return flow.reordered(names)
    table = objects.from_flow(flow, flow.sample(DRAWN, seed), np.ones(DRAWN))
    keywords, whole = _checked({"params": names, "burn_in": 0}), flow.statistics
    chain = replace(keywords.apply(table), log_evidence=flow.log_evidence)
    if whole:
        chain = replace(chain, cuts=whole.cuts, unconverged=next(iter(whole.faults), None))
    prior = marginal(flow.prior, names, seed + 1) if flow.prior else None
    part = fit_chain(chain, prior, keywords, seed)
    if not (whole and part.statistics):
        return part
    warn([message for message in part.statistics.warnings if message not in whole.warnings])
    messages = list(dict.fromkeys(whole.warnings + part.statistics.warnings))
    summary = replace(part.statistics, log_evidence=whole.log_evidence, warnings=messages)
    return replace(part, statistics=summary.worth(whole.effective_rows))


def savage_dickey(flow: Flow, at: Mapping[str, float], seed: int = 0) -> Estimate:
    """The log Bayes factor of the model that fixes these parameters, against the flow's.

    It holds if their prior is independent of the other parameters'.
    """
    if unknown := [name for name in at if name not in flow.names]:
        raise InputError(f"{flow} has no parameter {unknown[0]}")
    part = marginal(flow, list(at), seed)
    if part.statistics and part.statistics.cuts and not part.prior_offset:
        raise InputError(f"the prior is not the declared one: {'; '.join(part.statistics.cuts)}")
    return limits.log_density_ratio(part, at)


def fit_chain(chain: Chain, prior: Chain | Flow | None, keywords: Keywords, seed: int) -> Flow:
    return fitted(Fitter(chain, prior, keywords, seed), keywords).flow


def fitted(fitter: Fitter, keywords: Keywords) -> Fitted:
    train = trainer(keywords, fitter.seed)
    return fitter.conclude(train("first", *fitter.start(), 1), train)


def trainer(keywords: Keywords, seed: int) -> Callable[[str, Best, Data, float], Chunk]:
    loop = training.loop_with(keywords.patience)

    def train(name: str, best: Best, data: Data, restraint: float) -> Chunk:
        rates = np.float32(keywords.lr), np.float32(keywords.weight_decay) * restraint
        state, key = training.initial(best, rates), jax.random.key(seed)
        *_, last = loop.run(state, data, key, steps=keywords.steps, every=keywords.every)
        return last

    return train


def warn(messages: list[str]) -> None:
    for message in messages:
        warnings.warn(message, FitWarning, stacklevel=3)


def _paths(samples: Any) -> readers.Place | None:
    if isinstance(samples, str | os.PathLike):
        return os.fspath(samples)
    is_list = isinstance(samples, list | tuple) and isinstance(
        next(iter(samples), 0), str | os.PathLike
    )
    return list(map(os.fspath, samples)) if is_list else None


def _aligned(values: Any, samples: Any) -> Any:
    """A series goes with a data frame by their index, as it does in pandas."""
    if not (hasattr(values, "iloc") and hasattr(samples, "iloc")):
        return values
    if values.index.equals(samples.index):
        return values
    if not (values.index.is_unique and samples.index.isin(values.index).all()):
        raise InputError("a series has another index than the samples: give its .to_numpy()")
    return values.loc[samples.index]


def _column(table: Table, values: Any, what: str) -> Any:
    values = np.asarray(values, float)
    if values.ndim == 2 and "chain" in table.columns and len(values) > values.shape[1]:
        values = values.T  # as emcee has them: steps, then walkers
    if values.size != len(table):
        raise InputError(f"{what} has {values.size:,} values, for {len(table):,} rows")
    return values.ravel()


def _checked(settings: dict[str, Any]) -> Keywords:
    try:
        return Keywords.model_validate(settings)
    except ValidationError as error:
        first = error.errors()[0]
        message = first["msg"].removeprefix("Value error, ")
        raise InputError(f"{'.'.join(map(str, first['loc']))}: {message}") from None

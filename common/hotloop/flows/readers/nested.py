"""What a nested run knows beyond its posterior: how its prior volume shrank."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from hotloop.flows.backend import Floats, Integers
from hotloop.flows.chain import Chain, NestedRun
from hotloop.flows.readers.table import LOG_LIKELIHOOD, LOGZERO, Table
from hotloop.flows.results.estimates import Estimate


def live_points(table: Table, weights: Floats) -> Floats | None:
    """Of a nested run. Its likelihood only rises, and its weights show how fast the volume fell."""
    log_l = table.floats(LOG_LIKELIHOOD)
    if log_l is None or (log_l[1:] < log_l[:-1]).any() or not log_l[-1] > log_l[0]:
        return None
    if (live := table.floats("nlive")) is not None:
        return np.maximum(live, 1)
    if (log_x := table.floats("(log|ln)vol")) is not None and (np.diff(log_x) < 0).all():
        return np.maximum(1 / np.expm1(-np.diff(log_x, prepend=2 * log_x[0] - log_x[1])), 1)
    bulk = (weights > 1e-3) & np.isfinite(log_l)
    falls = -np.diff(np.log(weights[bulk]) - log_l[bulk])
    if len(falls) and np.ptp(weights[bulk]) > 0 and 0 < np.percentile(falls, 10) < 0.1:
        return np.full(len(weights), 1 / np.median(falls))
    return None


def with_run(
    chain: Chain,
    table: Table,
    rows: Integers,
    live: Floats,
    chain_of: Callable[[Integers, Floats], Chain],
) -> Chain:
    """The chain of these rows, with the run's evidence and its own prior."""
    weights, run = np.zeros(len(table)), None
    weights[rows] = chain.weights
    error = table.log_evidence_error or _log_evidence_error(weights, live)
    if (log_volumes := _log_volumes(table)) is not None:
        kl = chain.mean(np.log(chain.weights) - log_volumes[rows])
        volumes = np.exp(log_volumes)
        prior = partial(chain_of, np.flatnonzero(volumes > 1e-14), volumes)
        run = NestedRun(Estimate(kl, error), prior)
    chain = replace(chain, log_evidence=_log_evidence(table), log_evidence_error=error)
    return replace(chain, live=live[rows], run=run)


def _log_volumes(table: Table) -> Floats | None:
    """The share of the prior that each row stands for, if the table goes back to the prior."""
    log_x, live = table.floats("(log|ln)vol"), table.floats("nlive")
    if log_x is None and live is not None:
        log_x = -np.cumsum(np.log1p(1 / np.maximum(live, 1)))
    births = table.floats("loglbirth")  # empty, or minus infinity, for a draw from the prior
    if log_x is None or log_x[0] < -0.5 or (births is not None and births[0] > LOGZERO):
        return None
    steps = np.minimum(np.diff(log_x, prepend=0), -1e-12)
    shares = log_x - steps + np.log(-np.expm1(steps))
    return shares - np.logaddexp.reduce(shares)


def _log_evidence(table: Table) -> float | None:
    """dynesty keeps a running value."""
    running = table.floats("(log|ln)z")
    if table.log_evidence is None and running is not None and np.isfinite(running[-1]):
        return float(running[-1])
    return table.log_evidence


def _log_evidence_error(weights: Floats, live: Floats) -> float:
    """Each death shrinks the volume of all later rows by a random factor, and adds to its own."""
    return float(np.linalg.norm((1 - np.cumsum(weights)) / live - weights))

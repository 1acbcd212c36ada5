"""Faults in a chain that would otherwise surface as NaN, or as a wrong density."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotloop.flows.backend import Floats, Integers
from hotloop.flows.chain import Chain, kish_size
from hotloop.flows.clusters import least_rows
from hotloop.flows.priors import Prior
from hotloop.flows.readers.table import Table
from hotloop.inputs import InputError
from hotloop.reading import match_name

MAX_PARAMETERS = 200
LEAST_ROWS = 30  # effective ones
ROUNDING = 1e-6  # relative: a row this far past a bound was on it, until it was written to text


def numbers(column: NDArray[Any]) -> Floats:
    """With NaN for whatever is no number."""
    if column.dtype.kind in "biuf":
        return np.asarray(column, float)
    import pandas as pd

    return np.asarray(pd.to_numeric(column.astype(str).astype(object), errors="coerce"), float)


def weights(table: Table, column: NDArray[Any], *, log: bool) -> Floats:
    """With the largest at 1."""
    values, name = numbers(column), "log-weight" if log else "weight"
    faults = {"NaN, or missing": np.isnan(values), "infinite": values == np.inf}
    for fault, rows in (faults | ({} if log else {"negative": values < 0})).items():
        if rows.any():
            hint = "; if these are logarithms, use log_weight=COLUMN" if fault == "negative" else ""
            raise InputError(f"the {name} is {fault} in {_rows(table, np.flatnonzero(rows))}{hint}")
    if not (values > (-np.inf if log else 0)).any():
        raise InputError("no row has any weight")
    return np.exp(values - values.max()) if log else values / values.max()


def values(table: Table, name: str, prior: Prior, rows: Integers) -> Floats:
    x = numbers(table.columns[name])[rows]
    if (bad := ~np.isfinite(x)).any():
        first = str(table.columns[name][rows[bad][0]])[:40]
        raise InputError(
            f"{name} is not a finite number in {_rows(table, rows[bad])}; the first has {first!r}"
        )
    if prior.periodic:  # a sampler need not wrap what it writes
        around = (x < prior.low) | (x > prior.high)
        x = np.where(around, prior.low + (x - prior.low) % (prior.high - prior.low), x)
    inside = np.clip(x, prior.low, prior.high)
    if (bad := abs(x - inside) > np.minimum(ROUNDING * abs(inside), x.std() / 1000)).any():
        raise InputError(
            f"{name} lies outside its bounds, [{prior.low:g}, {prior.high:g}], in "
            f"{_rows(table, rows[bad])}; the first has {x[bad][0]:g}. Correct them with priors=."
        )
    return inside


def labels(table: Table, name: str, rows: Integers) -> NDArray[Any]:
    column = table.columns[name][rows]
    if (missing := column != column).any():
        raise InputError(f"{name} gives no cluster in {_rows(table, rows[missing])}")
    if column.dtype.kind == "f" and (column == column.round()).all():
        return column.astype(int)
    return column if column.dtype.kind in "iuf" else np.char.strip(column.astype(str))


def require_density(chain: Chain) -> None:
    count, size = len(chain.names), kish_size(chain.weights)
    if count > MAX_PARAMETERS:
        raise InputError(f"it has {count:,} parameters, and the limit is {MAX_PARAMETERS}")
    if size < (least := max(LEAST_ROWS, 2 * least_rows(count))):
        raise InputError(
            f"too few effective samples: its {len(chain.x):,} weighted rows are worth {size:.1f}, "
            f"and a flow of this size needs at least {least}"
        )
    for name, x in zip(chain.names, chain.x.T, strict=True):
        if np.ptp(x) <= 1e-14 * abs(x[0]):
            raise InputError(f"{name} is constant, so it has no density; leave it out of params")
        if (distinct := len(np.unique(x[:: len(x) // 100_000 + 1]))) < 10:
            raise InputError(f"{name} takes only {distinct} values; leave it out of params")

    covariance = np.atleast_2d(np.cov(chain.x.T, aweights=chain.weights))
    std = np.sqrt(np.diag(covariance))
    variances, axes = np.linalg.eigh(covariance / std / std[:, None])
    if variances[0] < 1e-10:  # files keep seven digits or so
        tied = [
            name for name, part in zip(chain.names, axes[:, 0], strict=True) if abs(part) > 1e-3
        ]
        raise InputError(
            f"one of {', '.join(tied)} duplicates the rest, or is a linear function of them, so "
            "they have no joint density; leave it out of params"
        )


def warn_if_short(chain: Chain) -> None:
    if chain.effective_size < max(100, 20 * len(chain.names)):
        chain.warnings.append(
            f"few effective samples: the chain is worth about {chain.effective_size:.0f} "
            f"independent rows, for {len(chain.names)} parameters"
        )


def warn_if_unlike_prior(chain: Chain) -> None:
    for name, x, prior in zip(chain.names, chain.x.T, chain.priors, strict=True):
        if prior.mean is None or prior.std is None:
            continue
        if (far := chain.mean(((x - prior.mean) / prior.std) ** 2) ** 0.5) > 4:
            chain.warnings.append(
                f"{name} lies {far:.0f} standard deviations from its prior's mean. Was the "
                "chain run with that prior? priors= describes a chain, and reweights nothing"
            )


def _rows(table: Table, rows: Integers) -> str:
    """As the user would count them: from 1, without the header, and within each chain's file."""
    column = match_name("chain", table.columns) if table.weights is not None else None

    def place(row: int) -> str:
        if column is None:
            return str(row + 1)
        chains = table.columns[column]
        return f"{(chains[: row + 1] == chains[row]).sum()} of chain {chains[row]}"

    more = f" and {len(rows) - 5:,} more" if len(rows) > 5 else ""
    return f"{'rows' if len(rows) > 1 else 'row'} {', '.join(map(place, rows[:5]))}{more}"

"""Pick a table's parameters, weights and rows, as the user asked."""

import difflib
import re
from dataclasses import replace
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, field_validator

from hotloop.flows.backend import Floats, Integers
from hotloop.flows.chain import Chain, neighbour_lag
from hotloop.flows.clusters import MAX_CLUSTERS
from hotloop.flows.priors import Prior
from hotloop.flows.readers import checks
from hotloop.flows.readers.table import Table
from hotloop.inputs import InputError, NonNegative
from hotloop.reading import match_name

NEGLIGIBLE = 1e-14  # of the largest weight

# Column names, in lower case and without punctuation.
_WEIGHT = "(sample|importance|posterior)?weights?|wts?|multiplicity"
_LOG_WEIGHT = "(log|ln)(weights?|wts?|w)"
_LOG_LIKELIHOOD = "(log|ln)(l|like|likelihood)"
_BOOKKEEPING = re.compile(
    f"{_WEIGHT}|{_LOG_WEIGHT}|{_LOG_LIKELIHOOD}|chain|walker|draw|step|iteration|index|unnamed0|"
    "(log|ln)(z|zerr|vol)|ncall|clusters?|labels?|nlive|loglbirth|chi2.*|minuslog.*|lp|"
    "(log|ln)(p|prob|post|posterior|prior)"
)


class Selection(BaseModel):
    """The recipe's keys that say what to take from the input."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    params: Annotated[list[str], Field(min_length=1)] | None = None
    priors: dict[str, Prior] | None = None
    weight: str | None = None
    log_weight: str | None = None
    burn_in: NonNegative = 0
    test_chains: list[int] = []
    clusters: int | str = "auto"

    @field_validator("params", "test_chains", mode="before")
    @classmethod
    def _one_is_a_list(cls, value: Any) -> Any:
        return [value] if isinstance(value, str | int) else value

    @field_validator("burn_in", mode="before")
    @classmethod
    def _percent_is_a_fraction(cls, value: Any) -> Any:
        if not (isinstance(value, str) and value.endswith("%")):
            return value
        if not 0 <= (fraction := float(value[:-1]) / 100) < 1:
            raise ValueError("should be from 0% to below 100%")
        return fraction

    @field_validator("clusters", mode="before")
    @classmethod
    def _count_or_name(cls, value: Any) -> Any:
        if not isinstance(value, str) and (type(value) is not int or not 0 < value <= MAX_CLUSTERS):
            raise ValueError(f"should be auto, a column of labels, or from 1 to {MAX_CLUSTERS}")
        return value

    def apply(self, table: Table) -> Chain:
        weights, weight_column = self._weights(table)
        labelled = isinstance(self.clusters, str) and self.clusters != "auto"
        label_column = _find(table, str(self.clusters), "clusters") if labelled else None
        names = self._names(table, taken=(weight_column, label_column))
        priors, live = self._priors(table, names), _live_points(table, weights)
        train, test = self._rows(table, weights, nested=live is not None)

        def chain_of(rows: Integers) -> Chain:
            x = np.empty((len(rows), len(names)))
            for column, name, prior in zip(x.T, names, priors, strict=True):
                column[:] = checks.values(table, name, prior, rows)
            shown, shares = tuple(self.params or names), weights[rows] / weights[rows].sum()
            return Chain(shown, x, shares, priors, notes=table.notes, warnings=table.warnings)

        chain = chain_of(train)
        checks.require_density(chain)
        lag = neighbour_lag(chain.x) if live is None else 0
        which = _numbered(table.chains[train])
        if lag > 1 and not table.markov and not which.any():
            table.notes.append(f"The rows were taken as {lag} walkers, written in turn.")
            train = train[np.argsort(train % lag, kind="stable")]
            chain = chain_of(train)
        apart = checks.chains_disagree(chain, which)
        chain = replace(
            chain,
            correlated=table.markov or lag > 0 or apart,
            live=None if live is None else live[train],
            labels=checks.labels(table, label_column, train) if label_column else None,
            log_evidence=table.log_evidence if live is None else _log_evidence(table),
            entropy=table.entropy if len(names) == len(table.columns) else None,
            test=chain_of(test) if len(test) else None,
        )
        checks.warn_if_short(chain)
        checks.warn_if_unlike_prior(chain)
        return chain

    def _weights(self, table: Table) -> tuple[Floats, str | None]:
        """With the largest at 1."""
        if self.weight and self.log_weight:
            raise InputError("set weight or log_weight, not both")
        if chosen := self.weight or self.log_weight:
            name = _find(table, chosen, "weight" if self.weight else "log_weight")
            return checks.weights(table, table.columns[name], log=not self.weight), name
        if table.weights is not None:
            return checks.weights(table, table.weights, log=False), None
        logs = _matching(table, _LOG_WEIGHT)
        names = logs + _matching(table, _WEIGHT)
        found = [checks.weights(table, table.columns[name], log=name in logs) for name in names]
        if not all(np.allclose(other, found[0], 1e-3, 1e-6) for other in found):
            raise InputError(f"{' and '.join(names)} disagree; choose with weight= or log_weight=")
        if found:
            table.notes.append(f"The weights are from the column {names[0]}.")
            return found[0], names[0]
        if "w" in map(str.lower, table.columns) and "w" not in map(str.lower, self.params or ()):
            table.warnings.append(
                "the column w was not taken as the weight; if it is, add weight=w"
            )
        table.notes.append("No column is named weight or log_weight, so all rows count alike.")
        return np.ones(len(next(iter(table.columns.values())))), None

    def _names(self, table: Table, taken: tuple[str | None, ...]) -> list[str]:
        if self.params:
            names = [_find(table, name, "params") for name in self.params]
            if repeated := [name for name in names if names.count(name) > 1]:
                raise InputError(f"params names {repeated[0]} twice")
            return names
        names = [name for name in table.columns if name not in (*taken, *table.derived)]
        skipped = [
            name
            for name in names
            if _BOOKKEEPING.fullmatch(_plain(name)) or checks.is_text(table.columns[name])
        ]
        if skipped and table.weights is None:
            table.notes.append(f"Not taken as parameters: {', '.join(skipped)}.")
        if not (names := [name for name in names if name not in skipped]):
            raise InputError("it has no column of parameters")
        return names

    def _priors(self, table: Table, names: list[str]) -> tuple[Prior, ...]:
        priors = {name: table.priors.get(name, Prior()) for name in table.columns}
        declared = {_find(table, name, "priors"): p for name, p in (self.priors or {}).items()}
        for name, prior in declared.items():
            try:
                priors[name] = prior.within(priors[name])
            except ValueError as error:
                raise InputError(
                    f"priors.{name} does not fit the chain's own bounds, {priors[name]}"
                ) from error
        assumed = [n for n in names if n in table.assumed and n not in declared and priors[n].known]
        if assumed:
            table.notes.append(
                f"The ranges in {table.assumed[assumed[0]]} were taken as uniform priors for "
                f"{', '.join(assumed)}. If they were not, declare the priors with priors=."
            )
        if derived := [name for name in assumed if name in table.derived]:
            table.warnings.append(
                f"the real prior of a derived parameter ({', '.join(derived)}) is seldom uniform "
                "over its range, as KL and BMD take it to be"
            )
        return tuple(priors[name] for name in names)

    def _rows(self, table: Table, weights: Floats, *, nested: bool) -> tuple[Integers, Integers]:
        """For fitting, with each chain in one stretch; and for testing."""
        if self.burn_in and nested:
            raise InputError("a nested run has no burn-in: its weights already see to that")
        if self.burn_in > 1 and self.burn_in % 1:
            raise InputError("burn_in should be a fraction below 1, or a whole number of rows")
        chains, kept = table.chains, np.ones(len(weights), bool)
        for chain in dict.fromkeys(chains.tolist()) if self.burn_in else ():
            rows = np.flatnonzero(chains == chain)
            kept[rows[: int(self.burn_in * (len(rows) if self.burn_in < 1 else 1))]] = False
        kept &= weights > NEGLIGIBLE * weights.max(where=kept, initial=0)
        if missing := [n for n in self.test_chains if not (kept & (chains == n)).any()]:
            raise InputError(f"test_chains names chain {missing[0]}, which has no rows")
        testing = np.isin(chains, self.test_chains)
        if not (kept & ~testing).any():
            raise InputError("burn_in and test_chains leave no rows to fit")
        train = np.flatnonzero(kept & ~testing)
        by_chain = np.argsort(_numbered(chains[train]), kind="stable")
        return train[by_chain], np.flatnonzero(kept & testing)


def _live_points(table: Table, weights: Floats) -> Floats | None:
    """Of a nested run. Its likelihood only rises, and its weights show how fast the volume fell."""
    names = _matching(table, _LOG_LIKELIHOOD)
    if not names or table.columns[names[0]].dtype.kind != "f":
        return None
    log_l = table.columns[names[0]]
    if (log_l[1:] < log_l[:-1]).any():
        return None
    if column := match_name("nlive", table.columns):
        return np.maximum(checks.numbers(table.columns[column]), 1)
    bulk = (weights > 1e-3) & np.isfinite(log_l)
    falls = -np.diff(np.log(weights[bulk]) - log_l[bulk])
    if len(falls) and np.ptp(weights[bulk]) > 0 and 0 < np.percentile(falls, 10) < 0.1:
        return np.full(len(weights), 1 / np.median(falls))
    return None


def _log_evidence(table: Table) -> float | None:
    """dynesty keeps a running value."""
    if table.log_evidence is None and (names := _matching(table, "(log|ln)z")):
        last = float(checks.numbers(table.columns[names[0]])[-1])
        return last if np.isfinite(last) else None
    return table.log_evidence


def _numbered(chains: Any) -> Integers:
    return np.unique(
        chains if chains.dtype.kind in "iuf" else chains.astype(str), return_inverse=True
    )[1]


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def _matching(table: Table, pattern: str) -> list[str]:
    return [name for name in table.columns if re.fullmatch(pattern, _plain(name))]


def _find(table: Table, wanted: str, key: str) -> str:
    if name := match_name(wanted.removesuffix("*"), table.columns):
        return name
    guesses = "".join(
        f" (did you mean {n}?)" for n in difflib.get_close_matches(wanted, table.columns, 1)
    )
    listing = ", ".join(list(table.columns)[:60])
    raise InputError(f"{key} names {wanted}, which is no column{guesses}. It has {listing}")

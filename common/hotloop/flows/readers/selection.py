"""Pick a table's parameters, weights and rows, as the user asked."""

import re
from dataclasses import replace
from typing import Annotated, Any, Literal

import numpy as np
import yaml
from pydantic import BaseModel, ConfigDict, Field, field_validator

from hotloop.flows.backend import Floats, Integers, Mask
from hotloop.flows.chain import Chain, neighbour_lag
from hotloop.flows.clusters import MAX_CLUSTERS
from hotloop.flows.priors import Prior
from hotloop.flows.readers import checks, convergence, likelihoods, nested
from hotloop.flows.readers.burn_in import burn_in
from hotloop.flows.readers.table import LOG_WEIGHT, WEIGHT, Table, numbered
from hotloop.flows.results.estimates import Estimate
from hotloop.inputs import InputError, NonNegative, Positive

NEGLIGIBLE = 1e-14  # of the largest weight


class Selection(BaseModel):
    """The recipe's keys that say what to take from the input."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    params: Annotated[list[str], Field(min_length=1)] | None = None
    priors: dict[str, Prior] | None = None
    weight: str | None = None
    log_weight: str | None = None
    burn_in: NonNegative | Literal["auto"] = "auto"
    test_chains: list[int] = []
    skip_chains: list[int] = []
    temperature: Positive | None = None
    clusters: int | str = "auto"

    @field_validator("params", "test_chains", "skip_chains", mode="before")
    @classmethod
    def _one_is_a_list(cls, value: Any) -> Any:
        value = _parsed(value)
        return [value] if isinstance(value, str | int) else value

    @field_validator("priors", mode="before")
    @classmethod
    def _text_is_a_dict(cls, value: Any) -> Any:
        return _parsed(value)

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
        table.notes += filter(None, [table.others])
        if table.in_unit_cube:
            self._leave_the_cube(table)
        # What the user fits, or gives a prior, is no weight or counter.
        table.parameters |= table.columns.keys() & {*(self.params or ()), *(self.priors or ())}
        weights, weight_column = self._weights(table)
        temperature = self.temperature or table.temperature
        weights = likelihoods.cooled(table, weights, temperature)
        labelled = isinstance(self.clusters, str) and self.clusters != "auto"
        label_column = table.find(str(self.clusters), "clusters") if labelled else None
        names = self._names(table, taken := (weight_column, label_column))
        priors, live = self._priors(table, names), nested.live_points(table, weights)
        train, test = self._rows(table, weights, nested=live is not None)

        def chain_of(rows: Integers, weights: Floats = weights) -> Chain:
            x = np.empty((len(rows), len(names)))
            for column, name, prior in zip(x.T, names, priors, strict=True):
                column[:] = checks.values(table, name, prior, rows)
            shares = weights[rows] / weights[rows].sum()
            return Chain(tuple(names.values()), x, shares, priors)

        chain = chain_of(train)
        checks.require_density(chain)
        lag = neighbour_lag(chain.x) if live is None else 0
        numbers, which = _numbered(table.chains[train])
        if lag > 1 and not table.markov and len(numbers) == 1:
            table.notes.append(f"The rows were taken as {lag} walkers, written in turn.")
            train = train[np.argsort(train % lag, kind="stable")]
            chain, which, numbers = chain_of(train), train % lag, np.arange(1, lag + 1)
        is_markov = live is None and (table.markov or lag > 0 or len(numbers) > 1)
        has_settled = True
        if is_markov and self.burn_in == "auto":
            kept, has_settled = _settled(table, chain.x, train, which, numbers)
            left, which = np.unique(which[kept], return_inverse=True)
            train, numbers = train[kept], numbers[left]
            checks.require_density(chain := chain_of(train))
            if len(test):
                test = test[np.argsort(_numbered(table.chains[test])[1], kind="stable")]
                test = test[
                    _after_burn_in(chain_of(test).x, None, _numbered(table.chains[test])[1])[0]
                ]

        log_likelihood = None
        if set(table.sampled(but=taken)) <= set(names):
            by_name = dict(zip(names, priors, strict=True))
            log_likelihood = likelihoods.of_rows(table, by_name, temperature)
        chain = replace(
            chain,
            labels=checks.labels(table, label_column, train) if label_column else None,
            log_evidence=table.log_evidence,
            log_evidence_error=table.log_evidence_error,
            log_likelihood=None if log_likelihood is None else log_likelihood[train],
            entropy=table.entropy if len(names) == len(table.columns) else None,
            test=chain_of(test) if len(test) else None,
            notes=table.notes,
            assumed=table.assumption,
            warnings=table.warnings,
            latex={shown: table.latex[n] for n, shown in names.items() if n in table.latex},
            cuts=table.cuts + likelihoods.cuts(table, list(names)),
        )
        if live is not None:
            chain = nested.with_run(chain, table, train, live, chain_of)
        if table.prior_share and table.prior_share[0] <= names.keys() and not self.priors:
            chain = replace(chain, prior_offset=Estimate(-np.log(table.prior_share[1]), 1e-3))
        fault = None if has_settled else "the chains have not settled by their half. Run longer"
        if is_markov:
            fault = convergence.disagreement(chain, which, numbers) or fault
        chain = replace(chain, correlated=table.markov or lag > 0 or bool(fault), unconverged=fault)
        checks.warn_if_short(chain)
        checks.warn_if_unlike_prior(chain)
        return chain

    def _leave_the_cube(self, table: Table) -> None:
        priors, cube = self.priors or {}, table.sampled()
        if len(priors) != len(cube) or not all(prior.known for prior in priors.values()):
            raise InputError(
                f"nautilus saves its points in the unit cube, and not the priors. Give all "
                f"{len(cube)}, in their order, as in 'priors={{a:[0,1],b:{{mean:0,std:2}}}}'"
            )
        shares = [table.columns.pop(name) for name in cube]
        values = {n: p.quantile(x) for (n, p), x in zip(priors.items(), shares, strict=True)}
        table.columns, table.parameters = values | table.columns, set(priors)
        table.in_unit_cube = False

    def _weights(self, table: Table) -> tuple[Floats, str | None]:
        """With the largest at 1."""
        if self.weight and self.log_weight:
            raise InputError("set weight or log_weight, not both")
        if chosen := self.weight or self.log_weight:
            name = table.find(chosen, "weight" if self.weight else "log_weight")
            return checks.weights(table, table.columns[name], log=not self.weight), name
        if table.weights is not None:
            return checks.weights(table, table.weights, log=False), None
        logs = table.matching(LOG_WEIGHT)
        names = logs + table.matching(WEIGHT)
        found = [checks.weights(table, table.columns[name], log=name in logs) for name in names]
        if not all(np.allclose(other, found[0], 1e-3, 1e-6) for other in found):
            raise InputError(f"{' and '.join(names)} disagree; choose with weight= or log_weight=")
        if found and table.matching("draw") and (checks.numbers(table.columns[names[0]]) % 1).any():
            raise InputError(
                f"{names[0]} could be the rows' weights, or a variable of the model. Say which: "
                f"{'log_' * (names[0] in logs)}weight={names[0]}, or list it in params"
            )
        if found:
            table.notes.append(f"The weights are from the column {names[0]}.")
            return found[0], names[0]
        if "w" in map(str.lower, table.columns) and "w" not in map(
            str.lower, [*(self.params or ()), *(self.priors or ())]
        ):
            table.warnings.append(
                "the column w was not taken as the weight; if it is, add weight=w"
            )
        table.notes.append("No column is named weight or log_weight, so all rows count alike.")
        return np.ones(len(table)), None

    def _names(self, table: Table, taken: tuple[str | None, ...]) -> dict[str, str]:
        """The columns to fit, and the name that the user has for each."""
        if not self.params:
            sampled = table.sampled(but=taken)
            skipped = [n for n in table.columns if n not in (*sampled, *taken, *table.derived)]
            if skipped and table.weights is None:
                table.notes.append(f"Not taken as parameters: {', '.join(skipped)}.")
            if not sampled:
                raise InputError("it has no column of parameters")
            is_one_matrix = table.aliases == dict(zip(numbered(len(sampled)), sampled, strict=True))
            return dict(zip(sampled, table.aliases if is_one_matrix else sampled, strict=True))
        names: dict[str, str] = {}
        for wanted in self.params:
            for name in (found := table.find_all(wanted, "params")):
                if name in names:
                    raise InputError(f"params names {name} twice")
                names[name] = wanted if len(found) == 1 else name
        return names

    def _priors(self, table: Table, names: dict[str, str]) -> tuple[Prior, ...]:
        priors = {name: table.priors.get(name, Prior()) for name in table.columns}
        given = (self.priors or {}).items()
        declared = {name: p for wanted, p in given for name in table.find_all(wanted, "priors")}
        for name, prior in declared.items():
            try:
                priors[name] = prior.within(priors[name])
            except ValueError as error:
                raise InputError(
                    f"priors.{name} does not fit the chain's own bounds, {priors[name]}"
                ) from error
        for name in names:
            if priors[name].periodic and not np.isfinite(priors[name].high - priors[name].low):
                raise InputError(f"{name} is periodic, so its prior needs a min and a max")
        assumed = [n for n in names if n in table.assumed and n not in declared and priors[n].known]
        if assumed:
            table.assumption = (
                f"The ranges in {table.assumed[assumed[0]]} were taken as uniform priors for "
                f"{', '.join(assumed)}. If they were not, declare the priors with priors=."
            )
            table.notes.append(table.assumption)
        if derived := [name for name in assumed if name in table.derived]:
            table.cuts.append(
                f"the prior of a derived parameter ({', '.join(derived)}) is seldom uniform"
            )
        return tuple(priors[name] for name in names)

    def _rows(self, table: Table, weights: Floats, *, nested: bool) -> tuple[Integers, Integers]:
        """For fitting, with each chain in one stretch; and for testing."""
        part = 0 if self.burn_in == "auto" else self.burn_in
        if part and nested:
            raise InputError("a nested run has no burn-in: its weights already see to that")
        if part > 1 and part % 1:
            raise InputError("burn_in should be a fraction below 1, or a whole number of rows")
        chains, kept = table.chains, np.ones(len(weights), bool)
        for chain in dict.fromkeys(chains.tolist()) if part else ():
            rows = np.flatnonzero(chains == chain)
            kept[rows[: int(part * (len(rows) if part < 1 else 1))]] = False
        kept &= weights > NEGLIGIBLE * weights.max(where=kept, initial=0)
        for key in ("test_chains", "skip_chains"):
            if missing := [n for n in getattr(self, key) if not (kept & (chains == n)).any()]:
                raise InputError(f"{key} names chain {missing[0]}, which has no rows")
        kept &= ~np.isin(chains, self.skip_chains)
        testing = np.isin(chains, self.test_chains)
        if not (kept & ~testing).any():
            raise InputError("burn_in, skip_chains and test_chains leave no rows to fit")
        train = np.flatnonzero(kept & ~testing)
        by_chain = np.argsort(_numbered(chains[train])[1], kind="stable")
        return train[by_chain], np.flatnonzero(kept & testing)


def _settled(
    table: Table, x: Floats, rows: Integers, which: Integers, numbers: Any
) -> tuple[Mask, bool]:
    """Without stuck chains and burn-in; and whether the rest are in equilibrium."""
    log_p = likelihoods.log_posterior(table, rows)
    is_stuck = convergence.stuck(x, log_p, which)
    kept = ~is_stuck[which]
    if is_stuck.any():
        names = ", ".join(convergence.listed(numbers[is_stuck]))
        table.notes.append(f"Left out as stuck: chain {names}, of {len(numbers)}.")
    others = x[kept], None if log_p is None else log_p[kept], _numbered(which[kept])[1]
    late, has_settled = _after_burn_in(*others)
    kept[kept] = late
    if not late.all():
        table.notes.append(f"Cut as burn-in: the first {(~late).sum():,} of {len(late):,} rows.")
    return kept, has_settled


def _after_burn_in(x: Floats, log_p: Floats | None, which: Integers) -> tuple[Mask, bool]:
    cuts, has_settled = burn_in(x, log_p, which)
    return np.arange(len(x)) - np.searchsorted(which, which) >= cuts[which], has_settled


def _numbered(chains: Any) -> tuple[Any, Integers]:
    return np.unique(
        chains if chains.dtype.kind in "iuf" else chains.astype(str), return_inverse=True
    )


def _parsed(value: Any) -> Any:
    """Hydra leaves a list or a dict as text, if it has a name such as theta[0]."""
    if not (isinstance(value, str) and value.startswith(("[", "{"))):
        return value
    text = re.sub(r"""(?<![\w."'])\w[\w.]*\[[\w, ]+\]""", r'"\g<0>"', value).replace(":", ": ")
    try:
        return yaml.load(text, yaml.BaseLoader if value.startswith("[") else yaml.SafeLoader)
    except yaml.YAMLError as error:
        raise ValueError("has brackets or quotes that do not pair up") from error

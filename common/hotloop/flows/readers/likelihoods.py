"""What a table's likelihoods and ranges say: its temperature, and cuts in its prior."""

from collections.abc import Mapping

import numpy as np

from hotloop.flows.backend import Floats, Integers
from hotloop.flows.priors import Prior
from hotloop.flows.readers import checks
from hotloop.flows.readers.table import LOG_LIKELIHOOD, LOG_POSTERIOR, LOGZERO, Table
from hotloop.inputs import InputError


def cooled(table: Table, weights: Floats, temperature: float) -> Floats:
    """The rows follow posterior ** (1 / temperature), whose logarithm the sampler wrote."""
    if temperature == 1:
        return weights
    log_tempered = table.floats(LOG_LIKELIHOOD if table.getdist else LOG_POSTERIOR)
    if log_tempered is None:
        raise InputError("cooling needs the tempered log-posterior, in a column named logP")
    log_l = None if table.getdist else table.floats(LOG_LIKELIHOOD)
    if log_l is not None and np.std(log_tempered - log_l) < 0.1 * np.std(
        log_tempered - log_l / temperature
    ):
        table.notes.append("logP follows logL, so it was taken as not tempered.")
        log_tempered = log_tempered / temperature
    if temperature < 1:
        table.warnings.append(f"temperature={temperature:g} is below 1. Is it β, which is 1 / T?")
    table.notes.append(f"The chain was cooled from a temperature of {temperature:g}.")
    log_weights = np.full(len(weights), -np.inf)
    kept = weights > 0
    log_weights[kept] = np.log(weights[kept]) + (temperature - 1) * log_tempered[kept]
    return checks.weights(table, log_weights, log=True)


def log_posterior(table: Table, rows: Integers) -> Floats | None:
    """Or else the log-likelihood, if the sampler wrote either for all these rows."""
    for pattern in f"{LOG_POSTERIOR}|post|lp", LOG_LIKELIHOOD:
        if (found := table.floats(pattern)) is not None and np.isfinite(found[rows]).all():
            return found[rows]
    return None


def of_rows(table: Table, priors: Mapping[str, Prior], temperature: float) -> Floats | None:
    """The log-likelihood. GetDist's has the temperature and the Gaussian priors in it."""
    log_l = table.floats(LOG_LIKELIHOOD)
    if log_l is None or not table.getdist:
        return log_l
    log_l = log_l * temperature
    for name, prior in priors.items():
        if prior.mean is not None and prior.std:
            log_l = (
                log_l + ((checks.numbers(table.columns[name]) - prior.mean) / prior.std) ** 2 / 2
            )
    return log_l


def cuts(table: Table, fitted: list[str]) -> list[str]:
    """Signs that the sampler kept out of a part of the box."""
    found = []
    ranges = {name: prior for name, prior in table.priors.items() if name in table.derived}
    # A floor of zero is how files note that a quantity is positive by nature.
    ranged = [n for n, p in ranges.items() if p.max is not None or p.min not in (None, 0)]
    if ranged := [name for name in ranged if name not in fitted]:
        found.append(f"there is a range on the derived {', '.join(ranged)}")
    log_l = table.floats(LOG_LIKELIHOOD)
    if log_l is not None and (log_l <= LOGZERO).any():
        found.append("the likelihood is zero in a region")
    return found

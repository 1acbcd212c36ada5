"""A fit's results: for result.json, and for the terminal."""

from typing import Any

import numpy as np
from tabulate import tabulate

from hotloop.flows.ensemble import Ensemble
from hotloop.flows.priors import Prior
from hotloop.flows.results import limits
from hotloop.flows.results.estimates import mean_and_std
from hotloop.flows.results.statistics import Statistics

AT_A_BOUND = 0.15  # standard deviations from it to the end of the 95% interval


def result(ensemble: Ensemble, statistics: Statistics) -> dict[str, Any]:
    chain = ensemble.chain
    samples = ensemble.layout.unwrapped(statistics.samples, chain.bounds)
    record: dict[str, Any] = {
        "params": chain.names,
        "mean": samples.mean(0),
        "std": samples.std(0),
        "priors": _priors(ensemble, statistics),
        "rows": len(chain.x),
        "effective_rows": round(chain.effective_size),
        "clusters": {
            c.name: mass for c, mass in zip(ensemble.clusters, ensemble.masses, strict=True)
        },
    }
    for name in ("valid_nll", "gain", "kl", "bmd", "log_evidence"):
        if estimate := getattr(statistics, name):
            record |= estimate.entries(name)
    optional = {
        "intervals": _intervals(ensemble),
        "bmd_of_samples": statistics.bmd_of_samples,
        "test_nll": statistics.test_nll,
        "exact_entropy": chain.entropy,
        "nested_kl": chain.run.kl.value if chain.run else None,
    }
    record |= {name: value for name, value in optional.items() if value is not None}
    notes = chain.notes + statistics.notes
    return record | {"notes": notes, "warnings": chain.warnings + statistics.warnings}


def summary(ensemble: Ensemble, statistics: Statistics) -> str:
    chain, priors, rows = ensemble.chain, _priors(ensemble, statistics), []
    columns = (ensemble.layout.unwrapped(x, chain.bounds).T for x in (chain.x, statistics.samples))
    intervals = _intervals(ensemble) or {}
    for name, prior, x, drawn in zip(chain.names, priors, *columns, strict=True):
        mean, std = mean_and_std(x, chain.weights)
        both = moments(mean, std, std), moments(drawn.mean(), drawn.std(), std)
        bounds = chain.priors[chain.names.index(name)]
        credible = _credible(intervals[name], bounds, std) if intervals else ""
        rows.append([name, *both, credible, prior])
    table = tabulate(rows, ["parameter", "chain", "flow", "95%", "prior"], disable_numparse=True)

    masses = ", ".join(
        f"{c.name}: {m:.1%}" for c, m in zip(ensemble.clusters, ensemble.masses, strict=True)
    )
    exact = f"; the exact entropy is {chain.entropy:.3f}" if chain.entropy else ""
    test = None if statistics.test_nll is None else f"{statistics.test_nll:.3f}"
    figures = {
        "rows": f"{len(chain.x):,}, worth {chain.effective_size:,.0f} independent ones",
        "clusters": masses if len(ensemble.masses) > 1 else None,
        "held-out NLL": f"{statistics.valid_nll} nats{exact}",
        "gain over the untrained Gaussian": f"{statistics.gain} nats",
        "NLL of the test chains": test,
        "KL divergence": statistics.kl and f"{statistics.kl} nats",
        "model dimensionality": statistics.bmd,
        "log evidence": statistics.log_evidence,
    }
    lines = tabulate([row for row in figures.items() if row[1]], tablefmt="plain")
    return "\n".join(["", table, "", lines, "", *chain.notes, *statistics.notes])


def moments(mean: float, std: float, scale: float) -> str:
    return f"{_rounded(mean, scale)} ± {std:.3g}"


def _rounded(value: float, scale: float) -> str:
    return f"{value:.{max(int(np.log10(abs(value) / scale + 1)), 0) + 3}g}"


def _intervals(ensemble: Ensemble) -> dict[str, dict[str, float]] | None:
    """Of the chain's own rows, so they hold however well the flow fits."""
    if (chain := ensemble.chain).unconverged:
        return None
    columns = ensemble.layout.unwrapped(chain.x, chain.bounds).T
    return {name: limits.of_chain(chain, x) for name, x in zip(chain.names, columns, strict=True)}


def _credible(found: dict[str, float], prior: Prior, std: float) -> str:
    """A limit, where the posterior lies against one bound."""
    low, high = found["low_95"], found["high_95"]
    gaps = (low - prior.low) / std, (prior.high - high) / std
    if not prior.periodic and min(gaps) < AT_A_BOUND < max(gaps) / 3:
        sign, limit = ("<", "upper") if gaps[0] < gaps[1] else (">", "lower")
        return f"{sign} {_rounded(found[f'{limit}_limit_95'], std)}"
    return f"{_rounded(low, std)} to {_rounded(high, std)}"


def _priors(ensemble: Ensemble, statistics: Statistics) -> list[str]:
    """A KL without a declared density is relative to samples of the prior."""
    texts = [str(prior) for prior in ensemble.chain.priors]
    return (
        [text.replace("unknown", "sampled") for text in texts] if statistics.unchecked_kl else texts
    )

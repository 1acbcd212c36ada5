"""A fit's results: for result.json, and for the terminal."""

from typing import Any

import numpy as np
from tabulate import tabulate

from hotloop.flows.ensemble import Ensemble
from hotloop.flows.results.estimates import mean_and_std
from hotloop.flows.results.statistics import Statistics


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
    for name, prior, x, drawn in zip(chain.names, priors, *columns, strict=True):
        mean, std = mean_and_std(x, chain.weights)
        both = moments(mean, std, std), moments(drawn.mean(), drawn.std(), std)
        rows.append([name, *both, prior])
    table = tabulate(rows, ["parameter", "chain", "flow", "prior"], disable_numparse=True)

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
    digits = max(int(np.log10(abs(mean) / scale + 1)), 0) + 3
    return f"{mean:.{digits}g} ± {std:.3g}"


def _priors(ensemble: Ensemble, statistics: Statistics) -> list[str]:
    """A KL without a declared density is relative to samples of the prior."""
    texts = [str(prior) for prior in ensemble.chain.priors]
    return [text.replace("unknown", "sampled") for text in texts] if statistics.kl else texts

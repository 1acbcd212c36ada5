"""A fit's results: for result.json, and for the terminal."""

from typing import Any

import numpy as np
from tabulate import tabulate

from hotloop.flows.ensemble import Ensemble
from hotloop.flows.statistics import Statistics


def result(ensemble: Ensemble, statistics: Statistics) -> dict[str, Any]:
    chain = ensemble.chain
    record: dict[str, Any] = {
        "params": chain.names,
        "mean": statistics.samples.mean(0),
        "std": statistics.samples.std(0),
        "priors": [str(prior) for prior in chain.priors],
        "rows": len(chain.x),
        "effective_rows": round(chain.effective_size),
        "clusters": {
            c.name: mass for c, mass in zip(ensemble.clusters, ensemble.masses, strict=True)
        },
    }
    for name in ("valid_nll", "gain", "kl", "bmd"):
        if estimate := getattr(statistics, name):
            record |= {name: estimate.value, f"{name}_error": estimate.error}
    optional = {
        "bmd_of_samples": statistics.bmd_of_samples,
        "test_nll": statistics.test_nll,
        "exact_entropy": chain.entropy,
        "log_evidence": chain.log_evidence,
    }
    record |= {name: value for name, value in optional.items() if value is not None}
    notes = chain.notes + _why_no_kl(ensemble)
    return record | {"notes": notes, "warnings": chain.warnings + statistics.warnings}


def summary(ensemble: Ensemble, statistics: Statistics) -> str:
    chain, samples = ensemble.chain, statistics.samples
    rows = []
    for name, prior, x, drawn in zip(chain.names, chain.priors, chain.x.T, samples.T, strict=True):
        std = chain.mean((x - chain.mean(x)) ** 2) ** 0.5
        both = _moments(chain.mean(x), std, std), _moments(drawn.mean(), drawn.std(), std)
        rows.append([name, *both, str(prior)])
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
    }
    lines = tabulate([row for row in figures.items() if row[1]], tablefmt="plain")
    return "\n".join(["", table, "", lines, "", *chain.notes, *_why_no_kl(ensemble)])


def _moments(mean: float, std: float, scale: float) -> str:
    digits = max(int(np.log10(abs(mean) / scale + 1)), 0) + 3
    return f"{mean:.{digits}g} ± {std:.3g}"


def _why_no_kl(ensemble: Ensemble) -> list[str]:
    chain = ensemble.chain
    unknown = [n for n, prior in zip(chain.names, chain.priors, strict=True) if not prior.known]
    if not unknown:
        return []
    return [
        f"KL and BMD are missing, since no prior that integrates to 1 is known for "
        f"{', '.join(unknown)}, and samples cannot reveal it. Declare it, as in "
        f"'priors={{{unknown[0]}:[MIN,MAX]}}' or 'priors={{{unknown[0]}:{{mean:M,std:S}}}}'."
    ]

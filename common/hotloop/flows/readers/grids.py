"""A posterior on a grid, as samples: a flow would take the grid's own lines for structure."""

from dataclasses import replace

import numpy as np

from hotloop.flows.chain import resampled
from hotloop.flows.priors import Prior
from hotloop.flows.readers import checks
from hotloop.flows.readers.table import Table
from hotloop.flows.results.estimates import mean_and_std
from hotloop.inputs import InputError

DRAWN = 10_000
WIDEST = 0.7  # standard deviations between points, at which a cell lowers the KL by 0.02


def spread(table: Table) -> Table:
    """Points drawn by weight, each from anywhere in its cell. `post` gives the evidence."""
    assert table.weights is not None
    generator, weights, columns = np.random.default_rng(0), table.weights.copy(), {}
    axes = {name: checks.numbers(table.columns[name]) for name in table.sampled()}
    cells = {}
    for name, x in axes.items():
        lines = np.unique(x.round(12))
        step = np.median(np.diff(lines)) if len(lines) > 1 else np.inf
        if not step < WIDEST * mean_and_std(x, table.weights)[1]:
            raise InputError(f"its grid is too coarse in {name} to show the posterior's shape")
        prior = table.priors.get(name, Prior())
        cells[name] = np.clip([x - step / 2, x + step / 2], prior.low, prior.high)
        weights *= np.diff(cells[name], axis=0)[0]
    rows = generator.permutation(resampled(weights, DRAWN, generator))
    for name, (low, high) in cells.items():
        columns[name] = generator.uniform(low[rows], high[rows])
    has_prior = "prior" in table.columns  # or its posterior lacks the prior's constant
    peak = np.nanmax(checks.numbers(table.columns["post"]))
    note = f"The grid's {len(table):,} points gave {DRAWN:,} samples, and only of what was varied."
    return replace(
        table,
        columns=columns,
        weights=np.ones(DRAWN),
        log_evidence=float(peak + np.log(weights.sum())) if has_prior else None,
        notes=[*table.notes, note],
    )

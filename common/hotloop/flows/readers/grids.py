"""A posterior on a grid, as samples: a flow would take the grid's own lines for structure."""

from dataclasses import replace

import numpy as np

from hotloop.flows.backend import Floats, Integers
from hotloop.flows.chain import resampled
from hotloop.flows.priors import Prior
from hotloop.flows.readers import checks
from hotloop.flows.readers.table import Table
from hotloop.inputs import InputError

DRAWN = 10_000
WIDEST = 1.0  # standard deviations between points


def spread(table: Table) -> Table:
    """Points drawn by weight, each from anywhere in its cell. `post` gives the evidence."""
    assert table.weights is not None
    generator, weights, columns = np.random.default_rng(0), table.weights.copy(), {}
    axes = {name: checks.numbers(table.columns[name]) for name in table.sampled()}
    covariance = np.atleast_2d(np.cov([*axes.values()], aweights=weights, bias=True))
    widths = np.maximum(np.diag(np.linalg.pinv(covariance)), 1e-300) ** -0.5  # given the others
    places = np.array([np.unique(x.round(12), return_inverse=True)[1] for x in axes.values()])
    cells = {}
    for axis, (name, x) in enumerate(axes.items()):
        step = np.ptp(x) / max(places[axis].max(), 1)
        if not 0 < step < WIDEST * min(widths[axis], covariance[axis, axis] ** 0.5):
            raise InputError(f"its grid is too coarse in {name} to show the posterior's shape")
        weights = _sharpened(weights, places, axis)
        prior = table.priors.get(name, Prior())
        cells[name] = np.clip([x - step / 2, x + step / 2], prior.low, prior.high)
    weights *= np.prod([high - low for low, high in cells.values()], axis=0)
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


def _sharpened(weights: Floats, places: Integers, axis: int) -> Floats:
    """Less the blur that a cell's width adds along this axis, to second order."""
    order = np.lexsort([places[axis], *np.delete(places, axis, 0)])
    follows = np.diff(places[axis, order]) == 1
    inner = 1 + np.flatnonzero(follows[:-1] & follows[1:])
    before, own, after = (order[inner + shift] for shift in (-1, 0, 1))
    sharper = weights.copy()
    sharper[own] -= (weights[before] - 2 * weights[own] + weights[after]) / 24
    return np.maximum(sharper, 0)

"""Chains and flows that several tests share."""

from dataclasses import replace

import numpy as np
import pytest

from hotloop.flows import readers
from hotloop.flows.flow import Flow, Members
from hotloop.flows.layout import Layout
from hotloop.flows.maf import MAF
from hotloop.flows.priors import Prior
from hotloop.flows.readers.table import Table
from hotloop.flows.truncated import TruncatedMAF
from support import ROOT

RECIPE = ROOT / "recipes" / "flow.py"
REAL = ROOT.parent / "shared" / "data" / "chains"
needs_real_chains = pytest.mark.skipif(not REAL.is_dir(), reason="the real chains are not here")


def fits(test):
    """Marks a test that trains flows to their end."""
    return pytest.mark.slow(pytest.mark.optimized(test))


def chain_of(x, weights=None, extra=None, **selection):
    columns = dict(zip("abcdefgh", np.reshape(x, (len(x), -1)).T, strict=False))
    selection = readers.Selection(params=list(columns), **selection)
    return selection.apply(Table(columns | (extra or {}), weights))


def read(path, **selection):
    return readers.read(str(path), readers.Selection(**selection))


def random_flow(priors, *, bins=0, clusters=1, ensemble=1, seed=0):
    """Far from the identity, unlike one that has yet to be trained."""
    generator, size = np.random.default_rng(seed), len(priors)
    maf, members = MAF(size, 3, 8, bins), (clusters, ensemble)
    return Flow(
        tuple("abcdefgh"[:size]),
        tuple(map(Prior.model_validate, priors)),
        None,
        maf,
        generator.dirichlet([5] * clusters),
        generator.uniform(0.2, 0.8, (clusters, size)),
        generator.uniform(0.3, 0.6, (clusters, size)),
        Members(
            generator.normal(0, 0.1, (*members, size, 1)),
            0.6 * np.eye(size) + np.tril(generator.normal(0, 0.1, (*members, size, size)), -1),
            generator.normal(0, 0.15, (*members, *maf.shape)).astype(np.float32),
        ),
    )


def random_truncated_flow(priors, truncated, *, seed=0, **shape):
    """`truncated` lists columns, with the periodic ones first."""
    flow, generator = random_flow(priors, seed=seed, **shape), np.random.default_rng(seed)
    seams = {i: prior.low + 0.3 for i, prior in enumerate(flow.priors) if prior.periodic}
    count, circular = len(truncated), len(seams.keys() & truncated)
    maf = MAF(len(priors) - count, 2, 8, 0, count + circular) if count < len(priors) else None
    model = TruncatedMAF(count, circular, 3, 8, maf)
    mean, cholesky, params = flow.members
    linear = np.arange(len(priors)) >= circular
    cholesky = cholesky * (np.outer(linear, linear) | np.eye(len(priors), dtype=bool))
    params = generator.normal(0, 0.2, (*params.shape[:2], *model.shape))
    half_open = [i for i in truncated if flow.priors[i].max is None]
    layout = Layout(tuple(truncated), circular, seams, poles=dict.fromkeys(half_open, -1.0))
    flow = replace(flow, scale=flow.scale / (1 + 2 * bool(half_open)))  # to keep its tail short
    return replace(flow, maf=model, layout=layout, members=Members(mean, cholesky, params))


def write_nested(root, peak, seed, *, forbidden=False, live=300):
    """A perfect run of a normal likelihood, 0.1 wide, in the square ±1, or in half of it."""
    generator = np.random.default_rng(seed)

    def log_l(x):
        inside = -((x - peak) ** 2).sum(-1) / 0.02 - np.log(0.02 * np.pi)
        return np.where(forbidden & (x.sum(-1) > 0), -1e30, inside)

    drawn = generator.uniform(-1, 1, (live * (1 + forbidden), 2))
    rows = np.column_stack([drawn, log_l(drawn), np.full(len(drawn), -1e30)])
    dead, alive = list(rows[rows[:, 2] == -1e30]), rows[rows[:, 2] > -1e30]
    for _ in range(10 * live):
        dead.append(worst := alive[place := alive[:, 2].argmin()].copy())
        radius = np.hypot(*(worst[:2] - peak))
        ends = np.maximum(np.subtract(peak, radius), -1), np.minimum(np.add(peak, radius), 1)
        new = generator.uniform(*ends, (60, 2))
        new = new[log_l(new) > worst[2]][0]
        alive[place] = *new, log_l(new), worst[2]
    np.savetxt(f"{root}_dead-birth.txt", np.vstack([dead, alive[alive[:, 2].argsort()]]))
    root.with_name(f"{root.name}.paramnames").write_text("a \\alpha\nb \\beta\n")
    root.with_name(f"{root.name}.ranges").write_text("a -1 1\nb -1 1\n")
    return root


def write_getdist(root, x, weights, numbers=(1,), names="abc"):
    table = np.column_stack([weights, np.arange(len(x)) % 7, x])
    for number, part in zip(numbers, np.array_split(table, len(numbers)), strict=True):
        np.savetxt(f"{root}_{number}.txt", part)
    root.with_name(f"{root.name}.paramnames").write_text("".join(f"{n}\tx_{n[0]}\n" for n in names))
    return root

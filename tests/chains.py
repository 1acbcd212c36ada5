"""Chains and flows that several tests share."""

import numpy as np
import pytest

from hotloop.flows import readers
from hotloop.flows.flow import Flow, Members
from hotloop.flows.maf import MAF
from hotloop.flows.priors import Prior
from hotloop.flows.readers.table import Table
from support import ROOT

RECIPE = ROOT / "recipes" / "flow.py"
REAL = ROOT.parent / "shared" / "data" / "chains"
needs_real_chains = pytest.mark.skipif(not REAL.is_dir(), reason="the real chains are not here")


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


def write_getdist(root, x, weights, numbers=(1,), names="abc"):
    table = np.column_stack([weights, np.arange(len(x)) % 7, x])
    for number, part in zip(numbers, np.array_split(table, len(numbers)), strict=True):
        np.savetxt(f"{root}_{number}.txt", part)
    root.with_name(f"{root.name}.paramnames").write_text("".join(f"{n}\tx_{n[0]}\n" for n in names))
    return root

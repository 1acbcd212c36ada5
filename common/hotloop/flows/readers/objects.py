"""Samples in memory: arrays, data frames, dicts, and the objects of the field's libraries.

Each is known by what it can do, so none of those libraries has to be installed.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from hotloop.flows.backend import Floats
from hotloop.flows.flow import Flow
from hotloop.flows.readers import arrays, samplers
from hotloop.flows.readers.declared import add_cobaya, add_getdist_names, add_getdist_ranges
from hotloop.flows.readers.table import Table, columns_of, named
from hotloop.inputs import InputError


def table_of(samples: Any) -> Table:
    if hasattr(samples, "getParamNames"):
        return _from_getdist(samples)
    if hasattr(samples, "get_weights"):
        return samplers.from_anesthetic(samples)
    if hasattr(samples, "columns"):
        names = [n if isinstance(n, str) else f"x{n}" for n in samples.columns]
        return Table(named(names, columns_of(samples)))
    if hasattr(samples, "importance_weights") and hasattr(samples, "asdict"):  # dynesty's Results
        keys = "samples", "logl", "logwt", "logvol", "logz"
        return arrays.from_arrays({key: np.asarray(samples[key]) for key in keys})
    if hasattr(samples, "posterior"):  # ArviZ's InferenceData, or bilby's Result
        return table_of(samples.posterior)
    if hasattr(samples, "data_vars"):
        return from_xarray(samples)
    if isinstance(samples, Mapping):
        return arrays.from_arrays({str(name): np.asarray(x) for name, x in samples.items()})
    return arrays.from_array(np.asarray(samples))


def from_flow(flow: Flow, x: Floats, weights: Floats | None = None) -> Table:
    """Points in the flow's parameters, with its priors and labels."""
    priors = dict(zip(flow.names, flow.priors, strict=True))
    columns = dict(zip(flow.names, x.T, strict=True))
    return Table(columns, weights, set(flow.names), priors=priors, latex=flow.latex)


def has_no_names(samples: Any) -> bool:
    if isinstance(samples, np.ndarray | jax.Array):
        return not samples.dtype.names
    if hasattr(samples, "columns"):
        return all(isinstance(name, int) for name in samples.columns)
    return isinstance(samples, list | tuple)


def rename(table: Table, names: Sequence[str]) -> None:
    """Give an array's columns their names."""
    chains = {"chain": table.columns.pop("chain")} if "chain" in table.columns else {}
    if len(names) != len(table.columns):
        raise InputError(f"there are {len(names)} names for {len(table.columns)} columns")
    table.columns = named(list(names), list(table.columns.values())) | chains
    table.parameters = set(names)


def from_xarray(posterior: Any) -> Table:
    """Its chains keep their numbers, which ArviZ counts from 0."""
    if not {"chain", "draw"} <= set(posterior.sizes):
        raise InputError("its posterior should have the dimensions chain and draw")
    variables = {
        str(name): x.transpose("chain", "draw", ...)
        for name, x in posterior.data_vars.items()
        if {"chain", "draw"} <= set(x.dims)
    }
    arrays.require_small(shapes := {name: x.shape for name, x in variables.items()})
    axes = posterior.sizes["chain"], posterior.sizes["draw"]
    table, _ = arrays.from_variables(shapes, lambda name: variables[name].to_numpy(), axes)
    table.weights = np.ones(len(table))
    table.parameters = set(table.columns) - {"chain"}
    table.columns["chain"] = posterior["chain"].to_numpy().repeat(axes[1])
    if unused := [str(name) for name in posterior.data_vars if name not in variables]:
        table.notes.append(f"Not read, as they have no row for each sample: {', '.join(unused)}.")
    return table


def _from_getdist(samples: Any) -> Table:
    names = samples.getParamNames()
    table = Table(named(names.list(), list(samples.samples.T)), samples.weights, getdist=True)
    table.parameters = {name for name in names.list() if name not in names.getDerivedNames()}
    if samples.loglikes is not None:
        table.columns["logL"] = -samples.loglikes
    if (starts := samples.chain_offsets) is not None and starts[-1] == len(table):
        table.columns["chain"] = np.arange(1, len(starts)).repeat(np.diff(starts))
    add_getdist_names(table, names)
    add_getdist_ranges(table, samples.ranges, "its ranges")
    if names.info_dict:
        add_cobaya(table, names.info_dict)
    table.temperature = samples.properties.float("temperature", 1) if samples.properties else 1
    return table

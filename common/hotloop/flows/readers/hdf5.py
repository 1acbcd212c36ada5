"""HDF5 files: ArviZ's netCDF, bilby's results, and emcee's and nautilus's own."""

from pathlib import Path
from typing import Any

import numpy as np

from hotloop.flows.readers import arrays, bilby, objects
from hotloop.flows.readers.table import Table, numbered
from hotloop.inputs import InputError, first_line

SIGNATURE = b"\x89HDF"


def read(path: Path) -> Table:
    try:
        import h5netcdf  # noqa: F401
        import h5py
        import xarray
    except ImportError as error:
        raise InputError("an HDF5 file needs more: pip install h5netcdf h5py xarray") from error
    try:
        with h5py.File(path, locking=False) as file:  # the sampler may still be running
            if "posterior" not in file:
                return _of_a_sampler(file)
            if "draw" not in file["posterior"]:
                return bilby.from_hdf5(file)
        with xarray.open_dataset(path, group="posterior", engine="h5netcdf") as posterior:
            return objects.from_xarray(posterior)
    except InputError:
        raise
    except (OSError, ValueError, TypeError, AttributeError, LookupError) as error:
        raise InputError(f"it is not a readable HDF5 file ({first_line(error)})") from error


def _of_a_sampler(file: Any) -> Table:
    if "sampler" in file and "shell_log_v" in file["sampler"].attrs:
        return _of_nautilus(file["sampler"])
    runs = [name for name, group in file.items() if "nwalkers" in group.attrs]
    if len(runs) > 1:
        raise InputError(f"it holds several of emcee's runs: {', '.join(runs)}. Save one alone")
    if not runs:
        raise InputError("it is not from ArviZ or bilby, with a posterior, nor emcee or nautilus")
    return _of_emcee(file[runs[0]])


def _of_emcee(group: Any) -> Table:
    """Its arrays have room for steps that were never taken."""
    steps = int(group.attrs["iteration"])
    arrays.require_small({"chain": group["chain"].shape})
    x, log_p = group["chain"][:steps].swapaxes(0, 1), group["log_prob"][:steps].T
    names = numbered(x.shape[2])
    columns = dict(zip(names, x.reshape(-1, len(names)).T, strict=True))
    columns |= {"walker": np.arange(1, len(x) + 1).repeat(steps), "logP": log_p.ravel()}
    return Table(columns, np.ones(log_p.size), parameters=set(names), markov=True)


def _of_nautilus(group: Any) -> Table:
    """Each shell's points share its volume equally. They lie in the unit cube."""
    about = group.attrs
    counts, shells = about["shell_n"], range(len(about["shell_n"]))
    if not about["explored"]:
        raise InputError("nautilus had not finished exploring when it wrote this")
    arrays.require_small({str(i): group[f"points_{i}"].shape for i in shells})
    starts = about["shell_end_exp"] if about["_discard_exploration"] else 0 * counts
    x, log_l = (
        np.concatenate([group[f"{name}_{i}"][starts[i] :] for i in shells])
        for name in ("points", "log_l")
    )
    log_weights = log_l + np.repeat(about["shell_log_v"] - np.log(np.maximum(counts, 1)), counts)
    log_evidence, names = np.logaddexp.reduce(log_weights), numbered(x.shape[1])
    weights = np.exp(log_weights - log_evidence)
    order = np.random.default_rng(0).permutation(len(x))  # they came a shell at a time
    return Table(
        dict(zip(names, x[order].T, strict=True)) | {"logL": log_l[order]},
        weights[order],
        parameters=set(names),
        in_unit_cube=True,
        log_evidence=float(log_evidence),
        log_evidence_error=float(np.linalg.norm(weights)),
    )

"""pymbar and FastMBAR as calls from (u_kn, N_k) to f and its errors, and real data to race on."""

import builtins
import functools
import importlib
import logging
import sys
from collections.abc import Callable
from copy import deepcopy
from pathlib import Path
from typing import Any
from unittest import mock

import jax
import numpy as np

from hotloop.files import atomic_write, cache_dir

Peer = Callable[..., Any]

SETS = {
    "benzene_coulomb": "gmx/benzene/Coulomb",
    "tyk2_complex": "amber/tyk2_ejm_47~ejm_31/complex",
    "benzene_vdw_unsampled": "gmx/benzene/VDW",
    "abfe_complex": "gmx/ABFE/complex",
    "generic_bfgs": "generic/BFGS",
}
# pymbar's own default, hybr from zeros, is never the fastest here, and can take minutes.
PROTOCOLS = {
    "BAR, hybr": ("BAR", {"method": "hybr"}),
    "BAR, adaptive": ("BAR", {"method": "adaptive", "options": {"min_sc_iter": 0}}),
    "zeros, adaptive": ("zeros", {"method": "adaptive", "options": {"min_sc_iter": 0}}),
}


def real_set(name: str) -> tuple[Any, Any]:
    with np.load(stored_set(name)) as arrays:
        return arrays["u_kn"], arrays["N_k"]


def stored_set(name: str) -> Path:
    """From the alchemtest package (CC0), parsed once."""
    path = cache_dir() / "mbar_bench" / f"{name}.npz"
    if not path.exists():
        u_kn, N_k = _parsed(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(path) as file:
            np.savez(file, u_kn=u_kn, N_k=N_k)
    return path


def as_u_nk(u_kn: Any, N_k: Any) -> Any:
    """As alchemlyb's parsers lay it out, with evenly spaced lambdas."""
    import pandas as pd

    lambdas = np.linspace(0, 1, len(N_k))
    levels = (
        np.concatenate([np.arange(count, dtype=float) for count in N_k]),
        np.repeat(lambdas, N_k),
    )
    index = pd.MultiIndex.from_arrays(levels, names=["time", "fep-lambda"])
    return pd.DataFrame(u_kn.T, index, lambdas)


def pymbar_with(protocol: str, *, jax: bool) -> Peer:
    module, (start, method) = _pymbar(jax), PROTOCOLS[protocol]

    def call(u_kn: Any, N_k: Any, replicates: int = 0) -> Any:
        with np.errstate(all="ignore"):
            mbar = module.MBAR(
                u_kn,
                N_k,
                maximum_iterations=40,
                solver_protocol=(deepcopy(method),),
                initialize=start,
            )
            if replicates:  # from the solution: its fastest start, and BAR's fails in a bootstrap
                both = {
                    f"{kind}solver_protocol": (deepcopy(method),) for kind in ("", "bootstrap_")
                }
                mbar = module.MBAR(u_kn, N_k, initial_f_k=mbar.f_k, n_bootstraps=replicates, **both)
            found = mbar.compute_free_energy_differences(
                uncertainty_method="bootstrap" if replicates else None
            )
        return found["Delta_f"][0], found["dDelta_f"][0]

    return call


def fastmbar(u_kn: Any, N_k: Any) -> Any:
    """On the same device as ours."""
    from FastMBAR import FastMBAR

    found = FastMBAR(u_kn, N_k, cuda=jax.default_backend() == "gpu", method="Newton")
    return found.F - found.F[0], found.DeltaF_std[0]


@functools.cache
def _pymbar(jax: bool) -> Any:
    """It chooses between JAX and NumPy when it is imported, so it is imported once for each."""
    logging.getLogger("pymbar").setLevel(logging.CRITICAL)
    for name in [name for name in sys.modules if name.split(".")[0] == "pymbar"]:
        del sys.modules[name]
    real_import = builtins.__import__

    def without_jax(name: str, *args: Any, **kwargs: Any) -> Any:
        if name.split(".")[0] == "jax":
            raise ImportError(name)
        return real_import(name, *args, **kwargs)

    with mock.patch("builtins.__import__", real_import if jax else without_jax):
        return importlib.import_module("pymbar")


def _parsed(name: str) -> tuple[Any, Any]:
    import alchemtest

    from hotloop.mbar import readers

    folder = Path(alchemtest.__file__).parent / SETS[name]
    if name == "generic_bfgs":
        return np.load(folder / "u_nk.npy"), np.load(folder / "N_k.npy").astype(int)
    energies = readers.read(str(folder), None, readers.Umbrella()).energies
    if name.endswith("unsampled"):  # every second frame, and none from three of the states
        columns = (energies.columns_of(k) for k in energies.sampled if k not in (0, 7, 15))
        energies = energies.keeping(
            np.concatenate([np.arange(c.start, c.stop, 2) for c in columns])
        )
    return energies.u_kn, energies.N_k

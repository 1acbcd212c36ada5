import importlib
import sys

import pytest

from hotloop.mbar.calculation import Calculation, Inputs
from hotloop.mbar.outcome import Outcome
from hotloop.mbar.problem import Problem


@pytest.fixture(scope="session")
def pymbar():
    """On NumPy: if it finds JAX, it turns float64 on for the whole process."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "jax", None)
        return importlib.import_module("pymbar")


@pytest.fixture(scope="session")
def estimators(pymbar):
    """alchemlyb's, on that pymbar."""
    return importlib.import_module("alchemlyb.estimators")


@pytest.fixture(scope="session")
def calculate():
    """What the recipe works out, without its loop, folder and plots."""

    def outcome(path, replicates=0, parts=0, **settings):
        defaults = {"temperature": None, "units": "kT", "decorrelate": False, "umbrella": {}}
        calculation = Calculation.read(Inputs(input=path and str(path), **defaults | settings))

        def solve(energies):
            return Problem(energies).solve()

        first = solve(calculation.first_energies)
        return Outcome.of(calculation, first, solve, replicates=replicates, seed=0, parts=parts)

    return outcome

import importlib
import sys

import pytest


@pytest.fixture(scope="session")
def pymbar():
    """On NumPy: if it finds JAX, it turns float64 on for the whole process."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "jax", None)
        return importlib.import_module("pymbar")

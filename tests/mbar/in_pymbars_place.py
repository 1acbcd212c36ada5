"""A pytest plugin that puts our stand-ins where pymbar's own tests look for its class."""

import numpy as np
import pymbar
import pytest

import hotloop.mbar

pymbar.MBAR = hotloop.mbar.MBAR
pymbar.timeseries = hotloop.mbar.timeseries
for name in ("bar", "bar_overlap", "bar_zero", "exp", "exp_gauss"):
    setattr(pymbar.other_estimators, name, getattr(hotloop.mbar, name))


@pytest.fixture(autouse=True, scope="module")
def _seeded():
    """Its tests reseed NumPy from the system's entropy."""
    with pytest.MonkeyPatch.context() as patch:
        seed = np.random.seed
        seed(0)
        patch.setattr(np.random, "seed", lambda value=None: None if value is None else seed(value))
        yield

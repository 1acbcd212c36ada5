"""pymbar's class, functions and errors, on our solver."""

from hotloop.mbar.as_pymbar import timeseries
from hotloop.mbar.as_pymbar.errors import ParameterError
from hotloop.mbar.as_pymbar.mbar import MBAR
from hotloop.mbar.as_pymbar.two_states import bar, bar_overlap, bar_zero, exp, exp_gauss

__all__ = [
    "MBAR",
    "ParameterError",
    "bar",
    "bar_overlap",
    "bar_zero",
    "exp",
    "exp_gauss",
    "timeseries",
]

"""Normalizing flows for posterior samples: fit one, save and load it, and put it to use."""

from hotloop.flows.api import FitWarning, fit, marginal, savage_dickey
from hotloop.flows.ensemble import BatchSize, Data, Rows
from hotloop.flows.fitting import Fits
from hotloop.flows.flow import Flow
from hotloop.flows.joint.combination import Joint, combine
from hotloop.flows.joint.importance import Weighted, importance_sample
from hotloop.flows.results.estimates import Estimate
from hotloop.flows.results.limits import Interval, interval, lower_limit, upper_limit
from hotloop.flows.settings import Settings
from hotloop.flows.stopping import Best
from hotloop.flows.storage import load, save

__all__ = [
    "BatchSize",
    "Best",
    "Data",
    "Estimate",
    "FitWarning",
    "Fits",
    "Flow",
    "Interval",
    "Joint",
    "Rows",
    "Settings",
    "Weighted",
    "combine",
    "fit",
    "importance_sample",
    "interval",
    "load",
    "lower_limit",
    "marginal",
    "savage_dickey",
    "save",
    "upper_limit",
]

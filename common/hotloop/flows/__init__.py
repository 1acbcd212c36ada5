"""Normalizing flows for posterior samples: fit one, save and load it, and put it to use."""

from hotloop.flows.api import FitWarning, fit, marginal
from hotloop.flows.flow import Flow
from hotloop.flows.joint.combination import Joint, combine
from hotloop.flows.joint.importance import Weighted, importance_sample
from hotloop.flows.results.estimates import Estimate
from hotloop.flows.storage import load, save

__all__ = [
    "Estimate",
    "FitWarning",
    "Flow",
    "Joint",
    "Weighted",
    "combine",
    "fit",
    "importance_sample",
    "load",
    "marginal",
    "save",
]

"""Normalizing flows for posterior samples. `load` opens what the flow recipe saved."""

from hotloop.flows.flow import Flow
from hotloop.flows.storage import load

__all__ = ["Flow", "load"]

"""A Linen, NNX or Equinox classifier, as pure functions of plain dictionaries of arrays."""

from hotloop.vision.network.libraries import Variables
from hotloop.vision.network.network import Network, Pixels, Trained, merged

__all__ = ["Network", "Pixels", "Trained", "Variables", "merged"]

"""Early stopping for many models at once, as arrays: no Python `if` reads a loss."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from hotloop.flows.backend import Array

PROGRESS = 5e-4  # nats; a smaller gain is kept, but does not renew the patience


class Best(NamedTuple):
    """Each member's best so far. Every array has a leading axis of members."""

    params: Array
    nll: Array
    waited: Array  # chunks since the last progress

    @property
    def starts_afresh(self) -> bool:
        """Its scores are of this run's data, so `init` leaves it."""
        return True

    @classmethod
    def starting_at(cls, params: Array, nll: Array) -> "Best":
        """The untrained model is a candidate too: on a Gaussian posterior, it wins."""
        return cls(params, nll, np.zeros(len(nll), np.int32))

    @jax.vmap
    def updated(self, params: Array, nll: Array) -> "Best":
        better = nll < self.nll
        waited = jnp.where(nll < self.nll - PROGRESS, 0, self.waited + 1)
        return Best(jnp.where(better, params, self.params), jnp.fmin(nll, self.nll), waited)

"""A masked autoregressive flow (Papamakarios, Pavlakou and Murray, 2017).

Points are columns: arrays have shape (..., dimensions, points). With few dimensions, that puts the
long axis where a CPU's vector units want it. Leading axes broadcast, parameters' included.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import jax
import numpy as np

from hotloop.flows import splines
from hotloop.flows.backend import Array, fold, namespace
from hotloop.flows.unbounding import LOG_SQRT_2PI

# A network extrapolates wildly, and sampling compounds that over dimensions and layers. Unchecked,
# a few samples land so far out that they ruin any moment.
REACH = 6.0  # standard deviations, past which a network's input is held still
MAX_LOG = 2.0  # of a layer's scale, and of a spline's relative sizes and slopes


class Params(NamedTuple):
    """A network with one hidden layer, for each layer of the flow: (..., layers, rows, columns)."""

    w_in: Array
    b_in: Array
    w_out: Array
    b_out: Array


@dataclass(frozen=True)
class MAF:
    dimensions: int
    layers: int
    width: int
    bins: int  # of a spline after each shift and scale; 0 for none

    @classmethod
    def sized_for(cls, dimensions: int, layers: int, width: int | None, bins: int | None) -> "MAF":
        if bins is None:
            bins = 8 if dimensions == 1 else 0  # in one dimension, affine layers make a Gaussian
        return cls(dimensions, layers, width or max(32, 4 * dimensions), bins)

    @property
    def shapes(self) -> Params:
        (width, inputs), outputs = self._masks[0].shape, len(self._masks[1])
        matrices = (width, inputs), (width, 1), (outputs, width), (outputs, 1)
        return Params(*((self.layers, *matrix) for matrix in matrices))

    def init(self, generator: np.random.Generator, members: int) -> Params:
        """The identity, as the outputs are zero. Made in NumPy, where nothing has to compile."""
        w_in, b_in, w_out, b_out = ((members, *shape) for shape in self.shapes)
        inputs = self._masks[0].sum(1, keepdims=True)
        hidden = generator.normal(size=w_in) / np.sqrt(inputs), generator.normal(size=b_in)
        return Params(*(x.astype(np.float32) for x in (*hidden, np.zeros(w_out), np.zeros(b_out))))

    def log_prob(self, params: Params, x: Array) -> Array:
        z, log_slopes = self.to_base(params, x)
        return (log_slopes - z**2 / 2 - LOG_SQRT_2PI).sum(-2)

    def to_base(self, params: Params, x: Array) -> tuple[Array, Array]:
        """z, and terms that sum to log |det dz/dx|. One pass of each network."""
        xp = namespace(x)

        def layer(carry: tuple[Array, Array], params: Params) -> tuple[Array, Array]:
            x, log_slopes = carry
            shift, log_scale, knots = self._network(params, x)
            z, log_slopes = (x - shift) * xp.exp(log_scale), log_slopes + log_scale
            if self.bins:
                z, log_slope = splines.forward(z, knots)
                log_slopes += log_slope
            return xp.flip(z, -2), log_slopes  # the next layer takes the dimensions in reverse

        return fold(layer, (x, xp.zeros_like(x)), _by_layer(params))

    def from_base(self, params: Params, z: Array) -> Array:
        """Each pass of a network gets one more dimension right."""
        xp = namespace(z)

        def layer(z: Array, params: Params) -> Array:
            z = xp.flip(z, -2)

            def settle(x: Array, dimension: Array) -> Array:
                shift, log_scale, knots = self._network(params, x)
                guess = (splines.inverse(z, knots) if self.bins else z) * xp.exp(-log_scale) + shift
                return xp.where(np.arange(self.dimensions)[:, None] == dimension, guess, x)

            return fold(settle, xp.zeros_like(z), np.arange(self.dimensions))

        return fold(layer, z, _by_layer(params), reverse=True)

    def _network(self, params: Params, x: Array) -> tuple[Array, Array, Array]:
        """For each dimension, from the dimensions before it."""
        xp, (mask_in, mask_out) = namespace(x), self._masks
        hidden = (params.w_in * mask_in) @ xp.clip(x, -REACH, REACH) + params.b_in
        hidden *= 0.5 + 0.5 * xp.tanh(hidden / 2)  # SiLU, in a form that cannot overflow
        outputs = (params.w_out * mask_out) @ hidden + params.b_out
        shift, rest = outputs[..., : self.dimensions, :], outputs[..., self.dimensions :, :]
        rest = rest / xp.sqrt(1 + (rest / MAX_LOG) ** 2)
        log_scale, knots = rest[..., : self.dimensions, :], rest[..., self.dimensions :, :]
        return shift, log_scale, knots

    @cached_property
    def _masks(self) -> tuple[Array, Array]:
        """A hidden unit of degree d sees dimensions 0 to d, and speaks only to those after."""
        order = np.arange(self.dimensions)
        degrees = np.arange(self.width) % max(self.dimensions - 1, 1)
        outputs = np.tile(order, 2 + splines.size(self.bins))
        return degrees[:, None] >= order, outputs[:, None] > degrees


def _by_layer(params: Params) -> Params:
    return jax.tree.map(lambda x: namespace(x).moveaxis(x, -3, 0), params)

"""A masked autoregressive flow (Papamakarios, Pavlakou and Murray, 2017).

Points are columns: arrays have shape (..., dimensions, points). With few dimensions, that puts the
long axis where a CPU's vector units want it. Leading axes broadcast, parameters' included.
"""

from dataclasses import dataclass
from functools import cached_property

import jax
import numpy as np

from hotloop.flows import splines
from hotloop.flows.backend import Array, fold, namespace
from hotloop.flows.unbounding import LOG_SQRT_2PI

# A network extrapolates wildly, and sampling compounds that over dimensions and layers. Unchecked,
# a few samples land so far out that they ruin any moment.
REACH = 6.0  # standard deviations, past which a network's input is held still
MAX_LOG = 2.0  # of a layer's scale, and of a spline's relative sizes and slopes


# (..., layers, size): a row holds one network. XLA compiles kernels for each array of the state,
# so one array compiles sooner than a tree of them.
Params = Array


@jax.tree_util.register_static  # so that it can travel with the data
@dataclass(frozen=True)
class MAF:
    dimensions: int
    layers: int
    width: int
    bins: int  # of a spline after each shift and scale; 0 for none
    context: int = 0  # further inputs, on which the density is conditioned

    @classmethod
    def sized_for(cls, dimensions: int, layers: int, width: int | None, bins: int | None) -> "MAF":
        if bins is None:
            bins = 8 if dimensions == 1 else 0  # in one dimension, affine layers make a Gaussian
        return cls(dimensions, layers, width or max(32, 4 * dimensions), bins)

    @property
    def shape(self) -> tuple[int, int]:
        return self.layers, sum(mask.size for mask in self._masks)

    def init(self, generator: np.random.Generator, members: int) -> Params:
        """The identity, as the outputs are zero. Made in NumPy, where nothing has to compile."""
        w_in, b_in, w_out, b_out = self._masks
        spreads = w_in / np.sqrt(w_in.sum(1, keepdims=True)), b_in, 0 * w_out, 0 * b_out
        spread = np.concatenate(spreads, axis=None)
        return (generator.normal(size=(members, *self.shape)) * spread).astype(np.float32)

    def log_prob(self, params: Params, x: Array, context: Array = None) -> Array:
        z, log_slopes = self.to_base(params, x, context)
        return (log_slopes - z**2 / 2 - LOG_SQRT_2PI).sum(-2)

    def to_base(self, params: Params, x: Array, context: Array = None) -> tuple[Array, Array]:
        """z, and terms that sum to log |det dz/dx|. One pass of each network."""
        xp = namespace(x)

        def layer(carry: tuple[Array, Array], params: Params) -> tuple[Array, Array]:
            x, log_slopes = carry
            shift, log_scale, knots = self._network(params, x, context)
            z, log_slopes = (x - shift) * xp.exp(log_scale), log_slopes + log_scale
            if self.bins:
                z, log_slope = splines.forward(z, knots)
                log_slopes += log_slope
            return xp.flip(z, -2), log_slopes  # the next layer takes the dimensions in reverse

        # On a GPU, a loop over the layers more than doubles a step's kernels.
        unroll = xp is not np and jax.default_backend() == "gpu"
        return fold(layer, (x, xp.zeros_like(x)), self._by_layer(params), unroll=unroll)

    def from_base(self, params: Params, z: Array, context: Array = None) -> Array:
        """Each pass of a network gets one more dimension right."""
        xp = namespace(z)

        def layer(z: Array, params: Params) -> Array:
            z = xp.flip(z, -2)

            def settle(x: Array, dimension: Array) -> Array:
                shift, log_scale, knots = self._network(params, x, context)
                guess = (splines.inverse(z, knots) if self.bins else z) * xp.exp(-log_scale) + shift
                return xp.where(np.arange(self.dimensions)[:, None] == dimension, guess, x)

            return fold(settle, xp.zeros_like(z), np.arange(self.dimensions))

        return fold(layer, z, self._by_layer(params), reverse=True)

    def _network(self, params: Params, x: Array, context: Array) -> tuple[Array, Array, Array]:
        """For each dimension, from the dimensions before it."""
        xp, ends = namespace(x), np.cumsum([mask.size for mask in self._masks])
        w_in, b_in, w_out, b_out = (
            part.reshape(*part.shape[:-1], *mask.shape)
            for part, mask in zip(xp.split(params, ends[:-1], -1), self._masks, strict=True)
        )
        inputs = xp.concatenate([context, x], -2) if self.context else x
        hidden = w_in @ xp.clip(inputs, -REACH, REACH) + b_in
        hidden *= 0.5 + 0.5 * xp.tanh(hidden / 2)  # SiLU, in a form that cannot overflow
        outputs = w_out @ hidden + b_out
        shift, rest = outputs[..., : self.dimensions, :], outputs[..., self.dimensions :, :]
        rest = rest / xp.sqrt(1 + (rest / MAX_LOG) ** 2)
        log_scale, knots = rest[..., : self.dimensions, :], rest[..., self.dimensions :, :]
        return shift, log_scale, knots

    def _by_layer(self, params: Params) -> Params:
        masked = params * np.concatenate(self._masks, axis=None)
        return namespace(masked).moveaxis(masked, -2, 0)

    @cached_property
    def _masks(self) -> tuple[Array, ...]:
        """For weights and biases, in and out.

        A hidden unit of degree d sees dimensions 0 to d, and speaks only to those after. The
        context has the degree -1.
        """
        order, lowest = np.arange(self.dimensions), -1 if self.context else 0
        degrees = lowest + np.arange(self.width)[:, None] % max(self.dimensions - 1 - lowest, 1)
        inputs = np.concatenate([np.full(self.context, -1), order])
        outputs = np.tile(order, 2 + splines.size(self.bins))[:, None]
        return degrees >= inputs, degrees >= lowest, outputs > degrees.T, outputs >= 0

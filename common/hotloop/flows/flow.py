"""A fitted density, in the user's units."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cache, cached_property
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from threadpoolctl import ThreadpoolController

from hotloop.flows.backend import Array, Floats, namespace, special
from hotloop.flows.maf import MAF, Params
from hotloop.flows.priors import Prior, bounds_of
from hotloop.flows.unbounding import Unbounding

BLOCK = 2**17  # hidden values that NumPy works on at once, to stay in the cache


class Members(NamedTuple):
    """The MAFs, and the way to each one's coordinates. Axes are cluster, then ensemble member."""

    mean: Array  # (C, E, D, 1)
    cholesky: Array  # (C, E, D, D)
    params: Params  # (C, E, layers, size)


@dataclass(frozen=True, eq=False, repr=False)
class Flow:
    """A mixture of MAFs: an ensemble for each cluster. Points have shape (..., len(names)).

    NumPy arrays and lists give NumPy arrays, in float64. JAX arrays give JAX arrays, and work under
    `jit`, `grad` and `vmap`.
    """

    names: tuple[str, ...]
    priors: tuple[Prior, ...]
    log_evidence: float | None
    maf: MAF
    masses: Floats  # (C,)
    loc: Floats  # (C, D), for each cluster's `Unbounding`
    scale: Floats
    members: Members

    def __repr__(self) -> str:
        return f"Flow({', '.join(self.names)})"

    @property
    def bounds(self) -> Floats:
        """A row of low and high for each parameter."""
        return bounds_of(self.priors)

    def log_prob(self, x: Any) -> Array:
        """The log-density, which is -inf outside the bounds."""

        def mixture(x: Array) -> Array:
            each = self.log_prob_of_members(x)
            each += np.log(self.masses / each.shape[1])[:, None, None]
            return _log_sum_exp(each.reshape(each.shape[0] * each.shape[1], len(x)))

        x = self._points(x)
        xp, (low, high) = namespace(x), self.bounds.T
        outside = ((x < low) | (x > high) | xp.isinf(x)).any(-1)
        harmless = xp.where(outside[..., None], np.clip(self.loc[0], low, high), x)
        return xp.where(outside, -np.inf, self.in_blocks(mixture, harmless))[()]

    def log_prior(self, x: Any) -> Array:
        x = self._points(x)
        if unknown := [n for n, p in zip(self.names, self.priors, strict=True) if not p.known]:
            raise ValueError(f"the prior of {', '.join(unknown)} is unknown; fit with priors=")
        inside = sum(prior.log_prob(x[..., i]) for i, prior in enumerate(self.priors))
        outside = ((x < self.bounds[:, 0]) | (x > self.bounds[:, 1])).any(-1)
        return namespace(x).where(outside, -np.inf, inside)[()]

    def log_likelihood(self, x: Any, log_evidence: float | None = None) -> Array:
        """The likelihood, averaged over the priors of the parameters that were left out.

        The evidence defaults to that of the nested run that the flow was fitted to.
        """
        log_evidence = self.log_evidence if log_evidence is None else log_evidence
        if log_evidence is None:
            raise ValueError("the chain gave no evidence, so pass log_evidence")
        log_prior = self.log_prior(x)
        log_prior = namespace(log_prior).where(log_prior == -np.inf, 0, log_prior)
        return self.log_prob(x) - log_prior + log_evidence

    def sample(self, count: int, seed: Any = None) -> Array:
        """A JAX key as the seed gives a JAX array. Anything else goes to NumPy's `default_rng`."""
        shape = count, len(self.names)
        if isinstance(seed, jax.Array):
            return self.transform(jax.random.uniform(seed, shape))
        return self.transform(np.random.default_rng(seed).uniform(size=shape))

    def transform(self, cube: Any) -> Array:
        """Uniform points in the unit cube become samples: a prior transform for a nested sampler.

        The first coordinate is cut into a slab for each cluster and ensemble member.
        """
        cube = self._points(cube)
        if isinstance(cube, np.ndarray) and not ((cube >= 0) & (cube <= 1)).all():
            raise ValueError("transform takes points in the unit cube")
        return self.in_blocks(self._from_cube, cube)

    def member(self, index: int) -> "Flow":
        """One member of the ensemble. With one cluster, its `transform` is a smooth bijection."""
        if not 0 <= index < (size := self.members.mean.shape[1]):
            raise IndexError(f"the ensemble has members 0 to {size - 1}")
        return replace(self, members=jax.tree.map(lambda x: x[:, [index]], self.members))

    def untrained(self) -> "Flow":
        """Without the MAFs' layers, each member is a Gaussian within the bounds."""
        return replace(self, members=self.members._replace(params=self.members.params[:, :, :0]))

    def log_prob_of_members(self, x: Array) -> Array:
        """Of shape (C, E, rows), for rows within the bounds."""
        y, log_slopes = self._unbounding.forward(x.T)
        z = self._whitening @ (y[:, None] - self.members.mean)
        log_det = np.log(np.diagonal(self._whitening, 0, -2, -1)).sum(-1, keepdims=True)
        return self.maf.log_prob(self.members.params, z) + log_det + log_slopes.sum(-2)[:, None]

    def in_blocks(self, function: Callable[[Array], Array], x: Array) -> Array:
        """`function` maps a table of points to a row for each."""
        rows = x.reshape(-1, x.shape[-1])
        if isinstance(x, jax.Array):
            with jax.default_matmul_precision("highest"):  # a GPU would keep three digits
                values = function(rows)
        else:
            size = max(BLOCK // (self.maf.width * (1 + self.maf.bins)), 64)
            starts = range(0, max(len(rows), 1), size)
            # On blocks this small, BLAS threads gain nothing, and on a busy machine they stall.
            with _thread_pools().limit(limits=1) if len(rows) > 64 else nullcontext():
                values = np.concatenate([function(rows[start : start + size]) for start in starts])
        return values.reshape(x.shape[:-1] + values.shape[1:])

    def _from_cube(self, cube: Array) -> Array:
        xp, ensemble = namespace(cube), self.members.mean.shape[1]
        shares = np.repeat(self.masses / ensemble, ensemble)
        starts = xp.asarray(np.cumsum(shares) - shares)
        slab = xp.searchsorted(starts, cube[:, 0], side="right") - 1
        across = (cube[:, 0] - starts[slab]) / xp.asarray(shares)[slab]
        cube, limits = xp.column_stack([across, cube[:, 1:]]), xp.finfo(cube.dtype)
        z = special(cube).ndtri(xp.clip(cube, limits.epsneg, 1 - limits.epsneg))

        def through(slab: Array, z: Array) -> Array:
            members = jax.tree.map(xp.asarray, self.members)
            member = jax.tree.map(itemgetter(divmod(slab, ensemble)), members)
            return member.cholesky @ self.maf.from_base(member.params, z) + member.mean

        if xp is jnp:
            y = jax.vmap(through)(slab, z[..., None])[..., 0]
        else:
            y = np.empty_like(z)
            for one in np.unique(slab):
                y[slab == one] = through(one, z[slab == one].T).T
        x = self._unbounding.inverse(y.T)
        return x[slab // ensemble, :, np.arange(len(y))]

    @cached_property
    def _unbounding(self) -> Unbounding:
        return Unbounding(*(x[..., None] for x in (*self.bounds.T, self.loc, self.scale)))

    @cached_property
    def _whitening(self) -> Floats:
        return np.linalg.inv(self.members.cholesky)

    def _points(self, x: Any) -> Array:
        if hasattr(x, "keys"):  # a data frame or a dict
            if missing := [name for name in self.names if name not in x]:
                raise ValueError(f"there is no column {missing[0]}; pass an array to go by order")
            xp = namespace(x[self.names[0]])
            x = xp.stack([xp.asarray(x[name]) for name in self.names], -1)
        traced = isinstance(x, list | tuple) and any(isinstance(item, jax.Array) for item in x)
        x = (jnp if traced else namespace(x)).asarray(x, dtype=float)
        if len(self.names) == 1 and x.shape[-1:] != (1,):
            x = x[..., None]
        if x.shape[-1:] != (len(self.names),):
            raise ValueError(f"the last axis should hold {self.names}, but the shape is {x.shape}")
        return x


_thread_pools = cache(ThreadpoolController)


def _log_sum_exp(x: Array) -> Array:
    """Over the first axis. SciPy's own would take most of the time of a call for one point."""
    with np.errstate(invalid="ignore"):  # NaN in, NaN out
        return jax.nn.logsumexp(x, 0) if isinstance(x, jax.Array) else np.logaddexp.reduce(x)

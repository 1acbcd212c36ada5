"""A fitted density, in the user's units."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from threadpoolctl import ThreadpoolController

from hotloop.flows.backend import Array, Floats, log_sum_exp, namespace, special
from hotloop.flows.layout import Layout, limits, with_limits
from hotloop.flows.maf import MAF, Params
from hotloop.flows.priors import Prior, bounds_of
from hotloop.flows.results.estimates import Estimate, Summary
from hotloop.flows.truncated import TruncatedMAF
from hotloop.flows.unbounding import Unbounding

Model = MAF | TruncatedMAF

COARSEST = 0.02  # standard deviations between neighbouring numbers
PROBIT_MARGIN = 0.002  # deviations beside a bound, in which a probit's density would be wild
BLOCK = 2**17  # hidden values that NumPy works on at once, to stay in the cache


class Members(NamedTuple):
    """The MAFs, and the way to each one's coordinates. Axes are cluster, then ensemble member."""

    mean: Array  # (C, E, D, 1)
    cholesky: Array  # (C, E, D, D)
    params: Params  # (C, E, *maf.shape)


@dataclass(frozen=True, eq=False, repr=False)
class Flow:
    """A mixture of MAFs: an ensemble for each cluster. Points have shape (..., len(names)).

    NumPy arrays and lists give NumPy arrays, in float64. JAX arrays give JAX arrays, and work under
    `jit`, `grad` and `vmap`.
    """

    names: tuple[str, ...]
    priors: tuple[Prior, ...]
    log_evidence: float | None
    maf: Model
    masses: Floats  # (C,)
    loc: Floats  # (C, D), for each cluster's `Unbounding`
    scale: Floats
    members: Members
    layout: Layout = field(default_factory=Layout)  # the arrays above are in its order
    latex: dict[str, str] = field(default_factory=dict)  # labels, by name
    prior: "Flow | None" = None  # fitted to samples of the prior; `priors` then give only bounds
    statistics: Summary | None = None
    prior_offset: Estimate | None = None  # added to the log-prior, where a nested run knew better
    precision: type = np.float64  # of the networks in `log_prob`, under NumPy

    def __repr__(self) -> str:
        return f"Flow({', '.join(self.names)})"

    @property
    def bounds(self) -> Floats:
        """A row of low and high for each parameter."""
        return bounds_of(self.priors)

    @property
    def has_prior(self) -> bool:
        return self.prior is not None or all(prior.known for prior in self.priors)

    def log_prob(self, x: Any) -> Array:
        """The log-density, which is -inf outside the bounds. A periodic parameter has none."""

        def mixture(x: Array) -> Array:
            each = self.log_prob_of_members(x)
            each += np.log(self.masses / each.shape[1])[:, None, None]
            return log_sum_exp(each.reshape(each.shape[0] * each.shape[1], len(x)))

        x = self.layout.wrapped(self._points(x), self.bounds)
        xp, (low, high) = namespace(x), self.bounds.T
        outside = ((x < low) | (x > high) | xp.isinf(x)).any(-1)
        middle = np.clip(self.layout.outward(self.loc[0], self.bounds), low, high)
        harmless = xp.where(outside[..., None], middle, x)
        return xp.where(outside, -np.inf, self.in_blocks(mixture, harmless, all_members=True))[()]

    def log_prior(self, x: Any) -> Array:
        x = self.layout.wrapped(self._points(x), self.bounds)
        offset = self.prior_offset.value if self.prior_offset else 0
        if self.prior:
            return self.prior.log_prob(x) + offset
        if unknown := [n for n, p in zip(self.names, self.priors, strict=True) if not p.known]:
            raise ValueError(
                f"the prior of {', '.join(unknown)} is unknown; fit with priors= or prior="
            )
        inside = sum(prior.log_prob(x[..., i]) for i, prior in enumerate(self.priors))
        outside = ((x < self.bounds[:, 0]) | (x > self.bounds[:, 1])).any(-1)
        return namespace(x).where(outside, -np.inf, inside + offset)[()]

    def log_likelihood(self, x: Any, log_evidence: float | None = None) -> Array:
        """The likelihood, averaged over the priors of the parameters that were left out.

        The evidence defaults to that of the chain that the flow was fitted to.
        """
        log_evidence = self.log_evidence if log_evidence is None else log_evidence
        if log_evidence is None:
            raise ValueError("the chain gave no evidence, so pass log_evidence")
        log_prior = self.log_prior(x)
        log_prior = namespace(log_prior).where(log_prior == -np.inf, np.inf, log_prior)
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

    def inverse_transform(self, x: Any, seed: int = 0) -> Array:
        """Points in the unit cube that `transform` takes to `x`. They are uniform for samples.

        Each slab has one. It is chosen at random, in proportion to its member's density at `x`.
        """
        generator = np.random.default_rng(seed)
        x = self.layout.wrapped(self._points(x), self.bounds)
        low, high = self.bounds.T
        if isinstance(x, np.ndarray) and not ((x >= low) & (x <= high) & np.isfinite(x)).all():
            raise ValueError("inverse_transform takes points within the flow's bounds")
        return self.in_blocks(partial(self._to_cube, generator), x, all_members=True)

    def member(self, index: int) -> "Flow":
        """One member of the ensemble. With one cluster, its `transform` is a smooth bijection."""
        if not 0 <= index < (size := self.members.mean.shape[1]):
            raise IndexError(f"the ensemble has members 0 to {size - 1}")
        return replace(self, members=jax.tree.map(lambda x: x[:, [index]], self.members))

    def each_member(self) -> list["Flow"]:
        return [self.member(index) for index in range(self.members.mean.shape[1])]

    def reordered(self, names: Sequence[str]) -> "Flow":
        return replace(
            self,
            names=tuple(names),
            priors=tuple(self.priors[self.names.index(name)] for name in names),
            layout=self.layout.moved([names.index(name) for name in self.names]),
            prior=self.prior.reordered(names) if self.prior else None,
        )

    def untrained(self) -> "Flow":
        """Without the MAFs' layers, each member is a Gaussian within the bounds."""
        model, params = self.maf, self.members.params[:, :, :0]
        if isinstance(model, TruncatedMAF):
            model = model.untrained()
            params = np.zeros((*params.shape[:2], *model.shape), np.float32)
        return replace(self, maf=model, members=self.members._replace(params=params))

    def log_prob_of_members(self, x: Array) -> Array:
        """Of shape (C, E, rows), for rows within the bounds."""
        z, log_slopes = self._whitened(x, self.layout.margin or PROBIT_MARGIN)
        log_det = np.log(np.diagonal(self._whitening, 0, -2, -1)).sum(-1, keepdims=True)
        log_det = log_det + log_slopes.sum(-2)[:, None] + self.layout.log_slope(x)
        z = z.astype(self.precision, copy=False) if isinstance(z, np.ndarray) else z
        return self.maf.log_prob(self.members.params, z) + log_det

    def in_blocks(
        self, function: Callable[[Array], Array], x: Array, *, all_members: bool = False
    ) -> Array:
        """`function` maps a table of points to a row for each."""
        rows = x.reshape(-1, x.shape[-1])
        if isinstance(x, jax.Array):
            with jax.default_matmul_precision("highest"):  # a GPU would keep three digits
                values = function(rows)
        else:
            copies = np.prod(self.members.mean.shape[:2]) if all_members else 1
            values_a_row = max(self.maf.width, 32) * (1 + getattr(self.maf, "bins", 0)) * copies
            size = max(BLOCK // values_a_row, 256)
            starts = range(0, max(len(rows), 1), size)
            # On blocks this small, BLAS threads gain nothing, and on a busy machine they stall.
            with _thread_pools().limit(limits=1) if len(rows) > 64 else nullcontext():
                values = np.concatenate([function(rows[start : start + size]) for start in starts])
        return values.reshape(x.shape[:-1] + values.shape[1:])

    def _whitened(self, x: Array, margin: float = 0) -> tuple[Array, Array]:
        """Each member's points, and the log-slopes of the way there before the whitening."""
        y, log_slopes = self._unbounding.forward(self.layout.inward(x, self.bounds).T, margin)
        mean, cholesky, _ = self.members
        z = self._whitening @ (y[:, None] - mean)
        return with_limits(z, self._ends[:, None], mean, cholesky), log_slopes

    def _from_cube(self, cube: Array) -> Array:
        xp, ensemble = namespace(cube), self.members.mean.shape[1]
        starts, shares = map(xp.asarray, self._slabs)
        slab = xp.searchsorted(starts, cube[:, 0], side="right") - 1
        across = (cube[:, 0] - starts[slab]) / shares[slab]
        cube, least = xp.column_stack([across, cube[:, 1:]]), xp.finfo(cube.dtype).epsneg
        cube = xp.clip(cube, least, 1 - least)

        def through(slab: Array, cube: Array) -> Array:
            members = jax.tree.map(xp.asarray, self.members)
            mean, cholesky, params = jax.tree.map(itemgetter(divmod(slab, ensemble)), members)
            if isinstance(self.maf, TruncatedMAF):
                ends = xp.asarray(self._ends)[slab // ensemble]
                z = self.maf.from_cube(params, cube, lambda z: limits(z, ends, mean, cholesky))
            else:
                z = self.maf.from_base(params, special(cube).ndtri(cube))
            return cholesky @ z + mean

        if xp is jnp:
            y = jax.vmap(through)(slab, cube[..., None])[..., 0]
        else:
            y = np.empty_like(cube)
            for one in np.unique(slab):
                y[slab == one] = through(one, cube[slab == one].T).T
        x = self._unbounding.inverse(y.T)[slab // ensemble, :, np.arange(len(y))]
        return xp.clip(self.layout.outward(x, self.bounds), *self.bounds.T)

    def _to_cube(self, generator: np.random.Generator, x: Array) -> Array:
        xp, (z, _) = namespace(x), self._whitened(x)
        starts, shares = map(xp.asarray, self._slabs)
        if isinstance(self.maf, TruncatedMAF):
            cubes = self.maf.to_cube(self.members.params, z)
        else:
            cubes = special(z).ndtr(self.maf.to_base(self.members.params, z)[0])
        log_odds = self.log_prob_of_members(x).reshape(len(shares), -1) + xp.log(shares)[:, None]
        slab = (log_odds + generator.gumbel(size=log_odds.shape)).argmax(0)
        cube = cubes.reshape(len(shares), *cubes.shape[2:])[slab, :, np.arange(len(x))]
        margin = 4 * xp.finfo(cube.dtype).eps  # a slab's edge belongs to its neighbour too
        first = starts[slab] + xp.clip(cube[:, 0] * shares[slab], margin, shares[slab] - margin)
        return xp.clip(xp.column_stack([first, cube[:, 1:]]), 0, 1)

    @cached_property
    def _slabs(self) -> tuple[Floats, Floats]:
        """The start and the width of each member's."""
        ensemble = self.members.mean.shape[1]
        shares = np.repeat(self.masses / ensemble, ensemble)
        return np.cumsum(shares) - shares, shares

    @cached_property
    def _unbounding(self) -> Unbounding:
        box = self.layout.probit_box(self.bounds)
        return Unbounding(*(x[..., None] for x in (*box.T, self.loc, self.scale)))

    @cached_property
    def _ends(self) -> Floats:
        return self.layout.ends(self.bounds, self.loc, self.scale)

    @cached_property
    def _whitening(self) -> Floats:
        return np.linalg.inv(self.members.cholesky)

    def _require_digits(self, x: Any) -> None:
        """A GPS time in float32 is good to two minutes."""
        leaves = [leaf for leaf in jax.tree.leaves(x) if isinstance(leaf, jax.Array)]
        if leaves and self._too_precise and any(leaf.dtype != np.float64 for leaf in leaves):
            raise ValueError(
                f"float32 has too few digits for {', '.join(self._too_precise)}. Call "
                'jax.config.update("jax_enable_x64", True) first, or use NumPy\'s arrays and seeds'
            )

    @cached_property
    def _too_precise(self) -> list[str]:
        """The parameters whose narrowest cluster float32 would blur."""
        order = self.layout.order(len(self.names))
        spread = (self.scale[:, None] * np.diagonal(self.members.cholesky, 0, -2, -1)).min((0, 1))
        grain = np.spacing(abs(self.loc).max(0).astype(np.float32))
        return [self.names[order[i]] for i in np.flatnonzero(grain > COARSEST * spread)]

    def _points(self, x: Any) -> Array:
        if hasattr(x, "keys"):  # a data frame or a dict
            if missing := [name for name in self.names if name not in x]:
                raise ValueError(f"there is no column {missing[0]}; pass an array to go by order")
            xp = namespace(x[self.names[0]])
            x = xp.stack([xp.asarray(x[name]) for name in self.names], -1)
        self._require_digits(x)
        traced = isinstance(x, list | tuple) and any(isinstance(item, jax.Array) for item in x)
        x = (jnp if traced else namespace(x)).asarray(x, dtype=float)
        if len(self.names) == 1 and x.shape[-1:] != (1,):
            x = x[..., None]
        if x.shape[-1:] != (len(self.names),):
            raise ValueError(f"the last axis should hold {self.names}, but the shape is {x.shape}")
        return x


_thread_pools = cache(ThreadpoolController)

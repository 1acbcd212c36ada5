"""Two ways to minimize MBAR's convex objective, each as one pure iteration.

Every sample is shared out among the states in proportion to N_k exp(f_k - u_kn). The free energies
are those at which each state gets back as many samples as it drew; its surplus is the gradient.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.linalg import cho_solve

from hotloop.mbar.samples import Samples

LONGEST_STEP = 100  # kT
NEAR = 100  # kT from the first guess, within which faint factors stay negligible
SAFE_STEP = 0.8  # kT; over less, the curvature changes too little for Newton to go uphill


class Point(NamedTuple):
    f: Any  # less the first guess
    shared: Any  # [i, j]: over the samples, the sum of state i's share times state j's
    gradient: Any
    residual: Any  # the largest gradient, as a fraction of its state's samples
    stride: Any  # the part of the next Newton step to take


Solver = Callable[[Point, Samples], Point]
SolverName = Literal["newton", "adaptive"]


def unevaluated(samples: Samples) -> Point:
    """It has no gradient, so the first iteration stays put and evaluates the first guess."""
    zeros = np.zeros(len(samples.counts))
    return Point(zeros, np.zeros(2 * zeros.shape), zeros, np.float64(1), np.float64(1))


def newton(point: Point, samples: Samples) -> Point:
    """Damped Newton, in one pass over the samples. A long step that overshoots is tried shorter."""
    damping = point.residual * jnp.minimum(point.residual, 1) / LONGEST_STEP
    move = point.stride * _newton_step(point, samples, damping)
    trial = evaluate(point.f + move, samples)
    # On a convex objective, a step that ends on a downward slope went down all the way.
    downhill = ((trial.gradient * move).sum() <= 0) | (abs(move).max() < SAFE_STEP)
    return _choose(downhill, trial, point._replace(stride=point.stride / 2))


def adaptive(point: Point, samples: Samples) -> Point:
    """Try a self-consistent step and a Newton step, and keep the one with the smaller gradient."""
    excess = point.gradient * samples.inverse_counts
    consistent = evaluate(point.f - jnp.fmax(jnp.log1p(excess), -LONGEST_STEP), samples)
    move = _newton_step(point, samples, damping=0)
    by_newton = evaluate(point.f + move / jnp.maximum(abs(move).max() / LONGEST_STEP, 1), samples)
    better = jnp.linalg.norm(by_newton.gradient) < jnp.linalg.norm(consistent.gradient)
    return _choose(better, by_newton, consistent)


SOLVERS: dict[SolverName, Solver] = {"newton": newton, "adaptive": adaptive}


def evaluate(f: jax.Array, samples: Samples) -> Point:
    log_scales = (f + samples.log_counts)[:, None]
    scales, near = jnp.exp(log_scales), abs(f).max() < NEAR
    # On a GPU, the host would wait for the device to decide each branch, and each turn of a loop.
    fixed = samples.blocks is None
    blocks = len(samples.factors) if fixed else samples.blocks

    def add_block(i: jax.Array, shared: jax.Array) -> jax.Array:
        def by_products() -> jax.Array:
            return scales * jnp.maximum(samples.factors[i], 0)

        def by_logarithms() -> jax.Array:
            factors = samples.factors[i]
            logs = factors if fixed else jnp.where(factors > 0, jnp.log(factors), factors)
            return jnp.exp(log_scales + logs - (log_scales + logs).max(axis=0))

        terms = by_logarithms() if fixed else lax.cond(near, by_products, by_logarithms)
        total = np.ones(len(f)) @ terms  # XLA multiplies faster than it sums columns
        shares = terms * (samples.root_weights[i] / total)
        return shared + shares @ shares.T

    shared = lax.fori_loop(0, blocks, add_block, jnp.zeros((len(f), len(f))))
    gradient = shared.sum(axis=1) - samples.counts
    residual = (abs(gradient) * samples.inverse_counts).max()
    return Point(f, shared, gradient, residual, stride=jnp.float64(1))


def _newton_step(point: Point, samples: Samples, damping: jax.Array | float) -> jax.Array:
    diagonal = point.gradient + (1 + damping) * samples.counts
    hessian = np.eye(len(diagonal)) * diagonal - point.shared + samples.ridge
    return cho_solve((lax.linalg.cholesky(hessian, symmetrize_input=False), True), -point.gradient)


def _choose(condition: jax.Array, if_true: Point, if_false: Point) -> Point:
    return jax.tree.map(partial(jnp.where, condition), if_true, if_false)

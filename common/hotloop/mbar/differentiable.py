"""MBAR as pure functions, for `jit`, `vmap` and `grad`.

Derivatives come from the solution alone, by the implicit function theorem, so no iteration is
stored or run backwards.
"""

from enum import IntEnum
from typing import Any, Literal, overload

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from hotloop.inputs import InputError
from hotloop.loop import Status
from hotloop.mbar import start
from hotloop.mbar.checks.overlap import LEAST_SHARED, NO_SAMPLES
from hotloop.mbar.energies import require_shape
from hotloop.mbar.problem import MAX_ITERATIONS, TOLERANCE, compiled
from hotloop.mbar.samples import Samples, ridge
from hotloop.mbar.solvers import unevaluated


class SolveStatus(IntEnum):
    """Why `free_energies` gave NaN. An integer, so that compiled code can return it."""

    OK = 0
    BAD_INPUT = 1  # NaN or -inf, a sample that its own state forbids, or counts that do not fit
    NOT_CONVERGED = 2
    NO_OVERLAP = 3  # between groups of sampled states
    OUT_OF_REACH = 4  # of an unsampled state


@overload
def free_energies(
    u_kn: ArrayLike, N_k: Any, *, return_status: Literal[False] = False, max_iterations: int = ...
) -> jax.Array: ...
@overload
def free_energies(
    u_kn: ArrayLike, N_k: Any, *, return_status: Literal[True], max_iterations: int = ...
) -> tuple[jax.Array, jax.Array]: ...
def free_energies(
    u_kn: ArrayLike, N_k: Any, *, return_status: bool = False, max_iterations: int = MAX_ITERATIONS
) -> jax.Array | tuple[jax.Array, jax.Array]:
    """f_k - f_0, from the arguments of `solve`, in float64. All NaN where `solve` would raise.

    With `return_status`, also a `SolveStatus` that says why.
    """
    if max_iterations < 1:
        raise InputError("max_iterations must be at least 1")
    f, status = _solved(*_checked(u_kn, N_k), max_iterations)
    return (f, status) if return_status else f


def reweighted_free_energies(
    u_kn: ArrayLike, N_k: Any, u_ln: ArrayLike, f: ArrayLike | None = None
) -> jax.Array:
    """f_l - f_0 of further states, from a row of the samples' energies for each.

    `f` spares the solve, if you have it from `free_energies`. NaN for a state out of reach.
    """
    return _reweighted(u_kn, N_k, u_ln, f)[0]


def expectations(
    u_kn: ArrayLike,
    N_k: Any,
    A_n: ArrayLike,
    u_ln: ArrayLike | None = None,
    f: ArrayLike | None = None,
) -> jax.Array:
    """An observable's mean in each state, or in each of `u_ln`. NaN in a state out of reach.

    `A_n` has a value for each sample, or a row of them for each state.
    """
    weights = _reweighted(u_kn, N_k, u_kn if u_ln is None else u_ln, f)[1]
    values = jnp.asarray(A_n)
    if values.shape not in (weights.shape, weights.shape[-1:]):
        raise InputError(f"A_n must have a value for each of {weights.shape[-1]:,} samples")
    return (weights * values).sum(axis=-1)


def _reweighted(
    u_kn: ArrayLike, N_k: Any, u_ln: ArrayLike, f: ArrayLike | None
) -> tuple[jax.Array, jax.Array]:
    """The states' free energies, and their weights."""
    (u, counts), rows = _checked(u_kn, N_k), _in_float64("u_ln", u_ln)
    if rows.ndim not in (1, 2) or rows.shape[-1] != u.shape[1]:
        raise InputError(f"u_ln needs rows of {u.shape[1]:,} energies, not shape {rows.shape}")
    solution = _solved(u, counts, MAX_ITERATIONS)[0] if f is None else _in_float64("f", f)
    if solution.shape != counts.shape:
        raise InputError(f"f needs a value for each of {len(counts):,} states")
    logs = -rows - _log_density(u, counts, solution)
    effective = 1 / jnp.square(jax.nn.softmax(lax.stop_gradient(logs))).sum(axis=-1, keepdims=True)
    logs *= jnp.where(effective >= NO_SAMPLES, 1, jnp.nan)  # a product, so gradients are NaN too
    return -jax.nn.logsumexp(logs, axis=-1), jax.nn.softmax(logs)


def _solve(u: jax.Array, counts: jax.Array, steps: int) -> tuple[jax.Array, jax.Array]:
    sampled, ends = counts > 0, jnp.cumsum(counts)
    own = jnp.take_along_axis(u, jnp.searchsorted(ends, np.arange(u.shape[1]), "right")[None], 0)
    valid = (ends[-1] == u.shape[1]) & (counts == abs(jnp.round(counts))).all()
    valid &= (u > -jnp.inf).all() & jnp.isfinite(own).all()

    guess = start.traced_guess(u, counts)
    logs = jnp.where(sampled[:, None], guess[:, None] - u, -jnp.inf)
    samples = Samples(
        (logs - logs.max(axis=0))[None],
        np.ones((1, 1)),
        counts,
        jnp.log(counts),
        1 / jnp.maximum(counts, 1),
        ridge(counts),
        blocks=None,
    )
    # Bad input needs no iterations, and under vmap the other problems would wait for them.
    tolerance = jnp.where(valid, TOLERANCE, jnp.inf)
    point, ended, _ = compiled("newton", steps)(unevaluated(samples), samples, tolerance)
    f = guess + point.f - jnp.linalg.solve(_hessian(point.shared, counts), point.gradient)

    logs = -u - _log_density(u, counts, f)
    f = -jax.nn.logsumexp(logs, axis=1)  # of the unsampled states too
    effective = 1 / jnp.exp(2 * (logs + f[:, None])).sum(axis=1)
    least = jnp.clip(10 * abs(point.gradient).max(), LEAST_SHARED, 1e-2)
    failures = {
        SolveStatus.BAD_INPUT: ~valid,
        SolveStatus.NOT_CONVERGED: ended != Status.CONVERGED,
        SolveStatus.NO_OVERLAP: ~_connected(point.shared > least, sampled),
        SolveStatus.OUT_OF_REACH: ~(sampled | (effective >= NO_SAMPLES)).all(),
    }
    status = jnp.select(list(failures.values()), list(map(int, failures)), int(SolveStatus.OK))
    return jnp.where(status == SolveStatus.OK, f - f[0], jnp.nan), status


_implicit = jax.custom_jvp(_solve, nondiff_argnums=(2,))
_solved = jax.jit(_implicit, static_argnums=2)


@_implicit.defjvp
def _tangent(steps: int, primals: Any, tangents: Any) -> Any:
    """Each state's weights sum to 1 before the change and after: a linear system for f's change."""
    (u, counts), (du, _) = primals, tangents
    f, status = _implicit(u, counts, steps)
    weights = jnp.exp(f[:, None] - u - _log_density(u, counts, f))
    gram = weights @ weights.T
    weighted = weights * jnp.where(weights == 0, 0, du)  # an infinite energy may have any slope
    direct = weighted.sum(axis=1) - weights @ (counts @ weighted)  # with the mixture's f held
    hessian = _hessian(gram * jnp.outer(counts, counts), counts)
    df = direct + gram @ (counts * jnp.linalg.solve(hessian, counts * direct))
    return (f, status), (df - df[0], np.zeros(status.shape, jax.dtypes.float0))


def _log_density(u: jax.Array, counts: jax.Array, f: jax.Array) -> jax.Array:
    return jax.nn.logsumexp((f + jnp.log(counts))[:, None] - u, axis=0)


def _hessian(shared: jax.Array, counts: jax.Array) -> jax.Array:
    links = shared * (1 - np.eye(len(counts)))
    return jnp.diag(links.sum(axis=1)) - links + ridge(counts)


def _connected(linked: jax.Array, sampled: jax.Array) -> jax.Array:
    paths = linked + np.eye(len(linked), dtype=np.float32)
    for _ in range(len(linked).bit_length()):  # each squaring doubles their length
        paths = jnp.minimum(paths @ paths, 1)
    return ((paths[sampled.argmax()] > 0) | ~sampled).all()


def _checked(u_kn: ArrayLike, N_k: Any) -> tuple[jax.Array, jax.Array]:
    """What shapes and types can tell, which is known while tracing."""
    u, counts = _in_float64("u_kn", u_kn), jnp.asarray(N_k, float)
    if counts.ndim != 1:
        raise InputError(f"N_k must be a list with a count for each state, not {counts.shape}")
    require_shape(u.shape, len(counts))
    return u, lax.stop_gradient(counts)


def _in_float64(name: str, values: ArrayLike) -> jax.Array:
    array = jnp.asarray(values)
    if (dtype := jax.dtypes.canonicalize_dtype(array.dtype)) != np.float64:
        raise InputError(
            f"{name} must be float64, not {dtype}, whose rounding would hide the weak links "
            'between states. Call jax.config.update("jax_enable_x64", True) before you make it.'
        )
    return array

"""Where the solver starts. From zeros, real data takes tens of iterations or defeats Newton."""

from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg

from hotloop.mbar.energies import Energies, Floats

SAMPLES = 128  # from each state, roughly


def first_guess(energies: Energies) -> Floats:
    """The sampled states' free energies, from exponential averages over a few samples.

    Each pair of states gives a forward and a reverse estimate. A least-squares fit joins their
    means, trusting a pair as far as its two estimates agree and rest on many samples.
    """
    forward, spread = np.stack([_perturbations(energies, state) for state in energies.sampled], 1)
    return _fitted(forward, spread, np, scipy.linalg)


def traced_guess(u: jax.Array, counts: jax.Array) -> jax.Array:
    """The same in JAX, where the counts are not known. An unsampled state's entry means nothing."""
    each = min(max(u.shape[1] // len(u), 1), SAMPLES)
    starts = jnp.cumsum(counts) - counts
    columns = (starts[:, None] + counts[:, None] * (np.arange(each) / each)).astype(int)
    work = u[:, columns] - jnp.take_along_axis(u, columns, axis=1)  # [to, from, sample]
    least = jnp.minimum(work.min(axis=2), 1e30)
    terms = jnp.exp(jnp.maximum(least[..., None] - work, -40))
    mean, square, sampled = terms.mean(axis=2), jnp.square(terms).mean(axis=2), counts > 0
    pairs = sampled & sampled[:, None]
    forward = jnp.where(pairs, least - jnp.log(mean), jnp.inf)
    return _fitted(forward.T, jnp.where(pairs, square / mean**2 - 1, 0).T, jnp, jax.scipy.linalg)


def _fitted(forward: Any, spread: Any, xp: ModuleType, linalg: ModuleType) -> Any:
    usable = (abs(forward) < 1e30) & (abs(forward.T) < 1e30) & ~np.eye(len(forward), dtype=bool)
    forward = xp.where(usable, forward, 0)
    trust = usable / (1 + abs(forward + forward.T)) ** 4 / (0.1 + spread + spread.T) ** 3
    differences = (forward.T - forward) / 2  # f_i - f_j

    # The ridge holds states that nothing ties down, and a second pass takes its bias out again.
    matrix = xp.diag(trust.sum(axis=1) * (1 + 1e-10) + 1e-200) - trust
    factor, f = linalg.cho_factor(matrix, check_finite=False), xp.zeros(len(trust))
    for _ in range(2):
        misfit = differences - (f[:, None] - f)
        f += linalg.cho_solve(factor, (trust * misfit).sum(axis=1), check_finite=False)
    return f - f[0]


def _perturbations(energies: Energies, state: int) -> Floats:
    """Zwanzig's f_j - f_state for each sampled state j, and its terms' relative variance."""
    own = energies.columns_of(state)
    u = energies.u_kn[:, own.start : own.stop : max(energies.N_k[state] // SAMPLES, 1)]
    work = u[energies.sampled]
    work -= u[state]
    least = np.minimum(work.min(axis=1, keepdims=True), 1e30)
    terms = np.exp(np.maximum(least - work, -40), dtype=np.float32)  # ample here, and far faster
    mean, square = terms.sum(axis=1) / u.shape[1], np.vecdot(terms, terms) / u.shape[1]
    return np.array([least[:, 0] - np.log(mean), square / mean**2 - 1])

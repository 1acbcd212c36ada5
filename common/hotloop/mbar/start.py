"""Where the solver starts. From zeros, real data takes tens of iterations or defeats Newton."""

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
    usable = (abs(forward) < 1e30) & (abs(forward.T) < 1e30) & ~np.eye(len(forward), dtype=bool)
    forward = np.where(usable, forward, 0)
    trust = usable / (1 + abs(forward + forward.T)) ** 4 / (0.1 + spread + spread.T) ** 3
    differences = (forward.T - forward) / 2  # f_i - f_j

    # The ridge holds states that nothing ties down, and a second pass takes its bias out again.
    matrix = np.diag(trust.sum(axis=1) * (1 + 1e-10) + 1e-200) - trust
    factor, f = scipy.linalg.cho_factor(matrix, check_finite=False), np.zeros(len(trust))
    for _ in range(2):
        misfit = differences - np.subtract.outer(f, f)
        f += scipy.linalg.cho_solve(factor, (trust * misfit).sum(axis=1), check_finite=False)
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

"""`solve`: arrays in, an estimate out."""

import warnings

from numpy.typing import ArrayLike

from hotloop.inputs import InputError
from hotloop.mbar.checks.overlap import OverlapWarning
from hotloop.mbar.energies import Energies
from hotloop.mbar.estimate import Estimate
from hotloop.mbar.problem import MAX_ITERATIONS, TOLERANCE, Problem
from hotloop.mbar.solvers import SOLVERS, SolverName


def solve(
    u_kn: ArrayLike,
    N_k: ArrayLike | None = None,
    *,
    state_n: ArrayLike | None = None,
    solver: SolverName = "newton",
    tolerance: float = TOLERANCE,
    max_iterations: int = MAX_ITERATIONS,
) -> Estimate:
    """Free energies by MBAR, in float64 whatever JAX is set to, and with that setting untouched.

    Args:
        u_kn: in kT, the energy of sample n in state k. Columns are grouped by the state that drew
            them, and +inf marks a sample that is impossible in a state.
        N_k: how many samples each state drew; 0 for a state that was not simulated.
        state_n: in place of N_k, the state that drew each sample. Columns may then be in any order.
        tolerance: on max_k |gradient_k| / N_k.

    Raises `ValueError` for bad input, and `MBARError` rather than return a wrong number.
    """
    if solver not in SOLVERS:
        raise InputError(f"solver must be {' or '.join(SOLVERS)}, not {solver!r}")
    if not (0 < tolerance < 1 and max_iterations >= 1):
        raise InputError("tolerance must be between 0 and 1, and max_iterations at least 1")
    energies, order = Energies.grouped(u_kn, N_k, state_n)
    estimate = Estimate.of(*Problem(energies).solve(solver, tolerance, max_iterations), order)
    for caution in estimate.warnings:
        warnings.warn(caution, OverlapWarning, stacklevel=2)
    return estimate

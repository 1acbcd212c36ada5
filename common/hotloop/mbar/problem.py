"""From checked energies to the engine's arguments, and from its last state back to a mixture."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Annotated, Any

import jax
import numpy as np
from pydantic import AfterValidator

from hotloop.loop import Loop, Status
from hotloop.mbar.checks.overlap import no_convergence
from hotloop.mbar.energies import Energies, Floats
from hotloop.mbar.mixture import Mixture
from hotloop.mbar.samples import Samples, pack
from hotloop.mbar.solvers import SOLVERS, Point, SolverName, unevaluated
from hotloop.mbar.start import first_guess

TOLERANCE, MAX_ITERATIONS = 1e-9, 500
KEY: Any = np.zeros(2, np.uint32)  # nothing here is random, and jax.random.key would compile


def _only_float64(precision: str) -> str:
    if precision != "float64":
        raise ValueError(
            "precision must be float64. Energies reach 1e5 kT, where float32 is good to 0.01 kT; "
            "and its rounding would hide the weak links from which errors and overlap are judged."
        )
    return precision


Precision = Annotated[str, AfterValidator(_only_float64)]


class Problem:
    """A first guess, and the energies as a loop takes them with x64 on."""

    def __init__(
        self, energies: Energies, guess: Floats | None = None, weights: Floats | None = None
    ) -> None:
        self._energies, self._weights = energies, weights
        self._guess = first_guess(energies) if guess is None else guess

    def packed(self) -> Samples:
        return pack(self._energies, self._guess, self._weights)

    @functools.cached_property
    def samples(self) -> Samples:
        return self.packed()

    def mixture(self, point: Point, status: Status, iterations: int, tolerance: float) -> Mixture:
        """Raises `MBARError` unless the loop converged."""
        real = slice(len(self._guess))
        f, shared = self._guess + np.asarray(point.f)[real], np.asarray(point.shared)[real, real]
        mixture = Mixture(self._energies, f, shared)
        if status is not Status.CONVERGED:
            raise no_convergence(mixture, tolerance, iterations)
        # One more Newton step needs no pass over the samples, and squares the error that is left.
        return replace(mixture, f=f - mixture.inverse_hessian @ mixture.gradient)

    def solve(
        self,
        solver: SolverName = "newton",
        tolerance: float = TOLERANCE,
        steps: int = MAX_ITERATIONS,
    ) -> tuple[Mixture, int]:
        with jax.enable_x64(True):
            run, start = compiled(solver, steps), unevaluated(self.samples)
            point, status, taken = run(start, self.samples, np.float64(tolerance))
        return self.mixture(point, Status(int(status)), int(taken), tolerance), int(taken)


@functools.lru_cache(maxsize=16)
def compiled(solver: SolverName, steps: int) -> Callable[..., Any]:
    """One while loop, which all problems of a shape share."""

    def step(point: Point, samples: Samples, key: jax.Array) -> tuple[Point, dict[str, Any]]:
        return SOLVERS[solver](point, samples), {}

    def run(start: Point, samples: Samples, tolerance: jax.Array) -> tuple[Point, Any, Any]:
        loop = Loop(step, until=lambda point, report: point.residual < tolerance)
        end = loop.solve(start, samples, KEY, steps=steps, every=1)
        return end.state, end.status, end.step

    return jax.jit(run)

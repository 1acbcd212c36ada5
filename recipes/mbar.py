"""Free energies by MBAR: a loop that runs until it has converged.

python recipes/mbar.py loop=scan
python recipes/mbar.py input=PATH units=kcal/mol bootstrap=200
python recipes/mbar.py input=FOLDER 'legs=[complex,solvent]' 'repeats=rep*' skip=100
"""

from functools import partial
from typing import Annotated, Literal

import hotloop.startup  # noqa: F401  (first, so that Ctrl-C is clean during the slow imports)
import jax
from pydantic import Field

from hotloop.launch import RunConfig, recipe
from hotloop.loop import Loop
from hotloop.mbar import (
    KEY,
    Calculation,
    Energies,
    Inputs,
    MBARError,
    Mixture,
    Outcome,
    Precision,
    Problem,
    Replicates,
    Samples,
    write_outcome,
)
from hotloop.mbar.solvers import SOLVERS, Point, SolverName, unevaluated
from hotloop.run import Recorder, RunFailed, Start, Task


class Config(RunConfig, Inputs):
    bootstrap: Replicates
    convergence: Annotated[int, Field(ge=0, le=100)]
    solver: SolverName
    precision: Precision
    tolerance: Annotated[float, Field(gt=0, lt=1)]
    objective: Literal["iterations"] = "iterations"  # there is no validation set

    size_keys = ("bootstrap",)


def solver_step(
    solver: SolverName, point: Point, samples: Samples, key: jax.Array
) -> tuple[Point, dict[str, jax.Array]]:
    """One iteration on all the samples. There are no batches, and nothing is random."""
    point = SOLVERS[solver](point, samples)
    return point, {"residual": point.residual}


def has_converged(tolerance: float, point: Point, report: object) -> jax.Array:
    """No Python `while` or `if` reads this, so with loop.whole=true XLA runs the loop."""
    return point.residual < tolerance


def build(cfg: Config) -> Task:
    calculation = Calculation.read(cfg, cfg.seed)
    problem = Problem(calculation.first_energies)

    def start(cfg: Config) -> Start:
        samples = problem.packed()  # a copy of the energies, which lives only as long as the loop
        return Start(unevaluated(samples), samples, KEY)

    def solve(energies: Energies) -> tuple[Mixture, int]:
        """Further legs and repeats share one compiled while loop."""
        return Problem(energies).solve(cfg.solver, cfg.tolerance, cfg.steps)

    def finish(run: Recorder) -> None:
        last = run.last
        try:
            mixture = problem.mixture(last.state, last.status, last.step, cfg.tolerance)
            outcome = Outcome.of(
                calculation,
                (mixture, last.step),
                solve,
                replicates=cfg.bootstrap,
                seed=cfg.seed,
                parts=cfg.convergence,
                signals=run.signals,
            )
        except MBARError as error:
            run.finish({"f": None, "df": None, "converged": False, "error": str(error)})
            raise RunFailed(f"error: {error}") from error
        write_outcome(outcome, run)

    loop = Loop(
        partial(solver_step, cfg.solver),
        until=partial(has_converged, cfg.tolerance),
        **dict(cfg.loop),
    )
    return Task(loop, start, finish, scope=lambda: jax.enable_x64(True))


@recipe(Config, build, config_path="../conf", config_name="mbar")
def main(cfg: Config, task: Task, run: Recorder) -> None:
    with task.scope(), run.watching(task.loop):  # float64 here, and nowhere else
        for chunk in task.loop.run(*task.start(cfg), steps=cfg.steps, every=cfg.every):
            run.log(chunk)
    task.finish(run)


if __name__ == "__main__":
    main()

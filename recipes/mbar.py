"""Free energies by MBAR: a loop that runs until it has converged.

python recipes/mbar.py loop=scan
python recipes/mbar.py input=PATH units=kcal/mol decorrelate=true bootstrap=200
"""

from typing import Annotated, Literal

import jax
from pydantic import Field

from hotloop.inputs import InputError, Positive
from hotloop.loop import Loop
from hotloop.mbar import MBARError, readers, report
from hotloop.mbar.analysis import analyse
from hotloop.mbar.bootstrap import Replicates
from hotloop.mbar.energies import Energies
from hotloop.mbar.mixture import Mixture
from hotloop.mbar.plots import plot_all
from hotloop.mbar.problem import KEY, Problem
from hotloop.mbar.samples import Samples
from hotloop.mbar.solvers import SOLVERS, Point, SolverName, unevaluated
from hotloop.mbar.units import Unit, kt_in
from hotloop.run import Run, RunConfig, RunFailed, recipe


class Config(RunConfig):
    """The keys of conf/mbar.yaml, checked before anything runs."""

    input: str | None
    temperature: Positive | None
    units: Unit
    decorrelate: bool
    bootstrap: Replicates
    convergence: Annotated[int, Field(ge=0, le=100)]
    solver: SolverName
    precision: str
    tolerance: Annotated[float, Field(gt=0, lt=1)]
    umbrella: readers.Umbrella
    objective: Literal["iterations"] = "iterations"  # there is no validation set


def solve(cfg: Config, energies: Energies, run: Run) -> tuple[Mixture, int]:
    """No Python `while` or `if` reads the residual, so with loop.whole=true XLA runs the loop."""

    def step(point: Point, samples: Samples, key: jax.Array) -> tuple[Point, dict[str, jax.Array]]:
        point = SOLVERS[cfg.solver](point, samples)
        return point, {"residual": point.residual}

    def converged(point: Point, _: object) -> jax.Array:
        return point.residual < cfg.tolerance

    loop = Loop(step, until=converged, **dict(cfg.loop))
    problem = Problem(energies)
    start = unevaluated(problem.samples)
    with jax.enable_x64(True), run.watching(loop):  # float64 here, and nowhere else
        for chunk in loop.run(start, problem.samples, KEY, steps=cfg.steps, every=cfg.every):
            run.log(chunk)
    return problem.mixture(chunk.state, chunk.status, chunk.step, cfg.tolerance), chunk.step


@recipe(Config, config_path="../conf", config_name="mbar")
def main(cfg: Config) -> float | None:
    if cfg.precision != "float64":
        raise InputError(
            "precision must be float64. Energies reach 1e5 kT, where float32 is good to 0.01 kT; "
            "and its rounding would hide the weak links from which errors and overlap are judged."
        )
    if cfg.input is None:
        simulation = readers.oscillators(cfg.seed, cfg.temperature)
    else:
        simulation = readers.read(cfg.input, cfg.temperature, cfg.umbrella)
    kt_in(cfg.units, simulation.temperature)  # fails now if the unit needs a temperature
    if cfg.decorrelate:
        simulation = simulation.decorrelated()
    edges = cfg.umbrella.edges(simulation)

    run = Run(cfg.logger())
    try:
        analysis = analyse(
            simulation,
            *solve(cfg, simulation.energies, run),
            replicates=cfg.bootstrap,
            seed=cfg.seed,
            parts=cfg.convergence,
            edges=edges,
        )
    except MBARError as error:
        run.finish({"f": None, "df": None, "converged": False, "error": str(error)})
        raise RunFailed(f"error: {error}") from error

    report.write_tables(analysis, cfg.units, run.folder)
    run.show(report.summary(analysis, cfg.units))
    return run.finish(analysis.result(), **plot_all(analysis, cfg.units))


if __name__ == "__main__":
    main()

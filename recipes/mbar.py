"""Free energies by MBAR: a loop that runs until it has converged.

python recipes/mbar.py loop=scan
python recipes/mbar.py input=PATH units=kcal/mol decorrelate=true bootstrap=200
"""

from typing import Annotated, Any, Literal

import hotloop.startup  # noqa: F401  (first, so that Ctrl-C is clean during the slow imports)
import jax
from pydantic import Field

from hotloop.inputs import Positive
from hotloop.launch import RunConfig, recipe
from hotloop.loop import Loop
from hotloop.mbar import MBARError, plots, readers, report
from hotloop.mbar.analysis import analyse
from hotloop.mbar.bootstrap import Replicates
from hotloop.mbar.problem import KEY, Precision, Problem
from hotloop.mbar.samples import Samples
from hotloop.mbar.solvers import SOLVERS, Point, SolverName, unevaluated
from hotloop.mbar.units import Unit, kt_in
from hotloop.run import Recorder, RunFailed, Start, Task


class Config(RunConfig):
    input: str | None
    temperature: Positive | None
    units: Unit
    decorrelate: bool
    bootstrap: Replicates
    convergence: Annotated[int, Field(ge=0, le=100)]
    solver: SolverName
    precision: Precision
    tolerance: Annotated[float, Field(gt=0, lt=1)]
    umbrella: readers.Umbrella
    objective: Literal["iterations"] = "iterations"  # there is no validation set


def build(cfg: Config) -> Task:
    if cfg.input is None:
        simulation = readers.oscillators(cfg.seed, cfg.temperature)
    else:
        simulation = readers.read(cfg.input, cfg.temperature, cfg.umbrella)
    kt_in(cfg.units, simulation.temperature)  # fails now if the unit needs a temperature
    if cfg.decorrelate:
        simulation = simulation.decorrelated()
    edges, problem = cfg.umbrella.edges(simulation), Problem(simulation.energies)

    def step(point: Point, samples: Samples, key: jax.Array) -> tuple[Point, dict[str, Any]]:
        point = SOLVERS[cfg.solver](point, samples)
        return point, {"residual": point.residual}

    def converged(point: Point, report: object) -> jax.Array:
        """No Python `while` or `if` reads this, so with loop.whole=true XLA runs the loop."""
        return point.residual < cfg.tolerance

    def start(cfg: Config) -> Start:
        samples = problem.packed()  # a copy of the energies, which lives only as long as the loop
        return Start(unevaluated(samples), samples, KEY)

    def finish(run: Recorder) -> None:
        last = run.last
        try:
            analysis = analyse(
                simulation,
                problem.mixture(last.state, last.status, last.step, cfg.tolerance),
                iterations=last.step,
                replicates=cfg.bootstrap,
                seed=cfg.seed,
                parts=cfg.convergence,
                edges=edges,
                signals=run.signals,
            )
        except MBARError as error:
            run.finish({"f": None, "df": None, "converged": False, "error": str(error)})
            raise RunFailed(f"error: {error}") from error
        report.write_tables(analysis, cfg.units, run.folder)
        run.show(report.summary(analysis, cfg.units))
        run.finish(analysis.result(), **plots.drawings(analysis, cfg.units))

    loop = Loop(step, until=converged, **dict(cfg.loop))
    return Task(loop, start, finish, scope=lambda: jax.enable_x64(True))


@recipe(Config, build, config_path="../conf", config_name="mbar")
def main(cfg: Config, task: Task, run: Recorder) -> None:
    with task.scope(), run.watching(task.loop):  # float64 here, and nowhere else
        for chunk in task.loop.run(*task.start(cfg), steps=cfg.steps, every=cfg.every):
            run.log(chunk)
    task.finish(run)


if __name__ == "__main__":
    main()

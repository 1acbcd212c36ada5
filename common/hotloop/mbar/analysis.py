"""All that the recipe works out from one simulation, in kT."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hotloop.mbar.checks.cross_checks import Convergence
from hotloop.mbar.energies import Floats
from hotloop.mbar.estimate import Estimate, Measured
from hotloop.mbar.estimators.answer import Ends, total_of, with_quadrature_error
from hotloop.mbar.estimators.curves import Curve, Total, stretches
from hotloop.mbar.estimators.quadrature import Slopes
from hotloop.mbar.estimators.repeats import Spread
from hotloop.mbar.frames.simulation import Simulation
from hotloop.mbar.reweighting import Reweighted

GAUSSIAN = "TI, Gaussian"


@dataclass
class Analysis:
    simulation: Simulation
    curves: dict[str, Curve]  # by estimator. The first gives the answer
    bar: Measured | None  # from each sampled state to the next
    estimate: Estimate | None = None  # MBAR's
    slopes: Slopes | None = None
    reweighted: Reweighted = field(default_factory=Reweighted)
    repeats: list[Total] = field(default_factory=list)  # if every state has several runs
    convergence: Convergence | None = None
    bootstrap_df: Floats | None = None
    inefficiency: float | None = None  # of the total, if its error allows for correlation
    by_state: dict[str, Any] = field(default_factory=dict)  # dropped, and inefficiency
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @property
    def curve(self) -> Curve:
        return next(iter(self.curves.values()))

    @property
    def estimator(self) -> str:
        first = next(iter(self.curves))
        return GAUSSIAN if first == "TI" and GAUSSIAN in self.totals() else first

    @property
    def ends(self) -> Ends:
        return Ends.of(self.simulation)

    @property
    def pooled(self) -> Total:
        """The answer from all the samples together."""
        total = self.totals()[self.estimator]
        if self.estimator == "TI" and self.slopes:
            return with_quadrature_error(total, self.slopes)
        return total

    @property
    def total(self) -> Total:
        return Spread(self.repeats).mean if self.repeats else self.pooled

    def totals(self) -> dict[str, Total]:
        """By each estimator that reaches from end to end."""
        found = {name: total_of(curve, self.simulation) for name, curve in self.curves.items()}
        if self.simulation.is_open and self.slopes and (gaussian := self.slopes.gaussian()):
            found[GAUSSIAN] = gaussian
        return {name: total for name, total in found.items() if np.isfinite(total.value)}

    def enthalpy_and_entropy(self) -> dict[str, Total]:
        """From end to end, if they were asked for."""
        both = {"enthalpy": self.reweighted.enthalpy, "entropy": self.reweighted.entropy}
        ends = self.simulation.ends
        return {name: Total(x.value[ends], x.error[ends]) for name, x in both.items() if x}

    def subtotals(self) -> list[tuple[str, int, int, dict[str, Total]]]:
        """For each stretch in which the same components of λ change: name, ends and estimates."""
        states, (first, last) = self.curve.states, self.simulation.ends
        between = states[(min(first, last) <= states) & (states <= max(first, last))]
        return [
            (name, i, j, {key: curve.between(i, j) for key, curve in self.curves.items()})
            for name, i, j in stretches(self.simulation, between[:: 1 if first < last else -1])
        ]

    def result(self) -> dict[str, Any]:
        """For result.json. Matrices and the profile have files of their own."""
        simulation, estimate, curve = self.simulation, self.estimate, self.curve
        trend, frames, states = self.convergence, simulation.frames, len(simulation.energies.N_k)
        subtotals = [
            {"component": name, "from": first, "to": last, **curve.between(first, last)._asdict()}
            for name, first, last, _ in self.subtotals()
        ]
        more = self.reweighted
        optional = {
            "effective_samples": estimate and estimate.effective_samples,
            "inefficiency": self.inefficiency,
            "bar": self.bar and self.bar._asdict(),
            "temperature": simulation.temperature,
            "exact_f": simulation.exact,
            "subtotals": subtotals or None,
            "repeats": Spread(self.repeats).result() if self.repeats else None,
            "bootstrap_df": self.bootstrap_df,
            "expectations": [each._asdict() for each in more.expectations] or None,
            "expectation_differences": list(map(_from_first, more.expectation_differences)) or None,
            "enthalpy": more.enthalpy and _from_first(more.enthalpy),
            "entropy": more.entropy and _from_first(more.entropy),
            "perturbed": more.perturbed and more.perturbed._asdict(),
            "barrier": more.barrier and more.barrier._asdict(),
            "convergence": trend
            and {
                "fractions": trend.fractions,
                "forward": trend.forward._asdict(),
                "backward": trend.backward._asdict(),
            },
        }
        return {
            "f": curve.on(states, curve.f),
            "df": curve.on(states, curve.errors[0]),
            "converged": True,
            "iterations": estimate.iterations if estimate else 0,
            "states": list(simulation.energies.names),
            "N_k": curve.origins.counts(states),
            "estimator": self.estimator,
            "total": self.total._asdict(),
            "ends": list(self.ends),
            "estimators": {name: total._asdict() for name, total in self.totals().items()},
            "frames": {"used": len(frames.state), "dropped": frames.dropped_by_reason()},
            **{name: value for name, value in optional.items() if value is not None},
            "warnings": self.warnings,
        }


def _from_first(differences: Measured) -> dict[str, Floats]:
    return {"value": differences.value[0], "error": differences.error[0]}

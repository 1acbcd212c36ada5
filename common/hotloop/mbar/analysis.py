"""All that the recipe works out from one simulation, in kT."""

import warnings
from collections.abc import Sized
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from hotloop.mbar.bootstrap import replicate
from hotloop.mbar.checks import agreement, labels, stability
from hotloop.mbar.checks.cross_checks import Convergence, Partial, mbar_of_part, over_time
from hotloop.mbar.checks.overlap import MBARError, OverlapWarning
from hotloop.mbar.energies import Floats
from hotloop.mbar.estimate import Estimate, Measured
from hotloop.mbar.estimators.barrier import Barrier, barrier
from hotloop.mbar.estimators.curves import (
    Curve,
    Total,
    bar_steps,
    by_bar,
    by_mbar,
    by_ti,
    stretches,
)
from hotloop.mbar.estimators.profile import Profile, histogram
from hotloop.mbar.estimators.quadrature import Slopes
from hotloop.mbar.estimators.repeats import Spread
from hotloop.mbar.frames.origins import Mask
from hotloop.mbar.frames.simulation import Simulation
from hotloop.mbar.mixture import Mixture

MOST_STATES_PAIRED = 1000


@dataclass
class Analysis:
    simulation: Simulation
    curves: dict[str, Curve]  # by estimator. The first gives the answer
    bar: Measured | None  # from each sampled state to the next
    estimate: Estimate | None = None  # MBAR's
    slopes: Slopes | None = None
    repeats: list[Total] = field(default_factory=list)  # if every state has several runs
    convergence: Convergence | None = None
    bootstrap_df: Floats | None = None
    expectations: list[Measured] = field(default_factory=list)
    expectation_differences: list[Measured] = field(default_factory=list)
    enthalpy: Measured | None = None
    entropy: Measured | None = None
    perturbed: Measured | None = None
    profile: Profile | None = None
    barrier: Barrier | None = None
    warnings: list[str] = field(default_factory=list)

    @property
    def estimator(self) -> str:
        return next(iter(self.curves))

    @property
    def curve(self) -> Curve:
        return self.curves[self.estimator]

    @property
    def ends(self) -> tuple[int, int]:
        return int(self.curve.states[0]), int(self.curve.states[-1])

    def totals(self) -> dict[str, Total]:
        """By each estimator that reaches from end to end."""
        found = {name: curve.between(*self.ends) for name, curve in self.curves.items()}
        if gaussian := self.slopes and self.slopes.gaussian():
            found["TI, Gaussian"] = gaussian
        return {name: total for name, total in found.items() if np.isfinite(total.value)}

    def enthalpy_and_entropy(self) -> dict[str, Total]:
        """From the first state to the last, if they were asked for."""
        both = {"enthalpy": self.enthalpy, "entropy": self.entropy}
        return {name: Total(x.value[0, -1], x.error[0, -1]) for name, x in both.items() if x}

    def subtotals(self) -> list[tuple[str, int, int, dict[str, Total]]]:
        """For each stretch in which the same components of λ change: name, ends and estimates."""
        return [
            (name, i, j, {key: curve.between(i, j) for key, curve in self.curves.items()})
            for name, i, j in stretches(self.simulation, self.curve.states)
        ]

    def result(self) -> dict[str, Any]:
        """For result.json. Matrices and the profile have files of their own."""
        simulation, estimate, curve = self.simulation, self.estimate, self.curve
        trend, frames, states = self.convergence, simulation.frames, len(simulation.energies.N_k)
        subtotals = [
            {"component": name, "from": first, "to": last, **found[self.estimator]._asdict()}
            for name, first, last, found in self.subtotals()
        ]
        optional = {
            "effective_samples": estimate and estimate.effective_samples,
            "bar": self.bar and self.bar._asdict(),
            "temperature": simulation.temperature,
            "exact_f": simulation.exact,
            "subtotals": subtotals or None,
            "repeats": Spread(self.repeats).result() if self.repeats else None,
            "bootstrap_df": self.bootstrap_df,
            "expectations": [each._asdict() for each in self.expectations] or None,
            "expectation_differences": list(map(_from_first, self.expectation_differences)) or None,
            "enthalpy": self.enthalpy and _from_first(self.enthalpy),
            "entropy": self.entropy and _from_first(self.entropy),
            "perturbed": self.perturbed and self.perturbed._asdict(),
            "barrier": self.barrier and self.barrier._asdict(),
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
            "total": Spread(self.repeats or [curve.total]).mean._asdict(),
            "estimators": {name: total._asdict() for name, total in self.totals().items()},
            "frames": {"used": len(frames.state), "dropped": frames.dropped_by_reason()},
            **{name: value for name, value in optional.items() if value is not None},
            "warnings": self.warnings,
        }


def analyse(
    simulation: Simulation,
    mixture: Mixture,
    iterations: int,
    *,
    replicates: int,
    seed: int,
    parts: int,
    edges: list[Floats] | None,
    entropy: bool = False,
    signals: Sized = (),
) -> Analysis:
    """Raises `MBARError` if states do not overlap. The slow checks end once `signals` has one."""
    estimate = Estimate.of(mixture, iterations)
    found = _by_neighbours(simulation)
    found.estimate, found.warnings = estimate, [*estimate.warnings, *found.warnings]
    found.curves = {"MBAR": by_mbar(estimate, mixture, simulation.origins)} | found.curves
    _reweigh(found, estimate, entropy)
    if edges:
        bins = histogram(mixture, simulation.coordinates_near(edges), edges, np.zeros(1))
        found.warnings += bins.require_reached()
        found.profile, found.barrier = bins.profile(), barrier(bins, simulation.periods)
    found.warnings += agreement.unsampled(simulation)

    likeness = 1.0 if simulation.labelled else labels.likeness(mixture)
    if abs(likeness) < labels.UNRELATED:
        return _without_labels(found)
    if likeness < labels.DOUBTFUL:
        found.warnings.append(labels.MISLABELLED)
    if found.bar:
        found.warnings += agreement.bar_disagrees(mixture, found.bar)
    if replicates:
        rows = replicate(mixture, replicates, seed, signals)
        found.bootstrap_df = rows.std(axis=0, ddof=1) if len(rows) > 1 else None
        found.warnings += agreement.of_bootstrap(mixture, estimate.df, rows, replicates)
    _check_in_parts(found, mbar_of_part(mixture, simulation.origins), parts, signals)
    return found


def analyse_without_mbar(simulation: Simulation, parts: int, signals: Sized = ()) -> Analysis:
    """By BAR where neighbours' energies link all the states, and else by TI."""
    found = _by_neighbours(simulation)
    whole = {name: curve for name, curve in found.curves.items() if np.isfinite(curve.total).all()}
    gaps = agreement.gaps(simulation, found.bar) if found.bar else []
    if not whole:
        raise MBARError(gaps[0] if gaps else "BAR and TI need two states, with two samples each.")
    found.curves = whole | found.curves
    found.warnings += gaps
    if found.estimator == "BAR" and found.bar:
        found.warnings += agreement.poor_neighbours(simulation, found.bar)
    elif found.slopes:
        found.warnings += agreement.too_few_windows(found.slopes, found.curve.total)
    found.warnings += agreement.unsampled(simulation)

    def of_part(kept: Mask) -> Total:
        if found.estimator == "TI":
            assert simulation.gradients and simulation.positions is not None
            return by_ti(simulation.gradients.without(~kept, ""), simulation.positions).total
        part = simulation.keeping(np.flatnonzero(kept), simulation.origins.without(~kept, ""))
        return by_bar(part, bar_steps(part)).total

    _check_in_parts(found, of_part, parts, signals)
    return found


def _by_neighbours(simulation: Simulation) -> Analysis:
    steps, gradients = bar_steps(simulation), simulation.gradients
    bar = Measured(*np.reshape([step[:2] for step in steps], (-1, 2)).T)
    found = Analysis(simulation, {}, bar if steps or simulation.complete else None)
    found.warnings += simulation.warnings
    if steps:
        found.curves["BAR"] = by_bar(simulation, steps)
    if gradients and simulation.positions is not None and np.ptp(gradients.origins.state):
        found.curves["TI"] = by_ti(gradients, simulation.positions)
        found.slopes = Slopes.of(gradients, simulation.positions)
    return found


def _reweigh(found: Analysis, estimate: Estimate, entropy: bool) -> None:
    simulation = found.simulation
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", OverlapWarning)
        for values in () if simulation.observables is None else simulation.observables:
            found.expectations.append(estimate.expectation(values))
            if len(estimate.f) <= MOST_STATES_PAIRED:
                found.expectation_differences.append(estimate.expectation_differences(values))
        if simulation.perturbed is not None:
            found.perturbed = estimate.perturbed(simulation.perturbed)
        if entropy:
            found.enthalpy, found.entropy = estimate.enthalpy_and_entropy()
    found.warnings += [str(warning.message) for warning in caught]


def _without_labels(found: Analysis) -> Analysis:
    """MBAR's own numbers hold whichever state drew a sample. No others do."""
    origins = found.simulation.origins
    if origins.dropped:
        raise MBARError(f"{labels.MISLABELLED} Without it no frame can be dropped.")
    assert found.bar
    note = f"{labels.MISLABELLED} Without it there is no BAR, bootstrap or check of convergence."
    return replace(
        found,
        curves={"MBAR": found.curve},
        bar=Measured(*np.full((2, len(found.bar.value)), np.nan)),
        warnings=[*found.warnings, note],
    )


def _check_in_parts(found: Analysis, of_part: Partial, parts: int, signals: Sized) -> None:
    """The answer from each repeat, and from the first and last parts of every run."""
    simulation, origins = found.simulation, found.curve.origins
    correlated = simulation.correlation_warnings()
    found.warnings += correlated + stability.check(
        found.curve, decorrelated=bool(simulation.series), warned_of_correlation=bool(correlated)
    )
    runs = np.bincount([state for state, _ in origins.series()])
    sampled_ends = (origins.state[0], origins.state[-1]) == found.ends
    if runs.max() > 1 and set(runs) <= {0, runs.max()} and sampled_ends:
        repeat = origins.repeat()
        repeats = [Total(*of_part(repeat == number)) for number in range(runs.max())]
        found.repeats = repeats if np.isfinite(repeats).all() else []
    if parts:
        found.convergence = over_time(of_part, origins, parts, signals)
        if not found.convergence:
            found.warnings.append("the check of convergence was interrupted.")


def _from_first(differences: Measured) -> dict[str, Floats]:
    return {"value": differences.value[0], "error": differences.error[0]}

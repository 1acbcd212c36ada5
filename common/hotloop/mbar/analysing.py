"""From a simulation to its analysis: estimate, cut equilibration, estimate again, and check."""

from collections.abc import Callable, Sized
from dataclasses import dataclass, replace

import numpy as np

from hotloop.mbar.analysis import Analysis
from hotloop.mbar.bootstrap import replicate
from hotloop.mbar.checks import agreement, labels, scale, stability
from hotloop.mbar.checks.cross_checks import Partial, mbar_of_part, over_time
from hotloop.mbar.checks.overlap import MBARError
from hotloop.mbar.correlation.influences import Influences
from hotloop.mbar.correlation.settling import settle
from hotloop.mbar.correlation.timeline import Timeline
from hotloop.mbar.correlation.widening import Widening
from hotloop.mbar.energies import Energies, Floats
from hotloop.mbar.estimate import Estimate, Measured
from hotloop.mbar.estimators.curves import Total, by_mbar, by_neighbours, by_ti
from hotloop.mbar.estimators.quadrature import Slopes
from hotloop.mbar.frames.origins import Mask
from hotloop.mbar.frames.simulation import Simulation
from hotloop.mbar.frames.timeseries import inefficiency
from hotloop.mbar.mixture import Mixture
from hotloop.mbar.reweighting import reweighted

Solved = tuple[Mixture, int]  # with its iterations


@dataclass(frozen=True)
class Options:
    decorrelate: bool = True
    entropy: bool = False
    replicates: int = 0
    seed: int = 0
    parts: int = 0  # for the check of convergence
    signals: Sized = ()  # the slow checks end once it has one


def analyse(
    simulation: Simulation,
    solve: Callable[[Energies], Solved],
    options: Options,
    edges: list[Floats] | None = None,
) -> Analysis:
    """Raises `MBARError` where the number would be wrong."""
    found, mixture = _estimated(simulation, solve)
    likeness = 1.0 if simulation.labelled or not mixture else labels.likeness(mixture)
    if likeness < labels.DOUBTFUL and options.decorrelate:
        if likeness > labels.UNRELATED:
            scale.require_in_kt(simulation, stability.variance_factor(found.curve))
        raise MBARError(f"{labels.MISLABELLED} {labels.AS_GIVEN}")

    widening = None
    if options.decorrelate:
        found, mixture, widening = _equilibrated(found, mixture, solve, options)
    independent = found.curve
    if widening:
        _allow_for_correlation(found, widening)
    if mixture and found.estimate:
        more = reweighted(
            found.simulation, found.estimate, mixture, edges, options.entropy, widening
        )
        found.reweighted, found.warnings = more, found.warnings + more.warnings
    found.warnings += agreement.unsampled(found.simulation)
    if abs(likeness) < labels.UNRELATED:
        return _without_labels(found)
    if likeness < labels.DOUBTFUL:
        found.warnings.append(labels.MISLABELLED)

    _check(found, mixture, options.decorrelate)
    if options.replicates and mixture:
        _bootstrap(found, mixture, independent.errors[0], options)
    elif options.replicates:
        found.warnings.append("there is no bootstrap, as that needs MBAR's energies.")
    _in_parts(found, mixture, options)
    return found


def _estimated(
    simulation: Simulation, solve: Callable[[Energies], Solved]
) -> tuple[Analysis, Mixture | None]:
    """By every estimator that the input allows, with the errors of independent samples."""
    found, mixture = Analysis(simulation, {}, None, warnings=list(simulation.warnings)), None
    if simulation.complete:
        mixture, iterations = solve(simulation.energies)
        estimate = found.estimate = Estimate.of(mixture, iterations)
        found.warnings += estimate.warnings
        agreement.require_ends_reached(simulation, estimate)
        found.curves["MBAR"] = by_mbar(
            estimate, mixture, simulation, lambda timeline: Influences(mixture, timeline).states()
        )
        found.bar = Measured(np.zeros(0), np.zeros(0))
    if neighbours := by_neighbours(simulation):
        name, found.curves[name], found.bar = neighbours
    gradients, lambdas = simulation.gradients, simulation.positions
    if gradients and lambdas is not None and np.ptp(gradients.origins.state):
        found.curves["TI"] = by_ti(gradients, lambdas, simulation.ends)
        found.slopes = Slopes.of(gradients, lambdas)

    if not mixture:
        whole = {name: x for name, x in found.curves.items() if np.isfinite(x.total).all()}
        gaps = agreement.gaps(simulation, neighbours[1]) if neighbours else []
        if not whole:
            raise MBARError(gaps[0] if gaps else agreement.NO_PATH)
        found.curves, found.warnings = whole | found.curves, found.warnings + gaps
    return found, mixture


def _equilibrated(
    found: Analysis, mixture: Mixture | None, solve: Callable[[Energies], Solved], options: Options
) -> tuple[Analysis, Mixture | None, Widening]:
    curve, simulation = found.curve, found.simulation
    others = [] if simulation.observables is None else list(simulation.observables)
    if options.entropy:
        others.append(simulation.energies.own)
    timeline = Timeline.of(curve.origins, curve.influence)
    early, bias = settle(timeline, curve.influence, others)
    if early.any():
        found, mixture = _estimated(simulation.beginning_after(curve.origins, early), solve)
        timeline = Timeline.of(found.curve.origins, found.curve.influence)
    states = len(simulation.energies.N_k)
    found.by_state["dropped"] = found.simulation.equilibration + np.zeros(states, int)
    return found, mixture, Widening(timeline, bias)


def _allow_for_correlation(found: Analysis, widening: Widening) -> None:
    independent, timeline = found.curve, widening.timeline
    widening.require_long_enough(independent)
    for name, curve in found.curves.items():
        own = widening
        if curve.origins is not timeline.origins:
            own = replace(widening, timeline=Timeline.of(curve.origins, curve.influence))
        found.curves[name] = wide = own.curve(curve)
        if name == "TI" and found.slopes:
            found.slopes = found.slopes._replace(error=found.slopes.error * wide.wider_than(curve))
        elif name != "MBAR" and found.bar:
            steps = np.fmax(found.bar.error, wide.steps_between(found.simulation.energies.sampled))
            found.bar = Measured(found.bar.value, steps)

    found.inefficiency = found.curve.wider_than(independent) ** 2
    each = found.by_state["inefficiency"] = np.full(len(found.simulation.energies.N_k), np.nan)
    visits_states = len(timeline.lengths) < len(stretches := list(timeline.origins.series()))
    for state, own_frames in stretches:
        own_value = found.inefficiency
        if own_value > 1 and not visits_states:
            own_value = inefficiency(independent.influence[own_frames])
        each[state] = np.fmax(each[state], own_value)
    if timeline.exchanges:
        found.notes.append("The runs move together, as replicas that exchange do, so count as one.")
    if found.inefficiency > 1:
        found.notes.append(
            f"The error is {np.sqrt(found.inefficiency):.2g} times that of independent frames."
        )


def _without_labels(found: Analysis) -> Analysis:
    """MBAR's own numbers hold whichever state drew a sample. No others do."""
    if found.simulation.origins.dropped:
        raise MBARError(f"{labels.MISLABELLED} Without it no frame can be dropped.")
    assert found.bar
    note = f"{labels.MISLABELLED} Without it there is no BAR, bootstrap or check of convergence."
    return replace(
        found,
        curves={"MBAR": found.curve},
        bar=Measured(*np.full((2, len(found.bar.value)), np.nan)),
        warnings=[*found.warnings, note],
    )


def _check(found: Analysis, mixture: Mixture | None, decorrelated: bool) -> None:
    simulation, curve = found.simulation, found.curve
    factor = max(stability.variance_factor(curve), found.inefficiency or 1)
    found.warnings += stability.between_runs(curve, factor)
    if len(simulation.origins.state):
        scale.require_in_kt(simulation, factor)
    if mixture and found.bar:
        error = curve.total.error if decorrelated else np.inf
        found.warnings += agreement.bar_disagrees(mixture, found.bar, error)
    elif found.estimator.startswith("TI") and found.slopes:
        found.warnings += (
            [] if simulation.is_open else agreement.too_few_windows(found.slopes, curve)
        )
    elif found.bar:
        found.warnings += agreement.poor_neighbours(simulation, found.bar, found.estimator)
    if not decorrelated:
        found.warnings += stability.as_given(curve, factor)


def _bootstrap(found: Analysis, mixture: Mixture, independent: Floats, options: Options) -> None:
    """It resamples single frames, so its spread widens as the asymptotic errors did."""
    rows = replicate(mixture, options.replicates, options.seed, options.signals)
    found.warnings += agreement.of_bootstrap(mixture, independent, rows, options.replicates)
    if len(rows) > 1:
        wider = (found.curve.errors[0] + 1e-100) / (independent + 1e-100)
        found.bootstrap_df = rows.std(axis=0, ddof=1) * wider


def _in_parts(found: Analysis, mixture: Mixture | None, options: Options) -> None:
    """The answer from each repeat, and from the first and last parts of every run."""
    origins, pooled = found.curve.origins, found.pooled
    runs = np.bincount([state for state, _ in origins.series()])
    has_repeats = runs.max() > 1 and set(runs) <= {0, runs.max()}
    if not (has_repeats or options.parts):
        return
    plain = _of_part(found, mixture)
    whole = Total(*plain(np.ones(len(origins.state), bool)))

    def of_part(kept: Mask) -> Total:
        """Parts share what the whole adds: its unsampled ends, and its correlation."""
        value, error = plain(kept)
        wider = (pooled.error + 1e-100) / (whole.error + 1e-100)
        return Total(value + pooled.value - whole.value, error * wider)

    if has_repeats:
        repeat = origins.repeat()
        repeats = [of_part(repeat == number) for number in range(runs.max())]
        found.repeats = repeats if np.isfinite(repeats).all() else []
    if options.parts:
        found.convergence = over_time(of_part, origins, options.parts, options.signals)
        if not found.convergence:
            found.warnings.append("the check of convergence was interrupted.")


def _of_part(found: Analysis, mixture: Mixture | None) -> Partial:
    simulation = found.simulation
    if mixture:
        return mbar_of_part(mixture, simulation.origins, simulation.ends)

    def estimate(kept: Mask) -> Total:
        if found.estimator.startswith("TI"):
            assert simulation.gradients and simulation.positions is not None
            gradients = simulation.gradients.without(~kept, "")
            return by_ti(gradients, simulation.positions, simulation.ends).total
        part = simulation.keeping(np.flatnonzero(kept), simulation.origins.without(~kept, ""))
        neighbours = by_neighbours(part)
        return neighbours[1].total if neighbours else Total(np.nan, np.nan)

    return estimate

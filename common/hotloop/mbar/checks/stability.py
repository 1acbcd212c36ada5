"""Whether an estimate holds over time and between runs, judged by its samples' influence."""

from typing import NamedTuple

import numpy as np

from hotloop.mbar.checks.overlap import MBARError
from hotloop.mbar.estimators.curves import Curve
from hotloop.mbar.frames import file_names
from hotloop.mbar.frames.origins import Mask
from hotloop.mbar.frames.timeseries import inefficiency

DRIFTS_FROM, DIFFERS_FROM, NOT_ALIKE_FROM = 3.3, 4.0, 8.0  # standard errors
CORRELATED_FROM = 1.5  # times the variance of independent samples; thinning leaves up to 1.3
EARLY_PARTS = 0.1, 0.25, 0.5
SMALLEST_PART = 2  # samples of a state


class Contrast(NamedTuple):
    difference: float  # between the estimates from two sets of samples
    errors: float  # that, in standard errors


def check(curve: Curve, *, decorrelated: bool, warned_of_correlation: bool) -> list[str]:
    """Raises `MBARError` if runs that were pooled by guess are too far apart to be repeats."""
    if not np.isfinite(curve.influence).all() or np.ptp(curve.influence) < 1e-14:
        return []
    factor, doubts = _variance_factor(curve), []
    by_chance = 1 + 12 / np.sqrt(len(curve.influence))
    if factor > max(CORRELATED_FROM, by_chance) and not warned_of_correlation:
        cure = "a motion is slower than it found" if decorrelated else "use decorrelate=true"
        doubts.append(
            f"the samples {'still ' if decorrelated else ''}look correlated, and the error from "
            f"end to end may be {np.sqrt(factor):.1f} times too small: {cure}."
        )
    return doubts + _between_runs(curve, factor) + _over_time(curve, factor)


def _variance_factor(curve: Curve) -> float:
    """The statistical inefficiency of the total: of all the series as one, each less its mean."""
    parts = (curve.influence[own] for _, own in curve.origins.series())
    return inefficiency(np.concatenate([x - x.mean() for x in parts]))


def _over_time(curve: Curve, factor: float) -> list[str]:
    progress = curve.origins.progress()
    found = {p: _contrast(curve, progress < p, progress >= 0.5, factor) for p in EARLY_PARTS}
    part, worst = max(found.items(), key=lambda item: item[1].errors)
    if worst.errors < DRIFTS_FROM:
        return []
    return [
        f"forward and backward estimates disagree: the first {part:.0%} of each run and its last "
        f"half differ by about {abs(worst.difference):.3g} kT, or {worst.errors:.1f} standard "
        "errors. The runs are not at equilibrium: skip more of their start, or run longer."
    ]


def _between_runs(curve: Curve, factor: float) -> list[str]:
    origins = curve.origins
    repeat = origins.repeat()
    found = {
        r: _contrast(curve, repeat == r, repeat == 0, factor) for r in range(1, repeat.max() + 1)
    }
    number, worst = max(found.items(), key=lambda item: item[1].errors, default=(0, Contrast(0, 0)))
    if worst.errors < DIFFERS_FROM:
        return []
    sample = np.argmax(repeat == number)
    first = np.argmax(origins.state == origins.state[sample])
    one, other = (origins.files[origins.file[each]] for each in (first, sample))
    finding = (
        f"runs of the same states{f', such as {one} and {other},' if one != other else ''} differ "
        f"by about {abs(worst.difference):.3g} kT, or {worst.errors:.0f} standard errors."
    )
    by_guess = one != other and file_names.repeat_marks(one) == file_names.repeat_marks(other)
    if by_guess and worst.errors > NOT_ALIKE_FROM:
        raise MBARError(f"{finding} Different legs or stages cannot be pooled. {file_names.CHOOSE}")
    return [
        f"{finding} If they are repeats, trust their spread and not the error of the pooled "
        "samples. If they are different legs or stages, the result means nothing."
    ]


def _contrast(curve: Curve, one: Mask, other: Mask, factor: float) -> Contrast:
    """Over the states that have samples in both sets."""
    state, x = curve.origins.state, curve.influence
    N_k = np.bincount(state)
    sizes, means, squares = np.zeros((3, 2, len(N_k)))
    for row, mask in enumerate((one, other)):
        sizes[row] = np.bincount(state[mask], minlength=len(N_k))
        means[row] = np.bincount(state[mask], x[mask], len(N_k)) / np.maximum(sizes[row], 1)
        deviations = x[mask] - means[row, state[mask]]
        squares[row] = np.bincount(state[mask], deviations**2, len(N_k))
    both = sizes.min(axis=0) >= SMALLEST_PART
    N_k, sizes, means, squares = N_k[both], sizes[:, both], means[:, both], squares[:, both]
    scatter = squares.sum(axis=0) / (sizes.sum(axis=0) - 2)
    difference = N_k @ (means[0] - means[1])
    variance = factor * N_k**2 @ (scatter * (1 / sizes).sum(axis=0))
    return Contrast(difference, abs(difference) / np.sqrt(variance + 1e-24))

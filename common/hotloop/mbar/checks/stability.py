"""Whether an estimate holds over time and between runs, judged by its samples' influence."""

from typing import NamedTuple

import numpy as np

from hotloop.mbar.checks.overlap import MBARError
from hotloop.mbar.estimators.curves import Curve
from hotloop.mbar.frames import file_names
from hotloop.mbar.frames.origins import Mask
from hotloop.mbar.frames.timeseries import inefficiency

DRIFTS_FROM, DIFFERS_FROM, NOT_ALIKE_FROM = 3.3, 4.0, 8.0  # standard errors
CORRELATED_FROM = 1.5  # times the variance of independent samples
EARLY_PARTS = 0.1, 0.25, 0.5
SMALLEST_PART = 2  # samples of a state


class Contrast(NamedTuple):
    difference: float  # between the estimates from two sets of samples
    errors: float  # that, in standard errors


def variance_factor(curve: Curve) -> float:
    """The statistical inefficiency of the total: of all the series as one, each less its mean."""
    parts = (curve.influence[own] for _, own in curve.origins.series())
    return inefficiency(np.concatenate([x - x.mean() for x in parts])) if _varies(curve) else 1.0


def as_given(curve: Curve, factor: float) -> list[str]:
    """Of samples that were taken to be independent and from equilibrium."""
    if not _varies(curve):
        return []
    doubts = []
    if factor > max(CORRELATED_FROM, 1 + 12 / np.sqrt(len(curve.influence))):
        doubts.append(
            "the samples look correlated, and the error from end to end may be "
            f"{np.sqrt(factor):.1f} times too small: use decorrelate=true."
        )
    return doubts + _over_time(curve, factor)


def _varies(curve: Curve) -> bool:
    return bool(np.isfinite(curve.influence).all() and np.ptp(curve.influence) > 1e-14)


def _over_time(curve: Curve, factor: float) -> list[str]:
    progress = curve.origins.progress()
    found = {p: _contrast(curve, progress < p, progress >= 0.5, factor) for p in EARLY_PARTS}
    part, worst = max(found.items(), key=lambda item: item[1].errors)
    if worst.errors < DRIFTS_FROM:
        return []
    return [
        f"forward and backward estimates disagree: the first {part:.0%} of each run and its last "
        f"half differ by about {abs(worst.difference):.3g} kT, or {worst.errors:.1f} standard "
        "errors. The runs are not at equilibrium: use decorrelate=true, or run longer."
    ]


def between_runs(curve: Curve, factor: float) -> list[str]:
    """Raises `MBARError` if runs that were pooled are too far apart to be repeats."""
    origins = curve.origins
    repeat = origins.repeat()
    others = range(1, repeat.max() + 1) if _varies(curve) else ()
    doubts = []
    for number in others:
        found = _contrast(curve, repeat == number, repeat == 0, factor)
        if found.errors < DIFFERS_FROM:
            continue
        sample = np.argmax(repeat == number)
        first = np.argmax(origins.state == origins.state[sample])
        one, other = (origins.files[origins.file[each]] for each in (first, sample))
        finding = (
            f"runs of the same states{f', such as {one} and {other},' if one != other else ''} "
            f"differ by about {abs(found.difference):.3g} kT, or {found.errors:.0f} errors."
        )
        if found.errors > NOT_ALIKE_FROM or file_names.words(one) != file_names.words(other):
            raise MBARError(
                f"{finding} Different legs or stages cannot be pooled. {file_names.CHOOSE}"
            )
        doubts.append(f"{finding} Each has missed a slow motion, so their spread is the error.")
    return doubts[:1]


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

"""95% confidence intervals of a score. Images of one family are not independent, and count less."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

Z = 1.959964
_MANY = 200  # families, from which Student's quantile is the normal one within 1%


def of_accuracy(right: NDArray[np.bool_], families: NDArray[Any]) -> list[float]:
    """Wilson's interval, for as many independent images as would give this variance."""
    share, sizes = float(right.mean()), np.unique(families, return_counts=True)[1]
    count = float(len(right))
    if len(sizes) < len(right):
        if len(sizes) > 1 and 0 < share < 1:
            spread = (_quantile(len(sizes)) / Z) ** 2 * _variance_of_mean(right, families)
            count = min(count, share * (1 - share) / max(spread, 1e-300))
        else:  # nothing shows how alike a family's images fare, so each family counts as one
            count = len(right) ** 2 / float((sizes**2).sum())
    centre = share + Z**2 / (2 * count)
    half = Z * math.sqrt(share * (1 - share) / count + Z**2 / (4 * count**2))
    low, high = ((centre + sign * half) / (1 + Z**2 / count) for sign in (-1, 1))
    return [max(low, 0.0), min(high, 1.0)]


def of_loss(losses: NDArray[Any], families: NDArray[Any]) -> list[float] | None:
    """From the standard error. One family has none."""
    if (count := len(np.unique(families))) < 2 or not np.isfinite(losses).all():
        return None
    mean = float(losses.mean(dtype=float))
    half = _quantile(count) * math.sqrt(_variance_of_mean(losses, families))
    return [max(mean - half, 0.0), mean + half]


def _variance_of_mean(values: NDArray[Any], families: NDArray[Any]) -> float:
    numbers = np.unique(families, return_inverse=True)[1]
    sums = np.bincount(numbers, values - values.mean(dtype=float))
    return float((sums**2).sum()) * len(sums) / (len(sums) - 1) / len(values) ** 2


def _quantile(families: int) -> float:
    if families >= _MANY:
        return Z
    from scipy.special import stdtrit  # slow to load

    return float(stdtrit(families - 1, 0.975))

"""Split a posterior where its density dips, since one flow bridges separate modes badly.

Found clusters share their rows softly. A hard cut would leave each flow a cliff to fit, whereas
smooth shares that sum to 1 leave the mixture exact, and make a needless split harmless.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg
from scipy.cluster.vq import kmeans2

from hotloop.flows.backend import Floats, Integers, Mask
from hotloop.flows.chain import Chain, kish_size, resampled
from hotloop.inputs import InputError

MAX_CLUSTERS = 200
MOST_FOUND = 32
POINTS = 4000  # of equal weight, in which clusters are looked for
SMALL = 100  # effective rows, below which a cluster's flow is little more than a Gaussian


class Cluster(NamedTuple):
    name: str
    rows: Integers
    shares: Floats  # of each of these rows' weight


def find_clusters(chain: Chain, choice: int | str, generator: np.random.Generator) -> list[Cluster]:
    """By the chain's labels if it has any. Otherwise `choice` is "auto", or a number of them."""
    if chain.labels is not None:
        clusters = _labelled(chain)
    elif choice == 1:
        clusters = [_whole("0", np.arange(len(chain.x)))]
    else:
        clusters = _found(chain, choice, generator)
    for name, rows, shares in clusters if len(clusters) > 1 else []:
        if (size := kish_size(chain.weights[rows] * shares)) < SMALL:
            chain.warnings.append(
                f"cluster {name} has only {size:.0f} effective rows, so its shape is uncertain"
            )
    return clusters


def least_rows(dimensions: int) -> int:
    """Effective rows that a cluster needs, for a covariance from four fifths of them."""
    return max(10, 2 * dimensions + 4)


def _whole(name: str, rows: Integers) -> Cluster:
    return Cluster(name, rows, np.ones(len(rows)))


def _labelled(chain: Chain) -> list[Cluster]:
    names, index = np.unique(np.asarray(chain.labels), return_inverse=True)
    if len(names) > MAX_CLUSTERS:
        raise InputError(f"the labels name {len(names):,} clusters; the limit is {MAX_CLUSTERS}")
    clusters = [_whole(str(name), np.flatnonzero(index == i)) for i, name in enumerate(names)]
    for name, rows, _ in clusters:
        if (size := kish_size(chain.weights[rows])) < (least := least_rows(len(chain.names))):
            raise InputError(
                f"cluster {name} has {size:.0f} effective rows, and a flow needs {least}. "
                "Give them the label of a nearby cluster, or use clusters=auto."
            )
    return clusters


def _found(chain: Chain, choice: int | str, generator: np.random.Generator) -> list[Cluster]:
    points = chain.x[resampled(chain.weights, POINTS, generator)]
    centre, spread = points.mean(0), points.std(0)
    # A file's rounding must not pass for gaps.
    grid = [np.median(np.diff(np.unique(column))) for column in points.T]
    points = (points + generator.uniform(-0.5, 0.5, points.shape) * grid - centre) / spread

    rows_per_point = min(kish_size(chain.weights) / POINTS, 1)
    least = 2 * least_rows(len(chain.names)) / rows_per_point
    # A flat allowance for correlation: measured, a chain that seldom changes mode has few rows.
    worth = rows_per_point / (4 if chain.correlated else 1)
    if isinstance(choice, int):
        labels = kmeans2(points, choice, minit="++", missing="warn", seed=generator)[1]
        groups = [points[labels == label] for label in range(choice)]
    else:
        groups = _split_at_dips(points, worth, least)
    groups = [group for group in groups if len(group) >= least]
    if isinstance(choice, int) and len(groups) < choice:
        chain.warnings.append(
            f"{choice - max(len(groups), 1)} of the {choice} clusters had too few rows for a flow, "
            "and were merged into the others"
        )
    if len(groups) < 2:
        return [_whole("0", np.arange(len(chain.x)))]

    gaussians = [_gaussian(group, np.ones(len(group))) for group in groups]
    for _ in range(5):  # expectation-maximization mends the straight cuts
        shares = _shares(points, gaussians)
        if shares.sum(1).min() < least:
            break
        gaussians = [_gaussian(points, share) for share in shares]
    parts = np.array_split(chain.x, len(chain.x) // 2**16 + 1)
    shares = np.hstack([_shares((part - centre) / spread, gaussians) for part in parts])
    rows = [np.flatnonzero(share > 1e-6) for share in shares]
    return [Cluster(str(i), kept, shares[i, kept]) for i, kept in enumerate(rows)]


def _split_at_dips(points: Floats, worth: float, least: float) -> list[Floats]:
    """Cut in two, again and again. Each point is `worth` so many independent ones."""
    done: list[Floats] = []
    waiting = [points]
    while waiting and len(done) + len(waiting) < MOST_FOUND:
        group = waiting.pop(0)
        side = _deepest_dip(_projections(group), worth, least) if len(group) > 2 * least else None
        if side is None or not _pays(group, side):
            done.append(group)
        else:
            waiting += [group[side], group[~side]]
    return done + waiting


def _projections(points: Floats) -> Floats:
    """On the axes, the principal axes, and those of extreme kurtosis, which modes often mark."""
    points = points - points.mean(0)
    variances, axes = np.linalg.eigh(points.T @ points / len(points))
    white = points @ axes / np.sqrt(np.maximum(variances, 1e-14))
    radii = (white**2).sum(1, keepdims=True)
    _, by_kurtosis = np.linalg.eigh((white * np.minimum(radii, 4 * white.shape[1])).T @ white)
    # Three like modes in a triangle single out no axis, but the way to each of them shows a dip.
    to_points = white[:: len(white) // 8].T
    for _ in range(4):
        to_points = white.T @ (white @ to_points > 0)
    return np.hstack([points, white, white @ by_kurtosis, white @ to_points]).T


def _deepest_dip(projections: Floats, worth: float, least: float) -> Mask | None:
    """Which side each point is on. A run of points is wide where the density is low."""
    ordered, count = np.sort(projections), projections.shape[1]
    best, side = 0.0, None
    for independent in (15, 60, 240):
        if 3 * (run := round(independent / worth)) >= count:
            break
        widths = ordered[:, run:] - ordered[:, :-run] + 1e-300
        left = np.minimum.accumulate(widths, 1)
        right = np.minimum.accumulate(widths[:, ::-1], 1)[:, ::-1]
        depth = np.log(widths) - np.log(np.maximum(left, right))
        depth -= 0.3 + 9 / independent**0.5  # more than chance gives a flat density
        cuts = np.arange(depth.shape[1]) + run // 2
        depth[:, (cuts < least) | (cuts > count - least)] = 0
        axis, start = np.unravel_index(depth.argmax(), depth.shape)
        if depth[axis, start] > best:
            middle = ordered[axis, [start, start + run]].mean()
            best, side = depth[axis, start], projections[axis] < middle
    return side


def _pays(points: Floats, side: Mask) -> bool:
    """Whether two Gaussians beat one on unseen stretches. A short chain has chance gaps."""
    gain, folds = 0.0, np.empty(len(points))
    for half in (side, ~side):
        folds[half] = np.arange(half.sum()) * 6 // half.sum() % 3
    for unseen in (folds == fold for fold in range(3)):
        one, *two = (_gaussian(points, ~unseen & rows) for rows in (True, side, ~side))
        both = np.logaddexp(*_log_densities(points[unseen], two))
        gain += (both - _log_densities(points[unseen], [one])).mean() / 3
    return gain > 0.02


class _Gaussian(NamedTuple):
    mass: float
    mean: Floats
    cholesky: Floats


def _gaussian(points: Floats, weights: Floats) -> _Gaussian:
    covariance = np.cov(points.T, aweights=weights, bias=True) + 1e-12 * np.eye(points.shape[1])
    return _Gaussian(weights.sum(), np.average(points, 0, weights), np.linalg.cholesky(covariance))


def _shares(points: Floats, gaussians: list[_Gaussian]) -> Floats:
    logs = _log_densities(points, gaussians)
    return np.exp(logs - np.logaddexp.reduce(logs))


def _log_densities(points: Floats, gaussians: list[_Gaussian]) -> Floats:
    """Up to a constant."""
    logs = np.empty((len(gaussians), len(points)))
    for row, (mass, mean, cholesky) in zip(logs, gaussians, strict=True):
        white = linalg.solve_triangular(cholesky, (points - mean).T, lower=True)
        row[:] = np.log(mass) - np.log(np.diag(cholesky)).sum() - (white**2).sum(0) / 2
    return logs

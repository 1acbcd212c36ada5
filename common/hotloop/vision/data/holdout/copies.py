"""Which images are copies of one picture, though resized or compressed again.

Two fingerprints are of one picture if blur and noise explain all of their difference. The
allowances were measured on photographs, noise and Fashion-MNIST: see benchmarks/bench_images.py.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotloop.vision.data.holdout.fingerprints import (
    BANDS,
    COLOUR,
    LOSSY,
    MEAN,
    SIDE,
    STEPS,
    Fingerprints,
)

MOST_VERSIONS = 32  # of one picture; more are distinct ones that look alike
SMALLEST_SIDE = 8  # below which only equal images are copies
_NEIGHBOURS = 8
_ROWS_AT_ONCE = 2**10
_SEARCHED = np.r_[MEAN, BANDS[4], COLOUR.start, COLOUR.start + 3]  # of colour, the two means

Numbers = NDArray[np.intp]


def pictures(prints: Fingerprints) -> Numbers:
    """A number for each image, which its copies share."""
    _, firsts, versions = np.unique(hashes_of(prints), return_index=True, return_inverse=True)
    pairs, distances = _near_pairs(prints, firsts)
    kept = _with_one_original(prints[firsts[pairs]])
    pairs, distances = pairs[kept], distances[kept]
    limit = 1.0
    while True:
        numbers = _components(pairs, len(firsts))
        crowded = np.bincount(numbers)[numbers[pairs[:, 0]]] > MOST_VERSIONS
        if not crowded.any():
            return numbers[versions]
        # As from a fixed camera: among these, a copy must be closer.
        limit /= 2
        kept = ~crowded | (distances < limit)
        pairs, distances = pairs[kept], distances[kept]


def hashes_of(prints: Fingerprints) -> NDArray[np.uint64]:
    """Sorting these takes a twentieth of the memory that the rows themselves would."""
    weights = np.random.RandomState(0).randint(2**64, size=prints.shape[1], dtype=np.uint64)
    return np.einsum("ij,j->i", prints.view(np.uint16), weights)


def joined(*numberings: NDArray[Any]) -> Numbers:
    """A number that rows share if they have one in common in any of these."""
    pairs = []
    for numbers in numberings:
        _, firsts, places = np.unique(numbers, return_index=True, return_inverse=True)
        pairs.append(np.column_stack([np.arange(len(numbers)), firsts[places]]))
    return _components(np.concatenate(pairs), len(numberings[0]))


def _components(pairs: Numbers, count: int) -> Numbers:
    """A number for each of `count` things, shared by those that a chain of pairs joins."""
    if not len(pairs):
        return np.arange(count)
    from scipy.sparse import coo_array, csgraph  # slow to load

    graph = coo_array((np.ones(len(pairs), bool), tuple(pairs.T)), (count, count))
    return csgraph.connected_components(graph, directed=False)[1]


def _near_pairs(prints: Fingerprints, chosen: Numbers) -> tuple[Numbers, NDArray[Any]]:
    """Only each image's nearest few are compared in full, so the cost grows with their number."""
    from scipy.spatial import KDTree  # slow to load

    points = prints[np.ix_(chosen, _SEARCHED)] / STEPS
    tree = KDTree(points, balanced_tree=False)
    reach = 4 * _noise(max(prints[:, SIDE].min(), SMALLEST_SIDE))
    pairs, distances = [], []
    for first in range(0, len(chosen), _ROWS_AT_ONCE):
        rows = tree.indices[first : first + _ROWS_AT_ONCE]
        # A copy is far nearer than any other image, so a rough search finds it.
        _, found = tree.query(points[rows], _NEIGHBOURS, eps=4, distance_upper_bound=reach)
        near = np.column_stack([rows.repeat(_NEIGHBOURS), found.ravel()])
        near = near[(near[:, 0] != near[:, 1]) & (near[:, 1] < len(chosen))]
        apart = distance(*prints[chosen[near.T]])
        pairs.append(near[apart < 1])
        distances.append(apart[apart < 1])
    return np.concatenate(pairs), np.concatenate(distances)


def _with_one_original(pairs: Fingerprints) -> NDArray[np.bool_]:
    """A small image fits many a larger one, and would join them. Only the nearest pair stays."""
    sides = pairs[..., SIDE]
    smaller = hashes_of(pairs[np.arange(len(pairs)), sides.argmin(1)])
    apart = _norm((pairs[:, 0] - pairs[:, 1].astype(np.float32))[:, MEAN.stop : BANDS[8].stop])
    kept = sides[:, 0] == sides[:, 1]
    resized = np.flatnonzero(~kept)[np.argsort(apart[~kept], kind="stable")]
    kept[resized[np.unique(smaller[resized], return_index=True)[1]]] = True
    return kept


def distance(one: Fingerprints, other: Fingerprints) -> NDArray[Any]:
    """For each row, their difference as a share of what a copy's may be."""
    a, b = one / np.float32(STEPS), other / np.float32(STEPS)
    side = np.minimum(one[:, SIDE], other[:, SIDE]).astype(np.float32)
    resized = one[:, SIDE] != other[:, SIDE]
    detail = slice(MEAN.stop, COLOUR.start)
    # In a faint picture, a faint difference is all that there is to tell it by.
    contrast = np.minimum(_norm(a[:, detail]), _norm(b[:, detail]))
    noise = np.minimum(_noise(side), 0.3 * contrast) + 1e-3

    shares = [
        _norm((a - b)[:, MEAN]) / (noise + np.minimum(contrast, 0.5)),
        _norm((a - b)[:, COLOUR]) / (3 * noise + np.minimum(contrast, 2)),
    ]
    for frequency, band in BANDS.items():
        fineness = frequency / side  # 1 is the finest that the smaller image holds
        of_a, of_b = _norm(a[:, band]), _norm(b[:, band])
        strong, weak = np.maximum(of_a, of_b), np.minimum(of_a, of_b)
        # Resampling weakens a fine band as a whole, and distorts it a little.
        gain = np.clip(weak / (strong + 1e-6), 1 - 0.02 - 1.2 * fineness**2, 1)
        for_a, for_b = np.where(of_a == strong, gain, 1), np.where(of_b == strong, gain, 1)
        residual = _norm(for_a[:, None] * a[:, band] - for_b[:, None] * b[:, band])
        allowed = np.hypot(noise * (1 + fineness), resized * weak * (0.02 + fineness**2))
        shares.append(np.where(resized & (fineness > 0.6), 0, residual / allowed))

    # Nothing shows that either was resized or compressed, so a copy is less likely.
    untouched = ~resized & (one[:, LOSSY] + other[:, LOSSY] == 0)
    worst = np.max(shares, axis=0) * np.where(untouched, 2, 1) + 1e-3
    is_equal = (one[:, :LOSSY] == other[:, :LOSSY]).all(1)
    return np.where(is_equal | (side >= SMALLEST_SIDE), worst, np.inf)


def _noise(side: Any) -> Any:
    """In grey levels, that a JPEG of quality 50 adds to a band. More pixels average it out."""
    return 0.6 + 40 / side


def _norm(rows: NDArray[Any]) -> NDArray[Any]:
    return np.sqrt(np.einsum("ij,ij->i", rows, rows))

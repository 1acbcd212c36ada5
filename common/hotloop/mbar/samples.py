"""The solver's view of the energies, in shapes that many data sets share, so they compile once."""

import gc
import math
from typing import Any, NamedTuple

import jax
import numpy as np

from hotloop.mbar.energies import Energies, Floats

GPU_BLOCK = 2**25  # numbers, at most
FAINT = -300  # the log of a factor that counts only if f moves far from the first guess


class Samples(NamedTuple):
    """Sampled states only. Padding has a count or a weight of 0.

    What is constant is worked out here, as each operation in the solver adds to its compilation.
    That includes the exponentials, which would be half of each iteration on a CPU. A faint factor
    could underflow, so it stays a logarithm, and is known by its sign. On a GPU they all do.
    """

    factors: Any  # [block, state, sample]: exp(first guess - u), over each sample's largest
    root_weights: Any  # [block, sample]: of 1, or of how often a bootstrap drew the sample
    counts: Any  # [state]
    log_counts: Any
    inverse_counts: Any
    ridge: Any  # [state, state]
    blocks: Any  # how many are in use: a value, which can change without compiling; None for all


def pack(energies: Energies, guess: Floats, weights: Floats | None = None) -> Samples:
    """With offsets taken out, the solver sees only small numbers."""
    release_copies()
    sampled, u_kn = energies.sampled, energies.u_kn
    kept = None if weights is None else np.flatnonzero(weights)
    count = u_kn.shape[1] if kept is None else len(kept)
    on_cpu = jax.default_backend() == "cpu"
    states, width, blocks, room = (_cpu_shape if on_cpu else _gpu_shape)(len(sampled), count)
    blocked, roots = _aligned(room, states, width), _aligned(room, width)
    blocked[:blocks, len(sampled) :] = blocked[blocks - 1] = 1
    roots[blocks - 1] = 0

    rows = sampled if len(sampled) < len(u_kn) else slice(None)  # a slice does not copy
    for index, block in enumerate(blocked[:blocks]):
        part = slice(index * width, (index + 1) * width)
        u = u_kn[:, part if kept is None else kept[part]][rows]
        logs = np.subtract(guess[:, None], u, out=block[: len(u), : u.shape[1]])
        logs -= logs.max(axis=0)
        if on_cpu:
            np.exp(logs, out=logs, where=logs > FAINT)
    roots.reshape(-1)[:count] = 1 if weights is None else np.sqrt(weights[kept])

    counts = np.zeros(states)
    counts[: len(sampled)] = energies.N_k[sampled]
    inverse = 1 / np.maximum(counts, 1)
    logs = np.where(counts, -np.log(inverse), -np.inf)
    in_use = np.int32(blocks) if on_cpu else None
    return Samples(blocked, roots, counts, logs, inverse, ridge(counts), in_use)


def release_copies() -> None:
    """JAX lets go of a NumPy array that it has shared only when Python next collects garbage."""
    gc.collect(0)


def ridge(counts: Any) -> Any:
    """Added to the Hessian, it fixes f's free constant and the padding, and faintly spans a gap."""
    diagonal = 1e-13 * counts + (counts == 0)
    return counts[:, None] * counts / counts.sum() + diagonal * np.eye(len(counts))


def _cpu_shape(states: int, samples: int) -> tuple[int, int, int, int]:
    """States, samples in a block, blocks in use, and blocks that there is room for."""
    # A block fits the cache, and spare room is free: its pages are never touched. Below 32 MiB,
    # glibc also hands the next problem the same pages, which saves a tenth of a solve.
    states = _round_up(states, max(2, 2 ** (states.bit_length() - 4)))
    width = max(_round_up(2**14 // states, 64), 256)
    blocks = -(-samples // width)
    rooms = (size // (states * width) for size in (30 * 2**17, 2**26))
    room = next((room for room in rooms if room >= blocks), 2 ** (blocks - 1).bit_length())
    return states, width, blocks, room


def _gpu_shape(states: int, samples: int) -> tuple[int, int, int, int]:
    """A GPU works through all its room, so the padding stays below the samples' own number."""
    widest = 2 ** int(math.log2(GPU_BLOCK / states))
    width = min(2 ** (samples - 1).bit_length(), widest)
    blocks = -(-samples // width)
    return states, width, blocks, blocks


def _aligned(*shape: int) -> Floats:
    """A CPU device shares memory that starts at a multiple of 64 bytes, and copies any other."""
    size = math.prod(shape)
    spare = np.empty(size + 8)
    start = -spare.ctypes.data % 64 // 8
    return spare[start : start + size].reshape(shape)


def _round_up(number: int, unit: int) -> int:
    return -(-number // unit) * unit

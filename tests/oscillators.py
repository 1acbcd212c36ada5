"""Free-energy problems whose answers are known."""

from pathlib import Path

import numpy as np
import pytest

REFERENCE_DATA = Path(__file__).parents[2] / "shared" / "data" / "mbar"
needs_reference_data = pytest.mark.skipif(
    not REFERENCE_DATA.is_dir(), reason="the reference data sets are not beside the checkout"
)


def wells(centres, stiffness=1.0, counts=200, seed=0):
    """u_kn, N_k and x, for u = κ (x - c)² / 2 sampled exactly. f_k is log(κ_k) / 2."""
    centres, stiffness, counts = np.broadcast_arrays(centres, stiffness, counts)
    noise = np.random.default_rng(seed).normal(size=counts.sum())
    x = np.repeat(centres, counts) + noise / np.sqrt(np.repeat(stiffness, counts))
    return stiffness[:, None] * (x - centres[:, None]) ** 2 / 2, counts.copy(), x


def autoregressive(length, memory=0.8, seed=0):
    """Of unit variance. Its statistical inefficiency is (1 + memory) / (1 - memory)."""
    x = np.random.default_rng(seed).normal(size=length)
    for t in range(1, length):
        x[t] = memory * x[t - 1] + np.sqrt(1 - memory**2) * x[t]
    return x


def write_windows(folder, centres, spring, potential=1.0, count=400, tail="", shift=lambda x: x):
    """Umbrella windows, in kT, on the well `potential` * |x|² / 2. Returns the metadata file."""
    generator, lines = np.random.default_rng(0), []
    for k, centre in enumerate(np.reshape(centres, (len(centres), -1))):
        total = spring + potential
        x = generator.normal(centre * spring / total, total**-0.5, (count, len(centre)))
        np.savetxt(folder / f"window {k}.dat", np.c_[np.arange(count), shift(x)])
        numbers = " ".join(map(str, [*shift(centre), *[spring] * len(centre)]))
        lines.append(f"window {k}.dat {numbers}{tail}")
    (folder / "meta.txt").write_text("\n".join(lines) + "\n")
    return folder / "meta.txt"

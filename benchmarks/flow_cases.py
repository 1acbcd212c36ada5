"""Posteriors with known answers, simulated samplers for them, and two real chains."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from hotloop.flows import readers
from hotloop.flows.backend import Floats
from hotloop.flows.chain import Chain
from hotloop.flows.readers.table import Table

Generator = np.random.Generator


class Target(NamedTuple):
    draw: Callable[[Generator, int], tuple[Floats, Floats]]  # points, and their log-density
    box: list[tuple[float, float]]  # of the uniform prior

    def chain(self, x: Floats, weights: Floats | None = None, **extra: Any) -> Chain:
        columns = {f"x{i}": column for i, column in enumerate(x.T)}
        selection = {"params": list(columns), "priors": dict(zip(columns, self.box, strict=True))}
        return readers.Selection.model_validate(selection).apply(Table(columns | extra, weights))

    def kl_and_bmd(self) -> tuple[float, float]:
        log_prob = self.draw(np.random.default_rng(0), 2_000_000)[1]
        return log_prob.mean() + np.log(np.diff(self.box)).sum(), 2 * log_prob.var()


def bend(z: Floats) -> Floats:
    """Each pair of standard normals becomes the MAF paper's curved density."""
    x = z.copy()
    x[:, ::2] += z[:, 1::2] ** 2
    x[:, 1::2] *= 2
    return x


def curved(dimensions: int) -> Target:
    def draw(generator: Generator, count: int) -> tuple[Floats, Floats]:
        z = generator.normal(size=(count, dimensions))
        return bend(z), stats.norm.logpdf(z).sum(1) - dimensions / 2 * math.log(2)

    return Target(draw, [(-10, 60), (-20, 20)] * (dimensions // 2))


def _boxed(generator: Generator, count: int) -> tuple[Floats, Floats]:
    """Four correlated parameters, of which the box cuts off a third."""
    normal = stats.multivariate_normal(cov=0.7 ** abs(np.arange(4) - np.arange(4)[:, None]))
    x = normal.rvs(3 * count, random_state=generator)
    x = x[((x > -1) & (x < 2)).all(1)][:count]
    return x, normal.logpdf(x) - math.log(normal.cdf([2] * 4, lower_limit=[-1] * 4))


def _modes(generator: Generator, count: int) -> tuple[Floats, Floats]:
    masses = np.array([0.6, 0.3, 0.1])
    modes = [
        stats.multivariate_normal([-3, -2], [[1, 0.6], [0.6, 1]]),
        stats.multivariate_normal([3, -2], [[0.5, -0.3], [-0.3, 0.5]]),
        stats.multivariate_normal([0, 3], [[0.3, 0], [0, 0.1]]),
    ]
    each = np.array([mode.rvs(count, random_state=generator) for mode in modes])
    x = each[generator.choice(3, count, p=masses), np.arange(count)]
    return x, np.log(masses @ [mode.pdf(x) for mode in modes])


def _ring(generator: Generator, count: int) -> tuple[Floats, Floats]:
    radius, angle = generator.normal(1, 0.02, count), generator.uniform(0, 2 * np.pi, count)
    x = radius[:, None] * np.column_stack([np.cos(angle), np.sin(angle)])
    return x, stats.norm.logpdf(radius, 1, 0.02) - np.log(2 * np.pi * radius)


def upper_limit(correlation: float) -> Target:
    """A normal that is cut through its peak."""
    normal = stats.multivariate_normal(cov=[[1, correlation], [correlation, 1]])

    def draw(generator: Generator, count: int) -> tuple[Floats, Floats]:
        x = normal.rvs(count, random_state=generator)
        return x * np.sign(x[:, :1]), normal.logpdf(x) + math.log(2)

    return Target(draw, [(0, 100), (-50, 50)])


def along_the_limit(correlation: float) -> tuple[Floats, Floats]:
    """Points on the bound, at the peak and a standard deviation to each side; and the truth."""
    spread, deviations = (1 - correlation**2) ** 0.5, np.array([-1.0, 0, 1])
    points = np.column_stack([np.zeros(3), spread * deviations])
    return points, -math.log(math.pi * spread) - deviations**2 / 2


TARGETS = {
    "curved": curved(2),
    "Gaussian in a box": Target(_boxed, [(-1, 2)] * 4),
    "three modes": Target(_modes, [(-10, 10)] * 2),
    "thin ring": Target(_ring, [(-2, 2)] * 2),
}


def independent_run(generator: Generator) -> Chain:
    return curved(2).chain(curved(2).draw(generator, 5000)[0])


def nested_run(generator: Generator, live: int = 250, dimensions: int = 5) -> Chain:
    """Perfect nested sampling of a ball. Two of its dimensions are bent and kept."""
    count = 20 * live
    radii = 7 * np.exp(-np.cumsum(generator.exponential(size=count)) / live / dimensions)
    z = stats.uniform_direction(dimensions).rvs(count, random_state=generator) * radii[:, None]
    log_l = -(radii**2) / 2
    weights = np.exp(log_l - np.arange(count) / live)
    return curved(2).chain(bend(z[:, :2]), weights, logL=log_l, nlive=np.full(count, live))


def metropolis_run(generator: Generator, steps: int = 30_000) -> Chain:
    """Small steps, for an autocorrelation time of about 15."""
    rows, weights = [generator.normal(size=2)], [1.0]
    for jump in generator.normal(0, 0.7, (steps, 2)):
        new = rows[-1] + jump
        if (new @ new - rows[-1] @ rows[-1]) / 2 < generator.exponential():
            rows.append(new)
            weights.append(0)
        weights[-1] += 1
    return curved(2).chain(bend(np.array(rows)), np.array(weights))


RUNS: dict[str, Callable[[Generator], Chain]] = {
    "independent": independent_run,
    "nested": nested_run,
    "Metropolis": metropolis_run,
}


def marginals(folder: Path | None) -> dict[str, tuple[Chain, float, float]]:
    """Parts of nested runs, with their exact KL and BMD."""
    cases = {"curved": (nested_run(np.random.default_rng(0)), *curved(2).kl_and_bmd())}
    if folder:  # a correlated normal, and an exponential that starts at its bound
        box = {"x0": [-1, 1], "x1": [-1, 1], "x2": [0, 1]}
        selection = readers.Selection.model_validate({"params": list(box), "priors": box})
        entropy = math.log(2 * math.pi * math.e * 0.01 * 0.19**0.5) + 1 + math.log(0.1)
        chain = readers.read(str(folder / "toy_polychord"), selection)
        cases["PolyChord"] = chain, math.log(4) - entropy, 4
    return cases


def real_chains(folder: Path) -> dict[str, Chain]:
    des = ["A", "ns", "H0", "omegab", "omegam"]
    choices = {
        "Planck": ("planck18_cosmomc", readers.Selection(test_chains=[7, 8])),
        "DES": ("des_shear_cobaya", readers.Selection(params=des, burn_in=0.1, test_chains=[2])),
    }
    return {name: readers.read(str(folder / at), which) for name, (at, which) in choices.items()}

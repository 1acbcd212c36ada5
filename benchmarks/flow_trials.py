"""How often a KL is withheld, or far from the truth, over many shapes and three kinds of sampler.

Each shape is a map from standard normals, so every sampler can be simulated exactly.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import stats
from scipy.special import logsumexp, ndtr

from hotloop.flows.backend import Floats

Map = Callable[[Floats], tuple[Floats, Floats]]  # the points, and the log of the map's Jacobian


class Shape(NamedTuple):
    steps: list[Map]
    box: list[tuple[float, float]]  # of the uniform prior

    def at(self, z: Floats) -> tuple[Floats, Floats]:
        """Points, and their log-density, which is -inf outside the box."""
        x, log_p = z, stats.norm.logpdf(z).sum(1)
        for step in self.steps:
            x, log_slope = step(x)
            log_p = log_p - log_slope
        low, high = np.transpose(self.box)
        inside = ((low <= x) & (x <= high)).all(1) & np.isfinite(log_p)
        return x, np.where(inside, log_p, -np.inf)

    @property
    def log_volume(self) -> float:
        return np.log(np.diff(self.box)).sum()

    def kl(self) -> float:
        log_p = self.at(np.random.default_rng(0).normal(size=(10**6, len(self.box))))[1]
        return log_p[log_p > -np.inf].mean() + self.log_volume


def marginal(column: int, distribution: Any) -> Map:
    def step(z: Floats) -> tuple[Floats, Floats]:
        x, tail = z.copy(), ndtr(-abs(z[:, column]))
        x[:, column] = np.where(z[:, column] < 0, distribution.ppf(tail), distribution.isf(tail))
        return x, stats.norm.logpdf(z[:, column]) - distribution.logpdf(x[:, column])

    return step


def given(column: int, shift: Any = None, log_scale: Any = None) -> Map:
    """By functions of the column before it."""

    def step(z: Floats) -> tuple[Floats, Floats]:
        x, before = z.copy(), z[:, column - 1]
        logs = log_scale(before) if log_scale else 0 * before
        x[:, column] = z[:, column] * np.exp(logs) + (shift(before) if shift else 0)
        return x, logs

    return step


def two_modes(column: int, gap: float, at: float = 0) -> Map:
    def step(z: Floats) -> tuple[Floats, Floats]:
        x, jump = z.copy(), np.tanh(12 * (z[:, column] - at))
        x[:, column] += gap / 2 * jump
        return x, np.log1p(6 * gap * (1 - jump**2))

    return step


def ring(width: float) -> Map:
    def step(z: Floats) -> tuple[Floats, Floats]:
        radius, angle = np.exp(width * z[:, 0]), 2 * np.pi * ndtr(z[:, 1])
        x = radius[:, None] * np.c_[np.cos(angle), np.sin(angle)]
        return x, np.log(2 * np.pi * width * radius**2) + stats.norm.logpdf(z[:, 1])

    return step


def chained(size: int) -> list[Map]:
    return [given(i, lambda x: 0.7 * x) for i in range(1, size)]


WIDE, POSITIVE, UNIT = (-30, 30), (0, 60), (0, 1)
SHAPES = {
    "normal": Shape([], [WIDE]),
    "correlated": Shape([given(1, lambda x: 3 * x)], [WIDE] * 2),
    "correlated, 6-D": Shape(chained(6), [WIDE] * 6),
    "correlated, 10-D": Shape(chained(10), [WIDE] * 10),
    "curved": Shape([given(1, np.square)], [WIDE, (-30, 90)]),
    "curved, 4-D": Shape([given(1, np.square), given(3, np.square)], [WIDE, (-30, 90)] * 2),
    "sine": Shape([given(1, lambda x: 3 * np.sin(2 * x))], [WIDE] * 2),
    "funnel": Shape([given(1, log_scale=lambda x: x / 2)], [WIDE, (-90, 90)]),
    "bow tie": Shape([given(1, log_scale=lambda x: np.log(0.2 + abs(x)))], [WIDE] * 2),
    "heavy tails": Shape([marginal(i, stats.t(5)) for i in (0, 1)], [(-300, 300)] * 2),
    "lognormal": Shape([marginal(0, stats.lognorm(0.6)), *chained(2)], [POSITIVE, WIDE]),
    "skewed, 3-D": Shape([*chained(3), marginal(0, stats.gamma(3))], [POSITIVE, WIDE, WIDE]),
    "upper limit": Shape([marginal(0, stats.halfnorm()), *chained(2)], [POSITIVE, WIDE]),
    "exponentials": Shape([marginal(i, stats.expon()) for i in (0, 1)], [POSITIVE] * 2),
    "betas": Shape([marginal(0, stats.beta(2, 5)), marginal(1, stats.beta(5, 1))], [UNIT] * 2),
    "unconstrained": Shape([marginal(0, stats.uniform())], [UNIT, WIDE]),
    "two modes": Shape([two_modes(0, 6)], [WIDE]),
    "unequal modes": Shape([two_modes(0, 8, 1), *chained(2)], [WIDE] * 2),
    "four modes": Shape([two_modes(0, 6), two_modes(1, 6)], [WIDE] * 2),
    "ring": Shape([ring(0.1)], [(-4, 4)] * 2),
}


def independent(shape: Shape, generator: np.random.Generator) -> dict[str, Any]:
    x, log_p = shape.at(generator.normal(size=(4000, len(shape.box))))
    return _columns(x[log_p > -np.inf])


def metropolis(shape: Shape, generator: np.random.Generator) -> dict[str, Any]:
    """Four chains of 5,000 steps, which begin about six standard deviations out."""
    size = len(shape.box)
    z = 6 * stats.uniform_direction(size + 1).rvs(4, random_state=generator)[:, :size]
    rows = np.empty((4, 5000, size))
    for step in range(rows.shape[1]):
        new = z + generator.normal(0, 1.5 / size**0.5, z.shape)
        taken = (new**2 - z**2).sum(1) / 2 < generator.exponential(size=4)
        z = rows[:, step] = np.where(taken[:, None], new, z)
    x, log_p = shape.at(rows.reshape(-1, size))
    return _columns(x[log_p > -np.inf]) | {"chain": np.arange(4).repeat(5000)[log_p > -np.inf]}


def nested(shape: Shape, generator: np.random.Generator, live: int = 400) -> dict[str, Any]:
    """Perfect nested sampling: a large pool of points tells what volume each contour holds."""
    size, scales = len(shape.box), np.array([0.5, 1, 1.5, 2.5])
    z = generator.normal(size=(400_000, size)) * generator.choice(scales, (400_000, 1))
    x, log_l = shape.at(z)
    log_odds = logsumexp([(z**2).sum(1) * (1 - s**-2) / 2 - size * np.log(s) for s in scales], 0)
    order = np.argsort(-log_l)[: np.isfinite(log_l).sum()]
    volumes = np.exp(-log_l - log_odds - shape.log_volume, where=log_l > -np.inf, out=0 * log_odds)
    held = np.cumsum(volumes[order]) * len(scales) / len(z)
    count = int(-live * np.log(held[100]))
    shrunk = np.exp(-np.cumsum(generator.exponential(size=count)) / live)
    rows = order[np.searchsorted(held, shrunk).clip(max=len(order) - 1)]
    log_weights = log_l[rows] - np.arange(count) / live
    extra = {"logL": log_l[rows], "log_weight": log_weights, "nlive": np.full(count, live)}
    return _columns(x[rows]) | extra


def _columns(x: Floats) -> dict[str, Any]:
    return {f"x{i}": column for i, column in enumerate(x.T)}


SAMPLERS: dict[str, Callable[[Shape, np.random.Generator], dict[str, Any]]] = {
    "independent": independent,
    "Metropolis": metropolis,
    "nested": nested,
}

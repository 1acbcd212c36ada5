"""Numbers with errors, and those that a fitted flow carries."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from hotloop.flows.backend import Floats


class Estimate(NamedTuple):
    value: float
    error: float  # one standard error, or NaN if a file gave the value without one

    def __str__(self) -> str:
        return f"{self.value:.3f}" + ("" if np.isnan(self.error) else f" ± {self.error:.3f}")

    def entries(self, name: str) -> dict[str, float]:
        """For a JSON file."""
        return {name: self.value} | ({} if np.isnan(self.error) else {f"{name}_error": self.error})


@dataclass(frozen=True)
class Summary:
    """A flow's `statistics`. Each is None if the chain or its prior cannot give it."""

    valid_nll: Estimate
    gain: Estimate  # over the untrained flow
    effective_rows: float
    optimism: float  # how much better its training rows fit than held-out ones, in nats
    kl: Estimate | None = None
    bmd: Estimate | None = None
    log_evidence: Estimate | None = None
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    cuts: list[str] = field(default_factory=list)  # signs that the prior is not the declared one
    faults: list[str] = field(default_factory=list)  # of chain or fit, which void all statistics

    def worth(self, rows: float) -> "Summary":
        """For samples that were drawn from a fit to so many rows, and have its noise as well."""
        factor = (1 + self.effective_rows / rows) ** 0.5
        kl, bmd = (x and Estimate(x.value, x.error * factor) for x in (self.kl, self.bmd))
        return replace(self, kl=kl, bmd=bmd, effective_rows=rows)


def mean_and_std(x: Floats, weights: Floats) -> tuple[Any, Any]:
    mean = np.average(x, 0, weights)
    return mean, np.average((x - mean) ** 2, 0, weights) ** 0.5


def jackknife_error(values: Floats) -> Floats:
    """From a value for each member of an ensemble, on the first axis. Each left out a fifth."""
    if len(values) < 2:
        return np.zeros(np.shape(values)[1:])
    return np.std(values, 0, ddof=1) * 4 / 5**0.5

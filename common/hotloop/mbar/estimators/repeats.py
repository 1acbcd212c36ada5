"""One number from independent repeats, and sums of such numbers."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import chdtrc

from hotloop.mbar.estimators.curves import Total

BY_CHANCE = 1e-3


@dataclass(frozen=True)
class Spread:
    repeats: Sequence[Total]

    @property
    def deviation(self) -> float:
        """The repeats' standard deviation; NaN for one alone."""
        values = [each.value for each in self.repeats]
        return float(np.std(values, ddof=1)) if len(values) > 1 else np.nan

    @property
    def mean(self) -> Total:
        """Its error is the larger of what their own errors and their scatter imply."""
        (values, errors), count = np.transpose(self.repeats), len(self.repeats)
        error = np.fmax(np.linalg.norm(errors) / count, self.deviation / np.sqrt(count))
        return Total(float(values.mean()), float(error))

    @property
    def disagrees(self) -> bool:
        values, errors = np.transpose(self.repeats)
        misfit = np.square(values - values.mean()).sum() / (np.square(errors).mean() + 1e-24)
        return len(values) > 1 and chdtrc(len(values) - 1, misfit) < BY_CHANCE

    def result(self) -> dict[str, Any]:
        values, errors = np.transpose(self.repeats)
        return {**self.mean._asdict(), "spread": self.deviation, "values": values, "errors": errors}


def added(terms: Iterable[tuple[float, Total]]) -> Total:
    """Of independent totals, each with its sign."""
    signs, totals = zip(*terms, strict=True)
    values, errors = np.transpose(totals)
    return Total(float(np.dot(signs, values)), float(np.linalg.norm(errors)))

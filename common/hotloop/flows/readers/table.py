"""What every reader returns: all of a file's columns, unchecked."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotloop.flows.backend import Floats
from hotloop.flows.priors import Prior
from hotloop.reading import match_name

MAX_NUMBERS = 2**29


@dataclass
class Table:
    columns: dict[str, NDArray[Any]]
    weights: Floats | None = None  # if the format says where they are
    derived: set[str] = field(default_factory=set)  # not fitted unless asked for
    priors: dict[str, Prior] = field(default_factory=dict)
    assumed: dict[str, str] = field(default_factory=dict)  # the file of a range taken as uniform
    markov: bool = False
    log_evidence: float | None = None
    entropy: float | None = None
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @property
    def chains(self) -> NDArray[Any]:
        """Which chain, or walker, each row is from."""
        for name in ("chain", "walker"):
            if column := match_name(name, self.columns):
                return self.columns[column]
        return np.ones(len(next(iter(self.columns.values()))), int)

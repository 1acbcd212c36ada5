"""What every reader returns: all of a file's columns, unchecked."""

import difflib
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from hotloop.flows.backend import Floats
from hotloop.flows.priors import Prior
from hotloop.inputs import InputError
from hotloop.reading import match_name

MAX_NUMBERS = 2**29
LOGZERO = -1e29  # samplers write a likelihood of zero as a logarithm below this

# Column names, in lower case and without punctuation.
WEIGHT = "(sample|importance|posterior)?weights?|wts?|multiplicity"
LOG_WEIGHT = "(log|ln)(weights?|wts?|w)"
LOG_LIKELIHOOD = "(log|ln)(l|like|likelihood)"
LOG_POSTERIOR = "(log|ln)(p|prob|post|posterior)"
_COUNTERS = re.compile("chain|walker|draw|step|iteration|index|unnamed0|ncall|clusters?|labels?")
_BOOKKEEPING = re.compile(
    f"{WEIGHT}|{LOG_WEIGHT}|{LOG_LIKELIHOOD}|{LOG_POSTERIOR}|(log|ln)(prior|z|zerr|vol)|"
    f"{_COUNTERS.pattern}|nlive|loglbirth|"
    "chi2.*|minuslog.*|lp|diverging|potentialenergy|acceptprob|numsteps"
)


@dataclass
class Table:
    columns: dict[str, NDArray[Any]]
    weights: Floats | None = None  # if the format says where they are
    parameters: set[str] = field(default_factory=set)  # by its format, whatever their names
    derived: set[str] = field(default_factory=set)  # not fitted unless asked for
    priors: dict[str, Prior] = field(default_factory=dict)
    assumed: dict[str, str] = field(default_factory=dict)  # the file of a range taken as uniform
    markov: bool = False
    log_evidence: float | None = None
    entropy: float | None = None
    assumption: str | None = None  # the note that says so
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    log_evidence_error: float | None = None
    latex: dict[str, str] = field(default_factory=dict)  # without dollar signs
    aliases: dict[str, str] = field(default_factory=dict)  # other names that find a column
    cuts: list[str] = field(default_factory=list)  # signs that the prior is not `priors`
    temperature: float = 1
    getdist: bool = False  # whose logL is the log-posterior, less the priors' constants
    others: str | None = None  # a note that the run has more chains than were read
    in_unit_cube: bool = False  # whether the priors' quantiles are yet to be taken
    prior_share: tuple[set[str], float] | None = None  # what the cuts leave, and of which columns

    def __post_init__(self) -> None:
        """A counter counts, so a column of fractions under such a name is a parameter."""
        for name, x in self.columns.items():
            if (
                _COUNTERS.fullmatch(_plain(name))
                and x.dtype.kind == "f"
                and (x[:1000] % 1 > 0).any()
            ):
                self.parameters.add(name)

    @classmethod
    def joined(cls, chains: Mapping[int, Self]) -> Self:
        """One after another, with their numbers in the column `chain`."""
        first, *others = tables = list(chains.values())
        for other in others:
            if (list(other.columns), other.priors) != (list(first.columns), first.priors):
                raise InputError("its chains have different columns or priors")
        if others and any(x.log_evidence is not None or x.matching("nlive") for x in tables):
            raise InputError("runs that each have an evidence cannot be joined as chains: give one")
        columns = {
            name: np.concatenate([x.columns[name] for x in tables]) for name in first.columns
        }
        numbers = np.repeat(list(chains), list(map(len, tables)))
        if own := first.matching("chain|walker"):
            pairs = np.c_[numbers.astype(str), columns.pop(own[0]).astype(str)]
            numbers = 1 + np.unique(pairs, axis=0, return_inverse=True)[1].ravel()
        weights = (
            None if first.weights is None else np.hstack([np.asarray(x.weights) for x in tables])
        )
        return replace(first, columns={"chain": numbers} | columns, weights=weights)

    def __len__(self) -> int:
        return len(next(iter(self.columns.values()), ()))

    @property
    def chains(self) -> NDArray[Any]:
        """Which chain, or walker, each row is from."""
        names = self.matching("chain") or self.matching("walker")
        return self.columns[names[0]] if names else np.ones(len(self), int)

    def sampled(self, but: tuple[str | None, ...] = ()) -> list[str]:
        """The columns that are fitted by default."""
        names = [name for name in self.columns if name not in (*but, *self.derived)]
        names = [name for name in names if name in self.parameters or not is_bookkeeping(name)]
        return [n for n in names if not _is_text(self.columns[n])]

    def matching(self, pattern: str) -> list[str]:
        names = (name for name in self.columns if name not in self.parameters)
        return [name for name in names if re.fullmatch(pattern, _plain(name))]

    def floats(self, pattern: str) -> Floats | None:
        """The first column of real numbers whose name matches."""
        found = (self.columns[name] for name in self.matching(pattern))
        return next((np.asarray(x, float) for x in found if x.dtype.kind in "iuf"), None)

    def find(self, wanted: str, key: str) -> str:
        """The column that the user's `key` means by `wanted`."""
        if name := match_name(wanted.removesuffix("*"), self.columns):
            return name
        if alias := match_name(wanted, self.aliases):
            return self.aliases[alias]
        close = difflib.get_close_matches(wanted, self.columns, 1)
        guess = f" (did you mean {close[0]}?)" if close else ""
        listing = ", ".join(list(self.columns)[:60])
        raise InputError(f"{key} names {wanted}, which is no column{guess}. It has {listing}")

    def find_all(self, wanted: str, key: str) -> list[str]:
        """The name of a vector stands for its elements: theta[0], or Stan's theta.1."""
        element = re.compile(rf"{re.escape(wanted)}(\[.+\]|(\.\d+)+)")
        elements = [name for name in self.columns if element.fullmatch(name)]
        return elements if elements and wanted not in self.columns else [self.find(wanted, key)]


def is_bookkeeping(name: str) -> bool:
    """Stan ends the names of its own columns with two underscores."""
    return bool(_BOOKKEEPING.fullmatch(_plain(name))) or name.endswith("__")


def numbered(count: int) -> list[str]:
    return [f"x{i}" for i in range(count)]


def named(names: list[str], columns: list[Any]) -> dict[str, Any]:
    """A column without a name is the index that pandas or R wrote."""
    if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
        raise InputError(f"more than one column is named {repeated[0]}")
    return {name: column for name, column in zip(names, columns, strict=True) if name}


def columns_of(frame: Any) -> list[NDArray[Any]]:
    if hasattr(frame, "iloc"):  # by place, as pandas lets a name repeat
        return [frame.iloc[:, i].to_numpy() for i in range(frame.shape[1])]
    return [np.asarray(frame[name]) for name in frame.columns]


def _is_text(column: NDArray[Any]) -> bool:
    """Or empty. Numbers in a spelling that cannot be read are not: they must raise an error."""
    return not any(re.match(r"\W*\d", cell) for cell in column[:1000].astype(str))


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())

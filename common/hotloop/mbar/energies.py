"""MBAR's input, checked: every sample's reduced energy in every state."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hotloop.inputs import InputError

MAX_STATES = 5000
MAX_ENERGIES = 2**30  # 8 GiB of them

Floats = NDArray[np.floating[Any]]
Integers = NDArray[np.intp]


@dataclass(frozen=True)
class Energies:
    u_kn: Floats  # in kT; a row for each state, and columns grouped by the state that drew them
    N_k: Integers
    names: Sequence[str]

    @classmethod
    def checked(cls, u_kn: ArrayLike, N_k: ArrayLike, names: Sequence[str] | None = None) -> Self:
        u, counts = as_floats("u_kn", u_kn), _whole_counts(N_k)
        require_shape(u.shape, len(counts), int(counts.sum()))
        energies = cls(u, counts, names or [str(k) for k in range(len(counts))])
        energies._require_possible()
        return energies

    @classmethod
    def grouped(
        cls, u_kn: ArrayLike, N_k: ArrayLike | None, state_n: ArrayLike | None
    ) -> tuple[Self, Integers | slice]:
        """Checked, with the order of the columns that groups them by `state_n`, if there is one."""
        if state_n is None:
            if N_k is None:
                raise InputError("give N_k, or each sample's state as state_n")
            return cls.checked(u_kn, N_k), slice(None)
        u = np.atleast_2d(as_floats("u_kn", u_kn))
        order, counts = grouping(state_n, N_k, len(u))
        if len(order) != u.shape[1]:
            raise InputError(f"state_n has {len(order):,} samples, and u_kn {u.shape[1]:,}")
        return cls.checked(u.take(order, axis=1), counts), order

    @cached_property
    def sampled(self) -> Integers:
        return np.flatnonzero(self.N_k)

    @property
    def own(self) -> Floats:
        """Each sample's energy in the state that drew it."""
        return np.concatenate([self.u_kn[k, self.columns_of(k)] for k in self.sampled])

    def columns_of(self, state: int) -> slice:
        start = int(self.N_k[:state].sum())
        return slice(start, start + int(self.N_k[state]))

    def keeping(self, columns: Integers) -> Self:
        """Only these samples, which must be grouped by state."""
        states = np.searchsorted(np.cumsum(self.N_k), columns, "right")
        counts = np.bincount(states, minlength=len(self.N_k))
        return type(self)(self.u_kn.take(columns, axis=1), counts, self.names)

    def describe(self, states: Iterable[int]) -> str:
        """As in "state 2" or "states 0, 3 (λ=0.75)"."""
        labels = [str(k) if self.names[k] == str(k) else f"{k} ({self.names[k]})" for k in states]
        more = f" and {len(labels) - 12} more" if len(labels) > 12 else ""
        return f"{'states' if len(labels) > 1 else 'state'} {', '.join(labels[:12])}{more}"

    def _require_possible(self) -> None:
        lowest = self.u_kn.min(axis=0)  # NaN if any is
        if not (lowest > -np.inf).all():
            sample = int(np.argmin(lowest > -np.inf))
            state = int(np.argmin(self.u_kn[:, sample] > -np.inf))
            raise InputError(
                f"the energy of sample {sample} in {self.describe([state])} is "
                f"{'NaN' if np.isnan(self.u_kn[state, sample]) else '-inf'}. MBAR needs every "
                "sample's energy in every state; use +inf where a sample is impossible."
            )
        for state in self.sampled:
            own = self.columns_of(state)
            if self.u_kn[state, own].max() == np.inf:
                raise InputError(
                    f"sample {own.start + self.u_kn[state, own].argmax()} has infinite energy in "
                    f"{self.describe([state])}, which drew it. Are the columns grouped by state, "
                    "in the order of N_k? If not, give each sample's state as state_n."
                )


def grouping(state_n: ArrayLike, N_k: ArrayLike | None, states: int) -> tuple[Integers, Integers]:
    """The order that groups samples by the state that drew them, and the count for each."""
    numbers = as_floats("state_n", state_n)
    if numbers.ndim != 1 or not np.isin(numbers, np.arange(states)).all():
        raise InputError(f"state_n must give each sample's state, from 0 to {states - 1}")
    counts = np.bincount(numbers.astype(np.intp), minlength=states)
    if N_k is not None and not np.array_equal(counts, _whole_counts(N_k)):
        raise InputError(f"N_k disagrees with state_n, whose counts begin {counts[:12].tolist()}")
    return np.argsort(numbers, kind="stable"), counts


def as_floats(name: str, values: ArrayLike) -> Floats:
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise InputError(f"{name} must be a rectangular array of numbers") from error
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} must hold real numbers, not {array.dtype}")
    return array.astype(np.float64, copy=False)


def require_size(states: int, samples: int) -> None:
    if states > MAX_STATES or states * samples > MAX_ENERGIES:
        raise InputError(
            f"{states:,} states by {samples:,} samples is too large: the limits are "
            f"{MAX_STATES:,} states and {MAX_ENERGIES:,} energies"
        )


def column_blocks(matrix: NDArray[Any]) -> Iterator[slice]:
    """Block by block, temporaries stay in the cache and never rival the matrix."""
    width = max(2**16 // len(matrix), 256)
    return (slice(start, start + width) for start in range(0, matrix.shape[1], width))


def _whole_counts(N_k: ArrayLike) -> Integers:
    counts = as_floats("N_k", N_k)
    if counts.size != max(counts.shape, default=1):
        raise InputError(f"N_k must be a list with a count for each state, not {counts.shape}")
    counts = counts.ravel()
    whole = (counts >= 0) & (counts == np.floor(counts)) & (counts < 2**53)
    if not whole.all():
        state = int(whole.argmin())
        raise InputError(f"N_k must hold whole numbers from 0, but N_k[{state}] is {counts[state]}")
    return counts.astype(np.intp)


def require_shape(shape: tuple[int, ...], states: int, samples: int | None = None) -> None:
    """Of u_kn, against N_k's length and its sum."""
    if len(shape) != 2:
        raise InputError(f"u_kn must be a matrix of states by samples, not of shape {shape}")
    if shape[0] != states:
        hint = "; it looks transposed" if shape[1] == states else ""
        raise InputError(
            f"u_kn needs a row for each of N_k's {states:,} states, but its shape is {shape}{hint}"
        )
    if samples not in (None, shape[1]):
        raise InputError(f"N_k adds up to {samples:,}, but u_kn has {shape[1]:,} samples")
    if not math.prod(shape):
        raise InputError("there are no samples")
    require_size(*shape)

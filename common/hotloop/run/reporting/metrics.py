"""metrics.csv: a row for each chunk."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hotloop.files import atomic_write, csv_bytes
from hotloop.inputs import InputError

Row = dict[str, float]

log = logging.getLogger(__name__)


class MetricsFile:
    """Keeps its rows, so that a write that fails on a full disk is made good by the next."""

    def __init__(self, path: Path, rows: Iterable[Row] = ()) -> None:
        self.rows = list(rows)
        self._path = path
        self._columns = list(dict.fromkeys(name for row in self.rows for name in row))
        self._behind = self._warned = False
        self._amended: set[str] = set()

    def add(self, row: Row, optional_columns: Sequence[str]) -> None:
        self.rows.append(row)
        self._write_last(optional_columns, replacing=b"")

    def amend(self, values: Row) -> None:
        """Add to the last row."""
        if taken := [name for name in values if name in self.rows[-1].keys() - self._amended]:
            raise InputError(f"metrics.csv has the loop's {taken[0]} already: choose another name")
        self._amended |= values.keys()
        if values:
            before, self.rows[-1] = self._lines(self.rows[-1:]), self.rows[-1] | values
            self._write_last((), replacing=before)

    def _write_last(self, optional_columns: Sequence[str], replacing: bytes) -> None:
        row = self.rows[-1]
        columns = list(dict.fromkeys([*self._columns, *row, *optional_columns]))
        try:
            if self._behind or columns != self._columns:
                self._columns = columns
                self.rewrite()
            else:
                with self._path.open("ab") as file:
                    file.truncate(max(file.tell() - len(replacing), 0))
                    file.write(self._lines([row]))
        except OSError as error:
            if not self._warned:
                log.warning("%s is behind, and will catch up when it can: %s", self._path, error)
            self._behind = self._warned = True

    def rewrite(self) -> None:
        header = {name: name for name in self._columns}
        with atomic_write(self._path) as file:
            file.write(self._lines([header, *self.rows]) if self.rows else b"")
        self._behind = False

    def catch_up(self) -> None:
        if self._behind:
            self.rewrite()

    def _lines(self, rows: Iterable[Row | dict[str, str]]) -> bytes:
        return csv_bytes(map(row.get, self._columns) for row in rows)


def scalars(values: Mapping[str, Any]) -> Row:
    return {name: python_number(value) for name, value in values.items() if np.ndim(value) == 0}


def python_number(number: Any) -> Any:
    """A float32 0.1 as the Python number 0.1, not as 0.10000000149."""
    scalar = np.asarray(number)[()]
    return float(str(scalar)) if isinstance(scalar, np.floating) else scalar.item()

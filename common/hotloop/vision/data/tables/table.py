"""One CSV file that names images: its separator, its header, and the column of the images."""

import csv
import itertools
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from hotloop.inputs import InputError
from hotloop.reading import HEADER_WITHIN, open_text, split_cells
from hotloop.vision.data.tables.index import Index
from hotloop.vision.data.walk import SUFFIXES

MAX_BYTES = 2**30
LABEL_NAME = re.compile(
    "(label|class|classe|category|target|tag)(s|name|id|index)?"
    "|breed|species|diagnosis|dx|choice|annotation"
)
_FILE_NAME = re.compile(
    "(image|img|file|photo)?(s|id|name|path|file|filename|url|code)?|fname|idcode"
)
_FIRST_ROWS = 1000  # by which the separator and the images' column are found

Row = list[str]
Hits = list[dict[Path, int]]  # for each column, the images that it names, each with its first row


class Table(NamedTuple):
    path: Path
    header: Row  # 1, 2, ... if the file has none
    file_column: int
    rows: list[Row]  # that name an image
    lines: list[int]  # on which each of them begins
    images: list[list[Path]]  # that each could mean
    strays: list[tuple[int, str]]  # the line and the cell of each other row

    @property
    def files(self) -> list[str]:
        return self.column(self.file_column)

    def column(self, number: int) -> list[str]:
        return [row[number] if number < len(row) else "" for row in self.rows]

    def place_of(self, row: int) -> str:
        return f"{self.path}, line {self.lines[row]:,}"


def read_table(path: Path, index: Index) -> Table | None:
    """None, if it names none of the images."""
    with open_text(path) as file:
        first = list(itertools.islice(iter(lambda: file.readline(2**16), ""), _FIRST_ROWS))
        tries = {separator: _each_alone(first, separator) for separator in ",;\t| "}
        found = {separator: _hits(rows, index) for separator, rows in tries.items()}
        separator = max(found, key=lambda each: _promise(found[each]))
        if not any(found[separator]):
            return None
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is over the limit of {MAX_BYTES >> 30} GiB")
        file.seek(0)
        lines, rows = _records(file, separator, path, index)

    if not any(hits := _hits(rows[:_FIRST_ROWS], index)):
        return None
    top, header = _header(rows, hits)
    table = Table(path, header, _file_column(path, header, hits, rows), [], [], [], [])
    for line, row in zip(lines[top:], rows[top:], strict=True):
        if len(row) > len(header):
            fault = f"there are {len(header)} columns, but a row with {len(row)}: {row}"
            raise InputError(f"{path}, line {line:,}: {fault}")
        cell = row[table.file_column] if table.file_column < len(row) else ""
        if images := index.find(cell):
            table.rows.append(row)
            table.lines.append(line)
            table.images.append(images)
        else:
            table.strays.append((line, cell))
    return table


def plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def _records(
    file: Iterable[str], separator: str, path: Path, index: Index
) -> tuple[list[int], list[Row]]:
    """The rows that are not empty, and their lines."""
    lines, rows, line = [], [], 1
    reader = csv.reader(file, delimiter=separator, skipinitialspace=True)
    try:
        for cells in reader:
            if reader.line_num > line and _swallows_a_row(cells, separator, index):
                raise InputError(f"{path}, line {line:,}: a quote is opened, and not closed")
            if row := _tidied(cells):
                lines.append(line)
                rows.append(row)
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {line:,}: is a quote not closed? ({error})") from error
    return lines, rows


def _swallows_a_row(cells: Row, separator: str, index: Index) -> bool:
    """A cell of notes may have several lines, but those are no rows of images."""
    inner = [line for cell in cells for line in cell.split("\n")[1:]]
    return any(_hits([row for row in _each_alone(inner, separator) if len(row) > 1], index))


def _each_alone(lines: Iterable[str], separator: str) -> list[Row]:
    """A row for each line, whatever its quotes."""
    return [_tidied(split_cells(line, separator)) for line in lines]


def _tidied(cells: Row) -> Row:
    """Without empty cells at the end."""
    cells = [cell.strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _hits(rows: list[Row], index: Index) -> Hits:
    hits: Hits = [{} for _ in range(max(map(len, rows), default=0))]
    for place, row in enumerate(rows):
        for column, cell in enumerate(row[:100]):
            for image in index.find(cell)[:1]:
                hits[column].setdefault(image, place)
    return hits


def _promise(hits: Hits) -> tuple[int, bool]:
    return max(map(len, hits), default=0), len(hits) > 1


def _header(rows: list[Row], hits: Hits) -> tuple[int, Row]:
    """Where the body begins, and the columns' names. A title may stand above them."""
    column = max(range(len(hits)), key=lambda number: len(hits[number]))
    body = min(hits[column].values())
    above = list(enumerate(rows[: min(body, HEADER_WITHIN)]))[::-1]
    for place, row in above:
        names = filter(None, map(plain, row))
        if any(_FILE_NAME.fullmatch(name) or LABEL_NAME.fullmatch(name) for name in names):
            return place + 1, row
    for place, row in above:  # the row of an image that is missing is no header
        if len(row) >= len(rows[body]) and not re.search(r"\d|\.", row[column]):
            return place + 1, row
    top = next(place for place, row in enumerate(rows) if len(row) == len(rows[body]))
    return top, [str(number + 1) for number in range(max(map(len, rows[top:])))]


def _file_column(path: Path, header: Row, hits: Sequence[dict[Path, int]], rows: list[Row]) -> int:
    """Row numbers and labels may look like the names of numbered images."""

    def claim(number: int) -> tuple[bool, bool]:
        cell = rows[min(hits[number].values())][number]
        name = plain(header[number]) if number < len(header) else ""
        return Path(cell).suffix.lower() in SUFFIXES, bool(name and _FILE_NAME.fullmatch(name))

    most = max(map(len, hits))
    near = [n for n, found in enumerate(hits) if found and (any(claim(n)) or len(found) > most / 2)]
    first, *rivals = [n for n in near if claim(n) == max(map(claim, near))]
    if any(hits[n] != hits[first] for n in rivals):
        names = ", ".join(header[n] for n in (first, *rivals) if n < len(header))
        raise InputError(f"{path}: which of {names} names the images? Rename the others")
    return first

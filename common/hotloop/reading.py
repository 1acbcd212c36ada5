"""Text, tables and .npz archives, however they were saved."""

import csv
import io
import itertools
import json
import math
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, TextIO, TypeVar

import charset_normalizer
from numpy.lib import format as npy
from numpy.typing import NDArray
from pydantic import BaseModel, ValidationError

from hotloop.files import expanded
from hotloop.inputs import InputError

MAX_TEXT_BYTES = 16 * 2**30
MAX_WHOLE_TEXT_BYTES = 2**30
HEADER_WITHIN = 50  # lines
_SNIFFED_BYTES = 2**23
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]

Schema = TypeVar("Schema", bound=BaseModel)


class NotText(InputError):
    """A file is binary, or in an encoding that is not read."""


def open_text(path: Path, errors: str = "replace") -> TextIO:
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise InputError(f"{path.name} is over the limit of {MAX_TEXT_BYTES // 2**30} GiB")
    with path.open("rb") as file:
        return path.open(encoding=encoding_of(file), errors=errors)


def read_utf8(name: str) -> bytes:
    """A whole text as UTF-8, with no byte order mark, and LF for each line's end."""
    if not (path := expanded(name)).is_file():
        raise InputError(f"{path} is not a file" if path.exists() else f"there is no file {path}")
    if path.stat().st_size > MAX_WHOLE_TEXT_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_WHOLE_TEXT_BYTES // 2**30} GiB")
    with open_text(path, "strict") as file, as_plain_text(path):
        text = b"".join(without_nul(piece).encode() for piece in iter(lambda: file.read(2**22), ""))
    if not text:
        raise InputError(f"{path} is empty")
    return text


@contextmanager
def as_plain_text(path: Path) -> Iterator[None]:
    """Explains a file that cannot be decoded in this block, or that `without_nul` refuses."""
    try:
        yield
    except UnicodeDecodeError as error:
        if b"\0" in error.object:
            fault = "is a binary file, not plain text: unpack it, or export its text"
        else:
            fault = "is not all in UTF-8, UTF-16, UTF-32 or Windows-1252: save it as UTF-8"
        raise NotText(f"{path} {fault}") from error


def without_nul(text: str) -> str:
    if "\0" in text:
        raise UnicodeDecodeError("text", b"\0", 0, 1, "no text has this byte")
    return text


def encoding_of(file: IO[bytes]) -> str:
    """The first of UTF-8, UTF-16, UTF-32 and Windows-1252 that can read how the file begins."""
    head = file.read(_SNIFFED_BYTES)
    if file.read(1):
        head = head.rpartition(b"\n")[0]  # not in the middle of a character
    # Its scores of what looks like language are switched off, as they garble odd but valid UTF-8.
    match = charset_normalizer.from_bytes(
        head, 1, 1, threshold=9, cp_isolation=_ENCODINGS, preemptive_behaviour=False
    ).best()
    encoding = match.encoding if match else "utf_8"
    if encoding == "utf_8" or (encoding == "cp1252" and not _is_western(head)):
        return "utf-8-sig"
    return encoding


def _is_western(head: bytes) -> bool:
    """Windows-1252 takes nearly any bytes, so it would garble damaged UTF-8, or another script."""
    beyond_ascii = len(head) - len(head.decode("ascii", "ignore"))
    not_utf8 = len(head) - len(head.decode("utf-8", "ignore").encode())
    return beyond_ascii / 2 < not_utf8 <= len(head) / 3


def first_lines(file: TextIO) -> Iterator[str]:
    """Those that could be a header. Unlike iterating over the file, this lets `tell` work."""
    return itertools.islice(iter(lambda: _tidied(file.readline(2**20)), ""), HEADER_WITHIN)


def split_cells(line: str, separator: str) -> list[str]:
    """Without empty cells at the end. A space as the separator stands for any run of blanks."""
    if separator == " ":
        line = " ".join(line.split())
    try:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:
        return []
    while cells and not cells[-1].strip():
        cells.pop()
    return cells


def read_rows(file: TextIO, header: list[str], separator: str) -> Any:
    """The rest of the file as a data frame, without its empty rows and comments."""
    import pandas as pd  # slow to load, and not every caller reads a table

    body = file.tell()
    while (line := file.readline()) and not line.strip(separator + " \r\n"):
        body = file.tell()  # pandas would take an empty row's width for the table's
    file.seek(body)
    decimal = "," if separator != "," and re.search(r"\d,\d", file.read(4096)) else "."
    file.seek(body)
    try:
        frame = pd.read_csv(
            _Tidied(file),
            sep=r"\s+" if separator == " " else separator,
            decimal=decimal,
            header=None,
            comment="#",
            skipinitialspace=True,
            low_memory=False,
            float_precision="round_trip",
        )
    except (pd.errors.ParserError, pd.errors.EmptyDataError) as error:
        raise InputError(f"the rows below its header cannot be read: {error}") from error
    if frame.iloc[:, len(header) :].notna().any(axis=None) or frame.shape[1] < len(header):
        raise InputError(
            f"its header has {len(header)} columns, but its rows have {frame.shape[1]}"
        )
    return frame.iloc[:, : len(header)].dropna(how="all").set_axis(header, axis=1)


class _Tidied(io.TextIOBase):
    def __init__(self, file: TextIO) -> None:
        self._file = file

    def read(self, size: int | None = -1, /) -> str:
        return _tidied(self._file.read(size or -1) + self._file.readline())


def _tidied(text: str) -> str:
    """A spreadsheet's #N/A must not pass for a comment, which would drop its row in silence."""
    return re.sub(r"#(N/A|[A-Z/0]{3,6}[!?])", "nan", text).replace("\N{MINUS SIGN}", "-")


def match_name(wanted: str, names: Iterable[str]) -> str | None:
    """The name itself, or else the only one that differs from it in letter case alone."""
    similar = [name for name in names if name.lower() == wanted.lower()]
    return wanted if wanted in similar else similar[0] if len(similar) == 1 else None


def parse_description(text: str | bytes, schema: type[Schema], version: int) -> Schema:
    """The JSON that a saved file carries. Its format is checked first, for the better message."""
    record = json.loads(text)
    if isinstance(record, dict) and record.get("format") not in range(1, version + 1):
        raise InputError(
            f"it has format {record.get('format')}, and this hotloop reads {version}: upgrade it"
        )
    try:
        return schema.model_validate(record)
    except ValidationError as error:
        raise InputError(f"its description is damaged: {error.errors()[0]['msg']}") from error


class Archive:
    """The arrays of an .npz file. Each header is checked before any memory is taken."""

    def __init__(self, file: zipfile.ZipFile, limit: int) -> None:
        self._file, self._limit = file, limit
        self.names = [name[:-4] for name in file.namelist() if name.endswith(".npy")]

    def header(self, name: str) -> tuple[tuple[int, ...], Any]:
        """Shape and dtype."""
        with self._file.open(f"{name}.npy") as file:
            first = npy.read_magic(file) == (1, 0)
            read = npy.read_array_header_1_0 if first else npy.read_array_header_2_0
            shape, _, dtype = read(file)
        return shape, dtype

    def read(self, name: str, *, text: bool = False) -> NDArray[Any]:
        shape, dtype = self.header(name)
        kinds, words = ("biufSU", "real numbers or text") if text else ("biuf", "real numbers")
        if dtype.kind not in kinds:
            raise InputError(f"{name} must hold {words}, not {dtype}")
        if math.prod(shape) * max(dtype.itemsize // 8, 1) > self._limit:
            raise InputError(f"{name} has shape {shape}; the limit is {self._limit:,} numbers")
        with self._file.open(f"{name}.npy") as file:
            return npy.read_array(file, allow_pickle=False)


@contextmanager
def open_npz(path: Path, limit: int) -> Iterator[Archive]:
    """`limit` is on the size of each array."""
    try:
        with zipfile.ZipFile(path) as file:
            yield Archive(file, limit)
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError) as error:
        raise InputError(f"it is not a readable .npz file ({error})") from error

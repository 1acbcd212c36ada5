"""The documents in files of text. A plain file is one, and a table has one in each row."""

import bz2
import csv
import glob
import gzip
import io
import itertools
import json
import logging
import lzma
import re
import zlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple, TextIO

from hotloop.files import expanded
from hotloop.inputs import InputError, first_line
from hotloop.reading import NotText, as_plain_text, encoding_of, match_name, without_nul

MAX_FILES = 10**6
MAX_RECORD = 2**28  # letters in a row of a table, or in a file of JSON
PIECE = 2**16  # letters that are tokenized at once
_HEAD = 2**20  # letters by which a table is known

log = logging.getLogger(__name__)


class Piece(NamedTuple):
    text: str
    is_first: bool  # of its document


def files_in(sources: str | Sequence[str]) -> list[Path]:
    """Each source is a file, a folder, or a path with wildcards."""
    files: list[Path] = []
    for source in [sources] if isinstance(sources, str) else sources:
        path = expanded(source)
        matches = [str(path)] if path.exists() else glob.glob(str(path), recursive=True)  # noqa: PTH207
        if not matches:
            raise InputError(f"there is no file {path}")
        found = list(itertools.islice(_below(map(Path, matches)), MAX_FILES + 1))
        if not found:
            raise InputError(f"{path} is not a file, and has none in it")
        files += sorted(found)
        if len(files) > MAX_FILES:
            raise InputError(f"{path} is over the limit of {MAX_FILES:,} files")
    return list({file.resolve(): file for file in files}.values())


def _below(paths: Iterable[Path]) -> Iterator[Path]:
    for path in paths:
        for file in path.rglob("*") if path.is_dir() else [path]:
            is_hidden = any(part.startswith(".") for part in file.relative_to(path).parts)
            if file.is_file() and not is_hidden:
                yield file


def pieces_of(files: Sequence[Path], field: str | None) -> Iterator[Piece]:
    """`field` is the one of a table that has the text. With None, only Parquet is a table."""
    skipped = []
    for path in files:
        begun = False
        try:
            for piece in _pieces_in(path, field):
                begun = True
                yield piece
        except NotText:
            if begun or len(files) == 1:
                raise
            skipped.append(path)
    if skipped:
        log.warning("Files that are not text were left out: %d, as %s", len(skipped), skipped[0])


def pieces_of_document(parts: Iterable[str]) -> Iterator[Piece]:
    """Cut before a space, where tokenizers cut too."""
    rest, is_first = "", True
    for part in parts:
        rest += part
        if len(rest) >= PIECE:
            space = re.match(r"(?s).*\S(?= )", rest)
            cut = space.end() if space else rest.rfind("\n") + 1 or len(rest)
            yield Piece(rest[:cut], is_first)
            rest, is_first = rest[cut:], False
    if rest:
        yield Piece(rest, is_first)


def _pieces_in(path: Path, field: str | None) -> Iterator[Piece]:
    try:
        if _magic(path).startswith(b"PAR1\x15"):
            yield from _pieces_of_rows(_parquet_rows(path, field or "text"), path)
            return
        with _unpacked(path) as file:
            encoding = encoding_of(file)
        with io.TextIOWrapper(_unpacked(path), encoding) as file, as_plain_text(path):
            head = without_nul(file.read(_HEAD))
        with io.TextIOWrapper(_unpacked(path), encoding) as file, as_plain_text(path):
            if field and (rows := _rows(path, file, head, field)):
                yield from _pieces_of_rows(rows, path)
            else:
                yield from pieces_of_document(map(without_nul, iter(lambda: file.read(PIECE), "")))
    except (OSError, EOFError, zlib.error, lzma.LZMAError, csv.Error) as error:
        raise InputError(f"{path} cannot be read: {first_line(error)}") from error


def _magic(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(10)


def _unpacked(path: Path) -> IO[bytes]:
    magic = _magic(path)
    file: Any
    if magic.startswith(b"\x1f\x8b"):
        file = gzip.open(path)  # noqa: SIM115
    elif re.match(rb"BZh\d1AY&SY", magic):
        file = bz2.open(path)  # noqa: SIM115
    elif magic.startswith(b"\xfd7zXZ"):
        file = lzma.open(path)  # noqa: SIM115
    elif magic.startswith(b"\x28\xb5\x2f\xfd"):
        import pyarrow  # slow to load

        file = pyarrow.input_stream(path, compression="zstd")
    else:
        file = path.open("rb")
    return file


def _rows(path: Path, file: TextIO, head: str, field: str) -> Iterator[Any] | None:
    """The field's values, if the file is a table."""
    lines = list(itertools.islice(filter(str.strip, io.StringIO(head)), 2))
    records = [record for record in map(_json_object, lines) if record is not None]
    says_jsonl = {".jsonl", ".ndjson"} & {suffix.lower() for suffix in path.suffixes}
    has_long_rows = len(head) == _HEAD and len(lines) == 1 and re.match(r'\s*\{\s*"', head)
    has_the_field = records and match_name(field, records[0])
    if re.match(r"\s*\[\s*\{", head) and re.search(rf'(?i)"{re.escape(field)}"\s*:', head):
        return _json_rows(path, file, field)
    if says_jsonl or has_long_rows or has_the_field or len(records) == 2:
        return _jsonl_rows(path, file, field)
    if {".csv", ".tsv"} & {suffix.lower() for suffix in path.suffixes}:
        return _csv_rows(path, file, field)
    return None


def _json_object(line: str) -> dict[str, Any] | None:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError):
        return None
    return record if isinstance(record, dict) else None


def _jsonl_rows(path: Path, file: TextIO, field: str) -> Iterator[Any]:
    for number, line in enumerate(iter(lambda: file.readline(MAX_RECORD), ""), start=1):
        if line.strip():
            if (record := _json_object(line)) is None:
                raise InputError(f"line {number:,} of {path} is not a whole object of JSON")
            yield record[_column(field, list(record), f"line {number:,} of {path}")]


def _json_rows(path: Path, file: TextIO, field: str) -> Iterator[Any]:
    try:
        records = list(map(dict, json.loads(file.read(MAX_RECORD))))
    except (ValueError, TypeError, RecursionError) as error:
        limit = f"a list of JSON objects, of up to {MAX_RECORD >> 20} MiB"
        raise InputError(f"{path} is not {limit}: write one on each line") from error
    for record in records:
        yield record[_column(field, list(record), str(path))]


def _csv_rows(path: Path, file: TextIO, field: str) -> Iterator[Any]:
    csv.field_size_limit(MAX_RECORD)
    headers = []
    for line in itertools.islice(file, 10):  # past a title
        for separator in ",;\t|":
            headers.append([cell.strip() for cell in next(csv.reader([line], delimiter=separator))])
            if name := match_name(field, headers[-1]):
                column, width = headers[-1].index(name), len(headers[-1])
                is_spaced = f"{separator} " in line
                for row in filter(
                    any, csv.reader(file, delimiter=separator, skipinitialspace=is_spaced)
                ):
                    if width > 1 and any(row[width:]):
                        raise InputError(f"a row of {path} has more cells than its header")
                    yield separator.join(row) if width == 1 else "".join(row[column : column + 1])
                return
    _column(field, max(headers[:4], key=len, default=[]), str(path))


def _parquet_rows(path: Path, field: str) -> Iterator[Any]:
    import pyarrow
    from pyarrow import parquet

    try:
        with parquet.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
            name = _column(field, file.schema_arrow.names, str(path))
            for batch in file.iter_batches(256, columns=[name]):
                yield from batch.column(0).to_pylist()
    except pyarrow.ArrowException as error:
        raise InputError(f"{path} cannot be read: {first_line(error)}") from error


def _column(field: str, names: list[str], place: str) -> str:
    if (name := match_name(field, names)) is None:
        raise InputError(
            f"{place} has no field {field}, but {', '.join(names[:10])[:200] or 'none'}. Name one "
            "with field=, or set field=null to learn the file as plain text."
        )
    return name


def _pieces_of_rows(rows: Iterable[Any], path: Path) -> Iterator[Piece]:
    empty = 0
    for number, text in enumerate(rows, start=1):
        if not isinstance(text, str | None):
            raise InputError(f"row {number:,} of {path} has a {type(text).__name__}, and no text")
        if not text:
            empty += 1
            continue
        text = text.encode(errors="replace").decode()  # JSON can spell half a character
        yield from pieces_of_document(text[at : at + PIECE] for at in range(0, len(text), PIECE))
    if empty:
        log.warning("Rows of %s that have no text were left out: %s", path, f"{empty:,}")

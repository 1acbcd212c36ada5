"""Text files, however they were saved."""

import codecs
from pathlib import Path
from typing import TextIO

from hotloop.inputs import InputError

MAX_TEXT_BYTES = 16 * 2**30


def open_text(path: Path) -> TextIO:
    """Only numbers and ASCII names are read, so an 8-bit encoding need not be known."""
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise InputError(f"{path.name} is over the limit of {MAX_TEXT_BYTES // 2**30} GiB")
    with path.open("rb") as file:
        wide = file.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    return path.open(encoding="utf-16" if wide else "utf-8-sig", errors="replace")

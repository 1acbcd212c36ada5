"""Which image a table's cell names."""

import itertools
import re
import urllib.parse
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from hotloop.vision.data.walk import as_name, as_text

_WHOLE_NUMBER = re.compile(r"0*(\d+)(?:[.,]0+)?")


class Index:
    """Finds an image by its name, with or without its suffix and the folders above it."""

    def __init__(self, images: Iterable[Path]) -> None:
        self._by_name: dict[str, list[Path]] = defaultdict(list)
        self._by_number: dict[str, list[Path]] = defaultdict(list)
        for image in images:
            name, stem = as_name(image.name), as_name(image.stem)
            uploaded = re.sub(r"[^-\w.]", "", name.replace(" ", "_"))  # to Label Studio
            for spelling in {each.casefold() for each in (name, stem, uploaded)}:
                self._by_name[spelling].append(image)
            if number := _WHOLE_NUMBER.fullmatch(stem):
                self._by_number[number[1]].append(image)

    def find(self, cell: str) -> list[Path]:
        """Those whose paths end most like the cell, which may be from another machine."""
        for spelling in dict.fromkeys([cell, urllib.parse.unquote(cell)]):
            parts = re.split(r"[/\\]", as_text(spelling))
            uploaded = re.sub("^[0-9a-f]{8}-", "", parts[-1])  # by Label Studio
            names = parts[-1].casefold(), uploaded.casefold()
            if found := self._by_name.get(names[0]) or self._by_name.get(names[1]):
                return found if len(found) == 1 else _closest(found, parts)
        # A spreadsheet takes 007 for a number, and saves it as 7 or 7.0.
        number = _WHOLE_NUMBER.fullmatch(cell)
        return self._by_number.get(number[1], []) if number else []


def _closest(images: list[Path], parts: list[str]) -> list[Path]:
    def likeness(image: Path) -> tuple[int, bool]:
        above = zip(reversed(image.parts[:-1]), reversed(parts[:-1]), strict=False)
        same = itertools.takewhile(lambda pair: as_name(pair[0]).lower() == pair[1].lower(), above)
        return len(list(same)), parts[-1] in (image.name, image.stem)

    best = max(map(likeness, images))
    return [image for image in images if likeness(image) == best]

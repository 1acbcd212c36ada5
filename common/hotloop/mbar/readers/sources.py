"""Which files to read: a path, narrowed by patterns."""

import glob
import itertools
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self, TypeVar

from hotloop.files import expanded
from hotloop.inputs import InputError
from hotloop.mbar.frames import file_names

MAX_FILES = 100_000
OUTPUT_NAME = re.compile(
    r"(\.(xvg|out|mdout|fepout|fep|dat|txt|lmp|nc)|(^|/)mdout[^/]*?)((\.tar)?\.(gz|bz2))?$",
    re.IGNORECASE,
)

T = TypeVar("T")


@dataclass(frozen=True)
class Source:
    folder: Path
    names: list[str]  # of files, from that folder
    label: str  # for messages
    is_whole_folder: bool = False

    @classmethod
    def at(cls, name: str, key: str = "input") -> Self:
        """A file, a folder, or a path with wildcards."""
        path = expanded(name)
        if name and path.is_dir():
            return cls(path, files_in(path), str(path), is_whole_folder=True)
        if name and path.exists():
            return cls(path.parent, [path.name], str(path))
        folder = next((parent for parent in path.parents if parent.is_dir()), Path())
        pattern = str(path.relative_to(folder))
        if name and file_names.has_wildcard(pattern):
            tops = glob.iglob(pattern, root_dir=folder, recursive=True)  # noqa: PTH207
            found = {f for top in _limited(tops, folder) for f in _under(folder, top)}
            if found:
                return cls(folder, file_names.in_natural_order(found), str(path))
        raise InputError(f"{key}={name} does not exist")

    def narrowed(self, patterns: Sequence[str], key: str) -> Self:
        """To the files that any of the patterns picks."""
        chosen = {name for pattern in patterns for name in self._matching(pattern, key)}
        names = [name for name in self.names if name in chosen]
        label = f"{self.label}, {' or '.join(patterns)}"
        return replace(self, names=names, label=label, is_whole_folder=False)

    def split(self, pattern: str, key: str) -> dict[str, Self]:
        """One for each text that the pattern matches: rep1 and rep2 for `rep*`."""
        if not file_names.has_wildcard(pattern):
            return {pattern: self.narrowed([pattern], key)}
        # A log or a script may match too, as rep1.log and repeat.sh do.
        data = [name for name in self.names if OUTPUT_NAME.search(name)]
        found = file_names.matching(pattern, data, whole_files=False)
        found = found or self._matching(pattern, key, whole_files=False)
        return {
            text: replace(
                self,
                names=[name for name in found if found[name] == text],
                label=f"{self.label}, {text}",
                is_whole_folder=False,
            )
            for text in file_names.in_natural_order(set(found.values()))
        }

    def has(self, pattern: str) -> bool:
        return bool(file_names.matching(pattern, self.names))

    def without(self, names: Iterable[str]) -> Self:
        unwanted = set(names)
        return replace(self, names=[name for name in self.names if name not in unwanted])

    def could_be_input(self, name: str) -> bool:
        is_text = name.lower().endswith(".txt")  # as a README is
        return len(self.names) == 1 or bool(OUTPUT_NAME.search(name) and not is_text)

    def _matching(self, pattern: str, key: str, *, whole_files: bool = True) -> dict[str, str]:
        if not (found := file_names.matching(pattern, self.names, whole_files=whole_files)):
            examples = [name for name in self.names if OUTPUT_NAME.search(name)] or self.names
            brackets = f". A list needs brackets: '{key}=[{pattern}]'" if "," in pattern else ""
            raise InputError(
                f"{key}={pattern} picks no file in {self.label}, which has such as "
                f"{', '.join(examples[:3]) or 'none'}{brackets}"
            )
        return found


def files_in(folder: Path) -> list[str]:
    """At any depth, without hidden ones."""
    paths = _limited(folder.rglob("*"), folder)
    names = (path.relative_to(folder).as_posix() for path in paths if path.is_file())
    return file_names.in_natural_order(name for name in names if "/." not in f"/{name}")


def _under(folder: Path, top: str) -> list[str]:
    if (folder / top).is_dir():
        return [f"{top.rstrip('/')}/{name}" for name in files_in(folder / top)]
    return [top]


def _limited(entries: Iterable[T], folder: Path) -> list[T]:
    found = list(itertools.islice(entries, MAX_FILES + 1))
    if len(found) > MAX_FILES:
        raise InputError(f"{folder} holds over {MAX_FILES:,} files; give one calculation's folder")
    return found

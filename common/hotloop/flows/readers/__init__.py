"""From a path to a checked `Chain`."""

import glob
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from hotloop.files import expanded
from hotloop.flows.chain import Chain
from hotloop.flows.readers import arrays, bilby, cosmosis, hdf5, plain, samplers, stan, ultranest
from hotloop.flows.readers.selection import Selection
from hotloop.flows.readers.table import Table
from hotloop.inputs import InputError

__all__ = ["Selection", "read", "read_table", "reader"]

_BY_SUFFIX = {
    ".npz": arrays.read_npz,
    ".npy": arrays.read_npy,
    ".json": bilby.read_json,
    ".json.gz": bilby.read_json,
}


Place = str | Sequence[str]  # a root, a file, a folder or a pattern; or a file for each chain


def read(path: Place | None, selection: Selection, seed: int = 0) -> Chain:
    """With no path, the built-in example."""
    if path is None:
        return selection.apply(plain.curved(seed))
    try:
        return selection.apply(read_table(path))
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def reader(path: Place | None, selection: Selection) -> Callable[[int], Chain]:
    """`read`, for each seed of a sweep. Only the example depends on it, so a file is read once."""
    chain = None if path is None else read(path, selection)
    return cache(lambda seed: chain or read(None, selection, seed))


def read_table(name: Place) -> Table:
    if not isinstance(name, str):
        return _read_several(name)
    path = expanded(name).absolute()
    if not path.exists() and (names := glob.glob(str(path))):  # noqa: PTH207
        return _read_several(sorted(names, key=lambda file: (len(file), file)))
    if names := _cosmosis_chains(path):
        return _read_several(names)
    if path.is_file() and path.suffix == ".txt" and cosmosis.header_line(path) is not None:
        return _read_file(path)
    if folder := ultranest.find_folder(path):
        return ultranest.read(folder)
    if not path.is_file() and (files := stan.chain_files(path)):
        return stan.read(files)
    if found := samplers.find_root(path):
        return samplers.read_root(*found)
    if not path.exists():
        beside = list(filter(Path.is_file, (Path(f"{path}.csv"), Path(f"{path}.npz"))))
        if len(beside) != 1:
            raise InputError("there is no such file, and no chain with this root")
        path = beside[0]
    return _read_file(path)


def _read_several(names: Sequence[str]) -> Table:
    """Chains are numbered by their place in the list, from 1."""
    if len({expanded(name).resolve() for name in names}) != max(len(names), 1):
        raise InputError("a list of chains must name each of them once")
    table = Table.joined({number: read_table(name) for number, name in enumerate(names, start=1)})
    return replace(table, others=None)


def _cosmosis_chains(path: Path) -> list[str]:
    """ROOT_1.txt is GetDist's name too, so only their headers tell."""
    if path.is_file() or not (folder := path if path.is_dir() else path.parent).is_dir():
        return []
    root = ".+?" if path.is_dir() else re.escape(path.name)
    found = [re.fullmatch(rf"({root})(?:_(\d+))?\.txt", name) for name in os.listdir(folder)]  # noqa: PTH208
    ours = [m for m in found if m and cosmosis.header_line(folder / m[0]) is not None]
    if len(roots := sorted({m[1] for m in ours})) > 1:
        raise InputError(f"name a file or a root in this folder, which holds {', '.join(roots)}")
    return [str(folder / m[0]) for m in sorted(ours, key=lambda m: int(m[2] or 0))]


def _read_file(path: Path) -> Table:
    for suffix, read in _BY_SUFFIX.items():
        if path.name.lower().endswith(suffix):
            return read(path)
    with path.open("rb") as file:
        start = file.read(4096)
    if start.startswith(hdf5.SIGNATURE):
        return hdf5.read(path)
    if b"\0" in start and not start.startswith((b"\xff\xfe", b"\xfe\xff")):
        raise InputError("it is neither a text table, nor an .npz, .npy, JSON or HDF5 file")
    if files := stan.chain_files(path):
        return stan.read(files)
    for read_if_ours in (cosmosis.read, samplers.read_anesthetic_csv):
        if (table := read_if_ours(path)) is not None:
            return table
    return plain.read_text(path)

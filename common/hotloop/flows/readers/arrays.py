"""Named arrays, from an .npz file or a dict: a matrix of samples, or one for each variable."""

import math
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from hotloop.flows.readers.table import MAX_NUMBERS, Table, is_bookkeeping, named, numbered
from hotloop.inputs import InputError
from hotloop.reading import match_name, open_npz

NAMES_ARRAYS = "names", "params", "columns", "param_names", "paramnames", "parameters"

Shapes = Mapping[str, tuple[int, ...]]
Read = Callable[[str], NDArray[Any]]  # an array that is not needed is never read


def read_npz(path: Path) -> Table:
    with open_npz(path, MAX_NUMBERS) as archive:
        shapes = {name: archive.header(name)[0] for name in archive.names}
        return table_of(shapes, lambda name: archive.read(name, text=len(shapes[name]) < 2))


def read_npy(path: Path) -> Table:
    try:
        array = npy.open_memmap(path, "r")
    except (ValueError, EOFError) as error:
        raise InputError(f"it is not a readable .npy file of numbers ({error})") from error
    return from_array(array)


def from_array(array: NDArray[Any]) -> Table:
    if array.dtype.names:
        return from_arrays({name: array[name] for name in array.dtype.names})
    if array.dtype.kind not in "biuf":
        raise InputError(f"the samples must be real numbers, not {array.dtype}")
    return from_arrays({"x0" if array.ndim < 2 else "samples": array})


def from_arrays(arrays: Mapping[str, NDArray[Any]]) -> Table:
    return table_of({name: x.shape for name, x in arrays.items()}, arrays.__getitem__)


def table_of(shapes: Shapes, read: Read) -> Table:
    require_small(shapes)
    if matrix := _the_matrix(shapes):
        table, used = _from_matrix(matrix, shapes, read)
    else:
        table, used = from_variables(shapes, read, _sample_axes(shapes))
    if not table.columns:
        raise InputError("it holds no samples")
    for name in (unused := [name for name in shapes if name not in used]):
        if len(shapes[name]) == 1 and (shapes[name][0] > 100 or "weight" in name.lower()):
            raise InputError(
                f"{name} has {shapes[name][0]:,} rows, but the samples have {len(table):,}"
            )
    if unused:
        table.notes.append(f"Not read, as they have no row for each sample: {', '.join(unused)}.")
    return table


def require_small(shapes: Shapes) -> None:
    if sum(map(math.prod, shapes.values())) > MAX_NUMBERS:
        raise InputError(f"it holds more than the limit of {MAX_NUMBERS:,} numbers")


def from_variables(shapes: Shapes, read: Read, axes: tuple[int, ...]) -> tuple[Table, list[str]]:
    """As NumPyro has them. `axes` are (rows,) or (chains, draws). Also gives the names used."""
    used = [name for name, shape in shapes.items() if shape[: len(axes)] == axes]
    table = Table({})
    for name in used:
        own = () if (rest := shapes[name][len(axes) :]) == (1,) else rest
        elements = [f"{name}[{','.join(map(str, at))}]" if at else name for at in np.ndindex(own)]
        table.columns |= named(elements, list(read(name).reshape(math.prod(axes), -1).T))
        if len(own) == 1 and not table.aliases:  # the names that a lone matrix has
            table.aliases = dict(zip(numbered(own[0]), elements, strict=True))
    if len(axes) == 2:
        table.columns["chain"] = np.arange(1, axes[0] + 1).repeat(axes[1])
    return table, used


def _the_matrix(shapes: Shapes) -> str | None:
    """The array that holds all parameters, if one does."""
    matrices = [name for name, shape in shapes.items() if shape[1:] not in ((), (1,))]
    if (samples := match_name("samples", shapes)) and len(shapes[samples]) > 1:
        return samples
    if chain := match_name("chain", matrices):
        return chain
    if len(matrices) != 1 or len(shapes[matrices[0]]) > 3:
        return None
    rows = max(shapes[matrices[0]])
    others = [n for n, s in shapes.items() if s in ((rows,), (rows, 1)) and not is_bookkeeping(n)]
    is_a_variable = others and shapes[matrices[0]][0] == rows and not _names_array(shapes)
    return None if is_a_variable else matrices[0]


def _sample_axes(shapes: Shapes) -> tuple[int, ...]:
    """There are more draws than chains, and more rows than elements in a variable."""
    arrays = [shape for shape in shapes.values() if shape]
    if not arrays:
        return (0,)
    longest = max(map(max, arrays))
    leading = [s[: s.index(longest) + 1] for s in arrays if longest in s[:2]]
    return Counter(leading).most_common(1)[0][0] if leading else (longest,)


def _from_matrix(name: str, shapes: Shapes, read: Read) -> tuple[Table, list[str]]:
    if len(shapes[name]) > 3:
        raise InputError(f"{name} should have a row for each sample, not the shape {shapes[name]}")
    matrix, walkers, notes = read(name), {}, []
    if matrix.ndim == 3:  # as from emcee. There are more steps than walkers
        matrix = matrix.swapaxes(0, 1) if len(matrix) > matrix.shape[1] else matrix
        walkers["chain"] = np.arange(1, len(matrix) + 1).repeat(matrix.shape[1])
        matrix = matrix.reshape(-1, matrix.shape[2])
    if len(matrix) < matrix.shape[1]:  # there are always more samples than parameters
        matrix = matrix.T
        notes.append(f"Each row of {name} was taken as a parameter, and each column as a sample.")
    names, used = numbered(matrix.shape[1]), [name]
    if found := _names_array(shapes):
        names, used = read(found).astype(str).ravel().tolist(), [name, found]
        if len(names) != matrix.shape[1]:
            raise InputError(f"{found} has {len(names)} names for {matrix.shape[1]} columns")

    rows = len(matrix)
    beside = [n for n, shape in shapes.items() if n != name and shape in ((rows,), (rows, 1))]
    columns = named(names, list(matrix.T)) | walkers | {n: read(n).ravel() for n in beside}
    derived = [n for n in beside if n not in names]
    if spare := [n for n in derived if not is_bookkeeping(n)]:
        notes.append(f"Beside {name}, and fitted only if params names them: {', '.join(spare)}.")
    return Table(columns, derived=set(derived), notes=notes), used + beside


def _names_array(shapes: Shapes) -> str | None:
    found = filter(None, (match_name(name, shapes) for name in NAMES_ARRAYS))
    return next((name for name in found if len(shapes[name]) == 1), None)

"""GOMC's free-energy files, by alchemlyb's parser."""

import re
from collections.abc import Iterable
from pathlib import Path

from hotloop.inputs import InputError
from hotloop.mbar.frames.file_names import CHOOSE
from hotloop.mbar.readers.outputs import Output
from hotloop.mbar.readers.tables import as_output

_LAMBDAS = r"\([-.,\d]+\)"


def parse(name: str, path: Path, lines: Iterable[str], temperature: float) -> list[Output]:
    """One output with the energies and one with dH/dλ, as far as the file has them."""
    # alchemlyb passes parts of these lines to eval(), so they may hold nothing but numbers.
    for line in lines:
        codes = [word.partition("->")[2][:-1] for word in line.split() if "DelE" in word]
        if "#" in line and "State" in line:
            codes.append(line.strip().rpartition(" = ")[2])
        if not all(re.fullmatch(_LAMBDAS, code) for code in codes):
            raise InputError(f"{name} has a header line that GOMC does not write: {line[:200]}")
    try:
        from alchemlyb.parsing import gomc
    except ImportError as error:
        raise InputError("reading GOMC output needs alchemlyb: pip install alchemlyb") from error
    try:
        found = gomc.extract(str(path), T=temperature)
    except Exception as error:  # whatever a damaged file makes the parser do
        cause = error or type(error).__name__
        raise InputError(f"alchemlyb cannot read {name}: {cause}") from error
    tables = [table for table in found.values() if table is not None and len(table)]
    if not tables:
        raise InputError(f"{name} holds no energies and no dH/dλ. {CHOOSE}")
    return [as_output(name, table) for table in tables]

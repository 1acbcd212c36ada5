"""CosmoSIS's text output, whose comments hold its settings, ranges and priors."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from hotloop.flows.priors import Prior
from hotloop.flows.readers import checks
from hotloop.flows.readers.plain import frame_below, separator_of
from hotloop.flows.readers.table import Table, columns_of, named
from hotloop.inputs import InputError
from hotloop.reading import first_lines, open_text, split_cells

_HEADER = re.compile(r'[" ]*#(?=.*\w--\w).*\b(post|like)\b', re.IGNORECASE)
_OWN = "prior", "like", "post", "weight", "log_weight", "old_weight", "old_log_weight", "old_post"


def read(path: Path) -> Table | None:
    """None for any other table. This one has a header such as `#section--name prior post`."""
    with open_text(path) as file:
        lines = list(first_lines(file))
        at = next((i for i, x in enumerate(lines) if _HEADER.match(x)), None)
        if at is None:
            return None
        comments = [line.strip('" ;,\t\r\n') for line in (*lines, *file) if "#" in line[:3]]
    separator = separator_of(lines[at])
    header = [name.strip("# ").lower() for name in split_cells(lines[at].strip(), separator)]
    frame = frame_below(path, at + 1, header, " " if separator == "\t" else separator)
    settings = dict(re.findall(r"(?m)^#\s*(\w+)\s*=\s*([^\s#]+)", "\n".join(comments).lower()))
    try:
        table = _table(frame.tail(int(settings.get("nsample", len(frame)))), settings)
        _add_priors(table, _ini(comments, "VALUES"), _ini(comments, "PRIORS"))
    except (ValueError, IndexError) as error:
        raise InputError(f"CosmoSIS's comments in it cannot be read: {error}") from error
    return table


def _table(frame: Any, settings: dict[str, str]) -> Table:
    """A nested sampler writes its rows again and again, so `frame` is only the last of them."""
    names = list(frame.columns)
    columns = named(names, columns_of(frame))
    own = {name: checks.numbers(columns[name]) for name in _OWN if name in columns}
    parameters = [name for name in names if name not in own]
    outputs = parameters[int(settings.get("n_varied", len(parameters))) :]
    table = Table(columns, derived={*outputs, *own})
    short = [name.partition("--")[2] for name in names]
    table.aliases = {s: name for s, name in zip(short, names, strict=True) if short.count(s) == 1}

    log_weights = own.get("log_weight", np.zeros(len(table))) + own.get("old_log_weight", 0)
    log_weights = np.where(np.isnan(log_weights), -np.inf, log_weights)  # a failed likelihood
    importance = np.exp(log_weights - log_weights.max())
    table.weights = own["weight"] if "weight" in own else importance * own.get("old_weight", 1)
    if "like" in own or {"post", "prior"} <= own.keys():
        columns["logL"] = own["like"] if "like" in own else own["post"] - own["prior"]
    if "walkers" in settings:
        columns["walker"] = 1 + np.arange(len(table)) % int(settings["walkers"])
    if "log_z" in settings:
        table.log_evidence = float(settings["log_z"])
        table.log_evidence_error = float(settings.get("log_z_error", 0)) or None
    return table


def _ini(comments: list[str], part: str) -> dict[str, list[str]]:
    """The words of each entry in a quoted ini file, by the name of its column."""
    text = "\n".join(line.lstrip("# ") for line in comments).lower()
    quoted = re.search(f"start_of_{part}_ini(.*?)end_of_{part}_ini".lower(), text, re.S)
    sections = re.split(r"(?m)^\[(.+)\]$", quoted[1] if quoted else "")[1:]
    return {
        f"{section}--{key}": value.split()
        for section, entries in zip(sections[::2], sections[1::2], strict=True)
        for key, value in re.findall(r"(?m)^(\w+)\s*[=:]([^;#\n]*)", entries)
    }


def _add_priors(table: Table, values: dict[str, list[str]], priors: dict[str, list[str]]) -> None:
    for name in table.columns:
        if len(words := values.get(name, [])) != 3:  # min, start and max
            continue
        low, high = float(words[0]), float(words[2])
        kind, *arguments = priors.get(name, ["uniform", words[0], words[2]])
        prior: dict[str, Any] = {"dist": "unknown"}
        if kind.startswith(("gau", "nor")):
            prior = {"mean": arguments[0], "std": arguments[1]}
        elif kind.startswith("exp"):
            prior = {"dist": "expon", "scale": arguments[0]}
        elif kind.startswith(("uni", "one")):
            prior = {"dist": "uniform" if kind.startswith("uni") else "loguniform"}
            low, high = max(low, float(arguments[0])), min(high, float(arguments[1]))
        table.priors[name] = Prior.model_validate(prior | {"min": low, "max": high})

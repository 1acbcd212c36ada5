"""CosmoSIS's text output, whose comments hold its sampler, settings, ranges and priors."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from hotloop.flows.backend import Floats
from hotloop.flows.priors import Prior
from hotloop.flows.readers import checks, grids
from hotloop.flows.readers.plain import frame_below, separator_of
from hotloop.flows.readers.table import Table, columns_of
from hotloop.inputs import InputError
from hotloop.reading import first_lines, open_text, split_cells

_HEADER = re.compile(r'[" ]*#(?=.*\w--\w).*\b(post|like|distance)\b', re.IGNORECASE)
_NO_SAMPLES = "list", "star", "test", "fisher", "maxlike", "pmaxlike", "gridmax", "minuit"
_WEIGHTED = "dynesty", "importance", "multinest", "nautilus", "pmc", "polychord"


def header_line(path: Path) -> int | None:
    """Of a header such as `#section--name prior post`."""
    with open_text(path) as file:
        return next((i for i, x in enumerate(first_lines(file)) if _HEADER.match(x)), None)


def read(path: Path) -> Table | None:
    """None for any other table."""
    if (at := header_line(path)) is None:
        return None
    with open_text(path) as file:
        lines = list(first_lines(file))
        comments = [line.strip('" ;,\t\r\n') for line in (*lines, *file) if "#" in line[:3]]
    separator = separator_of(lines[at])
    header = [name.strip("# ").lower() for name in split_cells(lines[at].strip(), separator)]
    frame = frame_below(path, at + 1, header, " " if separator == "\t" else separator)
    settings = dict(re.findall(r"(?m)^#\s*(\w+)\s*=\s*([^\s#]+)", "\n".join(comments).lower()))
    if (sampler := settings.get("sampler")) in _NO_SAMPLES:
        raise InputError(f"CosmoSIS's {sampler} sampler draws no samples of the posterior")
    if sampler in _WEIGHTED and not {"weight", "log_weight"} & set(header):
        raise InputError(f"CosmoSIS's {sampler} sampler weights its rows, and no column has that")
    try:
        # A nested sampler writes its rows again and again, and only the last of them count.
        table = _table(frame.tail(int(settings.get("nsample", len(frame)))), settings)
        _add_priors(table, _ini(comments, "VALUES"), _ini(comments, "PRIORS"))
    except (ValueError, IndexError, KeyError) as error:
        raise InputError(f"CosmoSIS's comments in it cannot be read: {error}") from error
    return grids.spread(table) if sampler in ("grid", "snake") else table


def _table(frame: Any, settings: dict[str, str]) -> Table:
    """Importance sampling repeats the old run's columns: the last of a name is the new one."""
    pairs = list(zip(frame.columns, columns_of(frame), strict=True))
    columns = {name: column for name, column in pairs if name}
    own = [(name, checks.numbers(x)) for name, x in pairs if "--" not in name]
    last, parameters = dict(own), [name for name in columns if "--" in name]
    varied = parameters[: int(settings.get("n_varied", len(parameters)))]
    table = Table(columns, parameters=set(parameters), derived=columns.keys() - set(varied))
    short = [name.partition("--")[2] for name in parameters]
    table.aliases = {s: n for s, n in zip(short, parameters, strict=True) if short.count(s) == 1}

    sampler, log_weights = settings.get("sampler"), np.zeros(len(table))
    if settings.get("add_to_likelihood") != "true":  # or its posterior has the prior twice
        if "post" in last and "prior" in last:
            with np.errstate(invalid="ignore"):
                columns["logL"] = last["post"] - last["prior"]
        elif "like" in last:
            columns["logL"] = last["like"]
    if sampler in ("grid", "snake", "apriori"):
        columns.setdefault("post", columns["logL"])  # an old file's `like` is its posterior
        table.derived.add("post")
        log_weights += columns["logL" if sampler == "apriori" else "post"]
    log_weights += sum(x for name, x in own if name.endswith("log_weight"))
    log_weights = np.where(np.isnan(log_weights), -np.inf, log_weights)  # a failed likelihood
    factors: list[Floats] = [x for name, x in own if name in ("weight", "old_weight")]
    table.weights = np.prod([np.exp(log_weights - log_weights.max()), *factors], axis=0)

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
        if len(words := values.get(name, [])) not in (2, 3):  # min, perhaps a start, and max
            continue
        low, high = float(words[0]), float(words[-1])
        kind, *arguments = priors.get(name, ["uniform", words[0], words[-1]])
        prior: dict[str, Any] = {"dist": "unknown"}
        if kind.startswith(("gau", "nor")):
            prior = {"mean": arguments[0], "std": arguments[1]}
        elif kind.startswith("exp"):
            prior = {"dist": "expon", "scale": arguments[0]}
        elif kind.startswith(("uni", "one")):
            prior = {"dist": "uniform" if kind.startswith("uni") else "loguniform"}
            low, high = max(low, float(arguments[0])), min(high, float(arguments[1]))
        table.priors[name] = Prior.model_validate(prior | {"min": low, "max": high})

"""bilby's results, as JSON or HDF5. Its own reader imports and evaluates what a file names."""

import ast
import gzip
import json
import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from hotloop.flows.priors import Prior
from hotloop.flows.readers import arrays
from hotloop.flows.readers.table import Table
from hotloop.inputs import InputError, first_line
from hotloop.reading import MAX_WHOLE_TEXT_BYTES

_MASSES = "chirp_mass", "mass_ratio"
_DISTANCES = {"UniformSourceFrame": "source_frame", "UniformComovingVolume": "comoving_volume"}
_KEYS = (
    *("search_parameter_keys", "priors", "use_ratio"),
    *("log_evidence", "log_evidence_err", "log_noise_evidence"),
)


def read_json(path: Path) -> Table:
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
            if len(text := file.read(MAX_WHOLE_TEXT_BYTES + 1)) > MAX_WHOLE_TEXT_BYTES:
                raise InputError(f"it is over the limit of {MAX_WHOLE_TEXT_BYTES // 2**30} GiB")
        result = json.loads(text)
        content = result["posterior"].get("content", result["posterior"])
        columns = {name: _array(x) for name, x in content.items()}
    except InputError:
        raise
    except (ValueError, EOFError, gzip.BadGzipFile, RecursionError) as error:
        raise InputError(f"it is not readable JSON ({first_line(error)})") from error
    except (KeyError, TypeError, AttributeError) as error:
        raise InputError("it is JSON, but not a result of bilby's: it has no posterior") from error
    return _table(columns, result)


def from_hdf5(file: Any) -> Table:
    posterior = {name: x for name, x in file["posterior"].items() if hasattr(x, "shape")}
    arrays.require_small({name: x.shape for name, x in posterior.items()})
    result = {key: _plain(file[key][()]) for key in _KEYS if hasattr(file.get(key), "shape")}
    if isinstance(result.get("priors"), str):
        result["priors"] = json.loads(result["priors"])
    return _table({name: np.asarray(x) for name, x in posterior.items()}, result)


def _table(columns: dict[str, Any], result: Mapping[str, Any]) -> Table:
    sampled = [name for name in result.get("search_parameter_keys") or () if name in columns]
    table = arrays.from_arrays({name: columns[name] for name in sampled} | columns)
    if sampled:
        table.parameters |= set(sampled)
        table.derived |= set(table.columns) - set(sampled)
    table.weights = np.ones(len(table))
    if math.isfinite(log_evidence := _number(result.get("log_evidence"))):
        table.log_evidence = log_evidence
        error = _number(result.get("log_evidence_err"))
        table.log_evidence_error = error if math.isfinite(error) else None
    elif result.get("use_ratio") and "log_likelihood" in table.columns:
        noise = _number(result.get("log_noise_evidence"))
        table.columns["log_likelihood"] = table.columns["log_likelihood"] + np.nan_to_num(noise)

    priors, limits = result.get("priors"), {}
    for name, entry in priors.items() if isinstance(priors, Mapping) else ():
        kind, arguments = _call(entry)
        if kind == "Constraint":
            limits[name] = _number(arguments.get("minimum")), _number(arguments.get("maximum"))
        elif name in table.columns:
            try:
                table.priors[name] = Prior.model_validate(_prior(kind, arguments))
            except (ValueError, KeyError, TypeError):  # such as a fixed value
                table.priors[name] = Prior()
            if isinstance(label := arguments.get("latex_label"), str) and label.count("$") == 2:
                table.latex[name] = label.split("$")[1]
    _add_constraints(table, limits)
    return table


def _add_constraints(table: Table, limits: Mapping[str, tuple[float, float]]) -> None:
    """What those on a binary's masses leave of its prior can be worked out."""
    pair = [table.priors.get(name, Prior()) for name in _MASSES]
    share = None
    if (
        limits
        and limits.keys() <= {"mass_1", "mass_2", "total_mass"}
        and all(p.known for p in pair)
    ):
        chirp, ratio = np.meshgrid(*(p.quantile((np.arange(1000) + 0.5) / 1000) for p in pair))
        first = chirp * (1 + ratio) ** 0.2 / ratio**0.6
        masses = {"mass_1": first, "mass_2": first * ratio, "total_mass": first * (1 + ratio)}
        inside = [
            (low < masses[name]) & (masses[name] < high) for name, (low, high) in limits.items()
        ]
        share = float(np.all(inside, axis=0).mean())
    if share != 1:
        table.cuts += [f"bilby has a constraint on {name}" for name in limits]
        table.prior_share = (set(_MASSES), share) if share else None


def _call(entry: Any) -> tuple[str, Mapping[str, Any]]:
    """A prior's class and its arguments, from a dict or from text such as `Uniform(minimum=0)`."""
    if isinstance(entry, Mapping):
        return str(entry.get("__name__")), entry.get("kwargs") or {}
    try:
        call: Any = ast.parse(str(entry), mode="eval").body
        arguments = {keyword.arg: _literal(keyword.value) for keyword in call.keywords}
    except (SyntaxError, ValueError, AttributeError, RecursionError):
        return "", {}
    return ast.unparse(call.func).rpartition(".")[2], arguments


def _literal(node: ast.expr) -> Any:
    """Or its text, as for a prior within a prior."""
    try:
        return ast.literal_eval(node)
    except ValueError:
        return ast.unparse(node)


def _prior(kind: str, given: Mapping[str, Any]) -> dict[str, Any]:
    low, high = given.get("minimum"), given.get("maximum")
    prior: dict[str, Any] = {"dist": "unknown"}
    if kind == "Uniform" or (kind == "PowerLaw" and given["alpha"] == 0):
        prior = {"dist": "uniform"}
    elif kind == "LogUniform" or (kind == "PowerLaw" and given["alpha"] == -1):
        prior = {"dist": "loguniform"}
    elif kind == "PowerLaw" and given["alpha"] > -1:
        prior = {"dist": "powerlaw", "a": given["alpha"] + 1, "scale": high}
    elif kind in ("Gaussian", "Normal", "TruncatedGaussian", "TruncatedNormal"):
        prior = {"mean": given["mu"], "std": given["sigma"]}
    elif kind in ("Sine", "Cosine"):  # SciPy's anglit is half a period of the cosine
        prior = {"dist": "anglit", "loc": math.pi / 2 if kind == "Sine" else 0, "scale": 2}
    elif kind == "Beta":
        prior = {"dist": "beta", "a": given["alpha"], "b": given["beta"]}
    elif kind == "UniformInComponentsChirpMass":
        prior = {"dist": "powerlaw", "a": 2, "scale": high}
    elif kind == "UniformInComponentsMassRatio" and not given.get("equal_mass"):
        prior = {"dist": "mass_ratio", "scale": 1}
    elif kind in _DISTANCES and _is_planck_15_distance(given):
        prior = {"dist": _DISTANCES[kind]}
    elif kind == "AlignedSpin":
        (size, sizes), (tilt, tilts) = _call(given["a_prior"]), _call(given["z_prior"])
        ends = sizes["minimum"], tilts["minimum"], tilts["maximum"]
        if (size, tilt, *ends) == ("Uniform", "Uniform", 0, -1, 1):
            prior = {"dist": "aligned_spin", "scale": sizes["maximum"]}
    return prior | {
        "min": low,
        "max": high,
        "periodic": "periodic" in str(given.get("boundary")).lower(),
    }


def _is_planck_15_distance(given: Mapping[str, Any]) -> bool:
    """Which is bilby's default."""
    cosmology = given.get("cosmology")
    is_default = cosmology is None or re.search(r"Planck15\b", str(cosmology))
    return (
        bool(is_default)
        and given.get("name") == "luminosity_distance"
        and "Gpc" not in str(given.get("unit"))
    )


def _array(value: Any) -> Any:
    return np.asarray(value["content"] if isinstance(value, Mapping) else value)


def _number(value: Any) -> float:
    return float(value) if isinstance(value, int | float) else math.nan


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return list(map(_plain, value))
    value = value.item() if isinstance(value, np.generic) else value
    return value.decode(errors="replace") if isinstance(value, bytes) else value

"""What the files beside a chain declare: which parameters were sampled, and under what priors."""

import ast
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from hotloop.flows.priors import Prior
from hotloop.flows.readers.table import Table
from hotloop.inputs import InputError
from hotloop.reading import open_text


def add_declarations(table: Table, root: Path) -> None:
    """A later file overrules an earlier one."""
    readers = {
        root.with_name("log.param"): _montepython,
        Path(f"{root}.paramnames"): _paramnames,
        Path(f"{root}.ranges"): _ranges,
        Path(f"{root}.inputparams"): _cosmomc,
        Path(f"{root}.updated.yaml"): _cobaya,
    }
    for path, read in readers.items():
        try:
            if path.is_file():
                read(table, path)
        except (ValueError, TypeError, AttributeError, SyntaxError, yaml.YAMLError) as error:
            raise InputError(
                f"{path.name} cannot be read: {' '.join(str(error).split())}"
            ) from error


def _paramnames(table: Table, path: Path) -> None:
    from getdist import ParamNames

    table.derived |= set(ParamNames(str(path)).getDerivedNames())


def _ranges(table: Table, path: Path) -> None:
    from getdist.parampriors import ParamBounds

    bounds = ParamBounds(str(path))
    for name in bounds.names:
        _assume_uniform(table, name, bounds.getLower(name), bounds.getUpper(name), path)


def _montepython(table: Table, path: Path) -> None:
    """log.param is Python. Only its lists, [start, min, max, step, scale, role], are read."""
    for name, entry in re.findall(r"(?m)^data\.parameters\[(.+?)\]\s*=\s*(\[.*?\])", _text(path)):
        name, (_, low, high, _, _, role, *_) = ast.literal_eval(name), ast.literal_eval(entry)
        name = name.replace("*", "")  # as anesthetic has it
        low, high = (None if end == -1 and isinstance(end, int) else end for end in (low, high))
        _assume_uniform(table, name, low, high, path)
        if role.startswith("derived"):
            table.derived.add(name)


def _cosmomc(table: Table, path: Path) -> None:
    for name, mean, std in re.findall(
        r"(?m)^\s*prior\[(\w+)\]\s*=\s*(\S+)[ \t]+(\S+)", _text(path)
    ):
        gaussian = Prior(mean=float(mean), std=float(std))
        table.priors[name] = gaussian.within(table.priors.get(name, Prior()))
        table.assumed.pop(name, None)


class _Loader(yaml.SafeLoader):  # type: ignore[misc]
    """Reads Cobaya's Python objects as None."""


_Loader.add_multi_constructor("", lambda *_: None)


def _cobaya(table: Table, path: Path) -> None:
    info = yaml.load(_text(path), _Loader)
    added = (info.get("post") or {}).get("add") or {}
    params = dict(info.get("params"))
    for name, changes in (added.get("params") or {}).items():
        params[name] = (
            {**(params.get(name) or {}), **changes} if isinstance(changes, dict) else None
        )
    for name in table.columns:
        entry = params[name] if isinstance(params.get(name), Mapping) else {}
        table.assumed.pop(name, None)
        if "prior" in entry:
            table.priors[name] = _cobaya_prior(entry["prior"])
        else:
            table.derived.add(name)
            ends = {end: float(entry[end]) for end in ("min", "max") if entry.get(end) is not None}
            table.priors[name] = Prior.model_validate({"dist": "unknown", **ends})
    if external := [*(info.get("prior") or {}), *(added.get("prior") or {})]:
        table.warnings.append(f"KL and BMD leave out the external priors: {', '.join(external)}")
    sampler = (info.get("sampler") or {}).get("mcmc") or {}
    if "post" not in info and float(sampler.get("temperature") or 1) != 1:
        table.warnings.append("the chain was run at a raised temperature, and is fitted as it is")


def _cobaya_prior(entry: Any) -> Prior:
    """`[min, max]`, or a distribution of scipy.stats."""
    from scipy import stats

    given = dict(entry if isinstance(entry, Mapping) else zip(("min", "max"), entry, strict=True))
    dist, _ = given.pop("dist", "uniform"), given.pop("periodic", None)
    numbers = {key: float(value) for key, value in given.items()}
    if "min" in numbers and "max" in numbers:
        low, high = numbers["min"], numbers["max"]
    elif isinstance(family := getattr(stats, dist, None), stats.rv_continuous):
        low, high = family.support(**numbers)
    else:
        return Prior()
    if dist in ("norm", "halfnorm", "truncnorm") and ("min" not in numbers or "scale" in numbers):
        return Prior(min=low, max=high, mean=numbers.get("loc", 0), std=numbers.get("scale", 1))
    known = dist in ("uniform", "loguniform") and (dist == "uniform" or not numbers.get("loc"))
    return Prior(dist=dist if known else "unknown", min=low, max=high)


def _assume_uniform(table: Table, name: str, low: Any, high: Any, path: Path) -> None:
    if name in table.columns and low != high:  # equal ends mark a fixed parameter
        table.priors[name] = Prior(min=low, max=high)
        table.assumed[name] = path.name


def _text(path: Path) -> str:
    with open_text(path) as file:
        return file.read()

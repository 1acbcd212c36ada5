"""What the files beside a chain declare: which parameters were sampled, and under what priors."""

import ast
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import yaml

from hotloop.flows.priors import Prior
from hotloop.flows.readers.table import Table
from hotloop.inputs import InputError
from hotloop.reading import open_text


def add_declarations(table: Table, root: Path) -> None:
    """A later file overrules an earlier one."""
    readers: dict[Path, Callable[[Table, Path], None]] = {
        root.with_name("log.param"): _montepython,
        Path(f"{root}.paramnames"): _paramnames,
        Path(f"{root}.ranges"): _ranges,
        Path(f"{root}.inputparams"): _cosmomc,
        Path(f"{root}.properties.ini"): _temperature,
        Path(f"{root}.updated.yaml"): lambda table, path: add_cobaya(table, _yaml(path)),
    }
    for path, read in readers.items():
        try:
            if path.is_file():
                read(table, path)
        except (ValueError, TypeError, AttributeError, SyntaxError, yaml.YAMLError) as error:
            raise InputError(
                f"{path.name} cannot be read: {' '.join(str(error).split())}"
            ) from error


def add_getdist_names(table: Table, names: Any) -> None:
    table.derived |= set(names.getDerivedNames())
    table.latex |= {name.name: name.label for name in names.names if name.label}


def add_getdist_ranges(table: Table, bounds: Any, source: str) -> None:
    for name in bounds.names:
        ends = bounds.getLower(name), bounds.getUpper(name)
        _assume_uniform(table, name, *ends, source, periodic=name in bounds.periodic)


def _paramnames(table: Table, path: Path) -> None:
    from getdist import ParamNames

    add_getdist_names(table, ParamNames(str(path)))


def _ranges(table: Table, path: Path) -> None:
    from getdist.parampriors import ParamBounds

    add_getdist_ranges(table, ParamBounds(str(path)), path.name)


def _montepython(table: Table, path: Path) -> None:
    """log.param is Python. Only its lists, [start, min, max, step, scale, role], are read."""
    for name, entry in re.findall(r"(?m)^data\.parameters\[(.+?)\]\s*=\s*(\[.*?\])", _text(path)):
        name, (_, low, high, _, _, role, *_) = ast.literal_eval(name), ast.literal_eval(entry)
        name = name.replace("*", "")  # as anesthetic has it
        low, high = (None if end == -1 and isinstance(end, int) else end for end in (low, high))
        _assume_uniform(table, name, low, high, path.name)
        if role.startswith("derived"):
            table.derived.add(name)


def _cosmomc(table: Table, path: Path) -> None:
    for name, mean, std in re.findall(
        r"(?m)^\s*prior\[(\w+)\]\s*=\s*(\S+)[ \t]+(\S+)", _text(path)
    ):
        gaussian = Prior(mean=float(mean), std=float(std))
        table.priors[name] = gaussian.within(table.priors.get(name, Prior()))
        table.assumed.pop(name, None)
    _temperature(table, path)


def _temperature(table: Table, path: Path) -> None:
    if found := re.search(r"(?m)^\s*temperature\s*=\s*(\S+)", _text(path)):
        table.temperature = float(found[1])


class _Loader(yaml.SafeLoader):  # type: ignore[misc]
    """Reads Cobaya's Python objects as None."""


_Loader.add_multi_constructor("", lambda *_: None)


def _yaml(path: Path) -> Any:
    return yaml.load(_text(path), _Loader)


def add_cobaya(table: Table, info: Mapping[str, Any]) -> None:
    added = (info.get("post") or {}).get("add") or {}
    params = dict(info.get("params") or {})
    for name, changes in (added.get("params") or {}).items():
        params[name] = (
            {**(params.get(name) or {}), **changes} if isinstance(changes, dict) else None
        )
    for name in table.columns:
        entry = params[name] if isinstance(params.get(name), Mapping) else {}
        table.assumed.pop(name, None)
        if entry.get("latex"):
            table.latex[name] = str(entry["latex"])
        if "prior" in entry:
            prior = _cobaya_prior(entry["prior"])
        else:
            table.derived.add(name)
            ends = {end: float(entry[end]) for end in ("min", "max") if entry.get(end) is not None}
            prior = Prior.model_validate({"dist": "unknown", **ends})
        periodic = prior.periodic or bool(entry.get("periodic"))
        table.priors[name] = prior.model_copy(update={"periodic": periodic})
    if external := [*(info.get("prior") or {}), *(added.get("prior") or {})]:
        table.cuts.append(f"Cobaya has external priors ({', '.join(external)})")
    sampler = (info.get("sampler") or {}).get("mcmc") or {}
    if "post" not in info:  # which cools a chain itself
        table.temperature = float(sampler.get("temperature") or 1)


def _cobaya_prior(entry: Any) -> Prior:
    """`[min, max]`, or a distribution of scipy.stats."""
    given = dict(entry if isinstance(entry, Mapping) else zip(("min", "max"), entry, strict=True))
    dist, has_ends = given.setdefault("dist", "uniform"), {"min", "max"} <= given.keys()
    if has_ends and dist not in ("uniform", "loguniform") and not {"loc", "scale"} & given.keys():
        low, high = float(given.pop("min")), float(given.pop("max"))
        given |= {"loc": low, "scale": high - low}  # as Cobaya takes them, for any distribution
    try:
        return Prior.model_validate(given)
    except ValueError:  # the chain can still be fitted
        return Prior()


def _assume_uniform(
    table: Table, name: str, low: Any, high: Any, source: str, *, periodic: bool = False
) -> None:
    if name in table.columns and low != high:  # equal ends mark a fixed parameter
        table.priors[name] = Prior(min=low, max=high, periodic=periodic)
        table.assumed[name] = source


def _text(path: Path) -> str:
    with open_text(path) as file:
        return file.read()

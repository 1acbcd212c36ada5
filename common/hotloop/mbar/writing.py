"""An outcome into a run's folder: one simulation's files, or the legs' and a folder for each."""

import itertools
import os
import re
import textwrap
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hotloop.mbar.estimators.curves import Total
from hotloop.mbar.outcome import Outcome
from hotloop.mbar.report import plots, tables
from hotloop.mbar.units import kt_in
from hotloop.plots import free_energies
from hotloop.plots.painter import Drawing
from hotloop.run import Recorder


class Row(NamedTuple):
    leg: str
    segment: str
    what: str  # a repeat, their mean, or a component's part of that
    total: Total
    spread: float = np.nan
    estimators: dict[str, Total] | None = None


def write_outcome(outcome: Outcome, run: Recorder) -> None:
    unit, drawings = outcome.calculation.unit, dict[str, Drawing]()
    if only := outcome.only:
        tables.write_tables(only, unit, run.folder)
        run.show(tables.summary(only, unit))
        run.finish(outcome.result(), **plots.drawings(only, unit))
        return

    analyses, scale = outcome.analyses(), kt_in(unit, outcome.temperature)
    for place, analysis in zip(_folders(analyses, run.folder), analyses.values(), strict=True):
        (run.folder / place).mkdir(parents=True, exist_ok=True)
        tables.write_tables(analysis, unit, run.folder / place)
        drawings |= {str(place / k): x for k, x in plots.drawings(analysis, unit).items()}
    rows = _rows(outcome)
    tables.write_csv(run.folder / "legs.csv", _numbers(rows, scale), unit)
    run.show(_summary(outcome, rows, scale))
    panels = []
    for each in outcome.segments:
        shown = each.repeats() if len(each.spread.repeats) > 1 else each.estimators()
        panels.append((each.name, [*shown], scale * np.array([*shown.values(), each.spread.mean])))
    title = f"{_formula(outcome)} = {tables.with_error(outcome.total, scale)} {unit}"
    run.finish(outcome.result(), legs=partial(free_energies.legs, panels, title, unit), **drawings)


def _rows(outcome: Outcome) -> list[Row]:
    rows = []
    for each in outcome.segments:
        row, spread = partial(Row, each.leg, each.segment), each.spread
        if len(spread.repeats) > 1:
            for name, total in each.repeats().items():
                totals = each.analyses[name].totals() if name in each.analyses else None
                rows.append(row(name, total, estimators=totals))
        rows += [row(f"of {name}", total) for name, total in each.subtotals().items()]
        what = "mean" if len(spread.repeats) > 1 else "sum" if each.subtotals() else ""
        rows.append(row(what, spread.mean, spread.deviation, each.estimators()))
    if correction := outcome.calculation.correction:
        rows.append(Row("correction", "", "", Total(correction, 0)))
    return [*rows, Row("total", "", "", outcome.total, outcome.spread, outcome.estimators())]


def _by_estimator(rows: list[Row]) -> dict[str, list[Total]]:
    names = dict.fromkeys(name for row in rows for name in row.estimators or ())
    missing = Total(np.nan, np.nan)
    return {name: [(row.estimators or {}).get(name, missing) for row in rows] for name in names}


def _numbers(rows: list[Row], scale: float) -> dict[str, Any]:
    columns: dict[str, Any] = {key: [getattr(row, key) for row in rows] for key in Row._fields[:3]}
    columns["f"], columns["df"] = scale * np.transpose([row.total for row in rows])
    columns["spread"] = [scale * row.spread for row in rows]
    for name, totals in _by_estimator(rows).items():
        key = re.sub(r"\W+", "_", name.lower())
        columns[f"{key}_f"], columns[f"{key}_df"] = scale * np.transpose(totals)
    return columns


def _summary(outcome: Outcome, rows: list[Row], scale: float) -> str:
    columns: dict[str, list[Any]] = {
        "": [" ".join(filter(None, row[:3])) for row in rows],
        "free energy": [tables.with_error(row.total, scale) for row in rows],
    }
    if not np.isnan(spreads := [scale * row.spread for row in rows]).all():
        columns["spread"] = spreads
    for name, totals in _by_estimator(rows).items():
        columns[name] = [tables.with_error(total, scale) for total in totals]
    lines = [
        f"\nFrom end to end, in {outcome.calculation.unit}:\n",
        tables.table(columns),
        f"\n{_formula(outcome)}: {tables.in_every_unit(outcome.total, outcome.temperature)}",
        *tables.enthalpy_and_entropy(outcome.enthalpy_and_entropy(), outcome.temperature),
        "",
    ]
    for name, analysis in outcome.analyses().items():
        first, last = analysis.ends
        notes = [f"{name or 'It'} runs from {first} to {last}.", *tables.notes(analysis)]
        lines.append(textwrap.fill(" ".join(notes), 100, subsequent_indent="  "))
    return "\n".join(lines) + "\n"


def _formula(outcome: Outcome) -> str:
    legs = dict.fromkeys(segment.leg for segment in outcome.segments)
    correction = " + correction" if outcome.calculation.correction else ""
    return (" - ".join(legs) or "total") + correction


def _folders(names: Iterable[str], folder: Path) -> list[Path]:
    """Within a folder that is new. A name may be any text, even a path."""
    tops = itertools.chain(["legs"], (f"legs-{n}" for n in itertools.count(2)))
    top = next(top for top in tops if not os.path.lexists(folder / top))
    taken: list[str] = []
    for name in names:
        plain = re.sub(r"\W+", "_", name).strip("_")[-100:] or "all"
        while plain.lower() in map(str.lower, taken):
            plain += "_"
        taken.append(plain)
    return [Path(top, name) for name in taken]

"""Rank the runs in a sweep's folder by their objective, as a table and a plot."""

import logging
import math
import os
import statistics
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from tabulate import tabulate

from hotloop.files import require_absent, save_csv, save_figure
from hotloop.inputs import InputError
from hotloop.plots.ranking import plot_ranking
from hotloop.run.changes import is_among
from hotloop.run.folder import CONFIG_FILE, METRICS_FILE, RESULT_FILE, flattened
from hotloop.run.objective import as_shown, metric_of, with_direction
from hotloop.run.results import Result, read_result
from hotloop.run.stored import open_run

MAX_RUNS = 10_000
_NOT_OF_THE_WORK = "resume", "logger", "cluster", "sweep", "checkpoint"

log = logging.getLogger(__name__)


class Entry(NamedTuple):
    name: str
    config: dict[str, Any]
    result: Result | None

    @property
    def stopped(self) -> str:
        return self.result.stopped if self.result else "unfinished"

    @property
    def score(self) -> float:
        """Infinite for a run that did not end well, which cannot be compared."""
        score = self.result.score if self.result else None
        return math.inf if score is None or self.stopped == "interrupted" else score

    @property
    def dropped_at(self) -> float:
        """The step at which successive halving dropped it, or infinity."""
        return self.result.steps if self.result and self.stopped == "dropped" else math.inf


def rank(folder: Path) -> str:
    """Write ranking.csv and ranking.png, and return the tables. Test scores are left out."""
    entries = sorted(_entries(folder), key=lambda entry: _order([entry]))
    names = {e.result.objective.name for e in entries if e.result and e.result.objective}
    if len(names) > 1:
        raise InputError(f"the runs in {folder} have different objectives: {', '.join(names)}")
    if not names:
        log.warning("No run has an objective to be ranked by: see the key `objective`.")
    objective, keys = next(iter(names), "objective"), _varying(entries)

    def header(title: str) -> list[str]:
        return ["rank", "run", *keys, title, "stopped", "at_step", "steps_per_s"]

    rows: list[list[Any]] = [
        [
            place if entry.score < math.inf else None,
            entry.name,
            *(entry.config.get(key) for key in keys),
            as_shown(objective, entry.score) if entry.score < math.inf else None,
            entry.stopped,
            entry.result and entry.result.steps,
            entry.result and entry.result.timing.get("steps_per_s"),
        ]
        for place, entry in enumerate(entries, start=1)
    ]
    if not _is_ranking(folder / "ranking.csv"):
        require_absent(folder, ["ranking.csv", "ranking.png"], "move it, and rank again")
    save_csv([header(metric_of(objective)), *rows], folder / "ranking.csv")
    settings = {key: [entry.config.get(key) for entry in entries] for key in keys}
    settings = settings or {"run": [entry.name for entry in entries]}
    values = [as_shown(objective, entry.score) for entry in entries]
    dropped = [entry.stopped == "dropped" for entry in entries]
    drawing = partial(plot_ranking, settings, values, with_direction(objective), dropped)
    save_figure(drawing, folder / "ranking.png")

    tables = [_table(rows, header(with_direction(objective)))]
    if "seed" in keys:
        tables.append(_over_seeds(entries, [key for key in keys if key != "seed"], objective))
    return "\n\n".join(tables)


def _order(entries: list[Entry]) -> tuple[bool, float, float]:
    """Best first. Scores from different steps do not compare, so the longer lived go first."""
    mean = statistics.fmean(entry.score for entry in entries)
    return mean == math.inf, -min(entry.dropped_at for entry in entries), mean


def _is_ranking(path: Path) -> bool:
    """An earlier one of ours, which the new one replaces."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        header = file.readline(2**20)
    return header.startswith(b"rank,run,") and header.endswith(b",stopped,at_step,steps_per_s\n")


def _entries(root: Path) -> list[Entry]:
    if not root.is_dir():
        raise InputError(f"{root} is not a folder")
    entries = []
    for place, folders, files in os.walk(root):
        folders[:] = sorted((f for f in folders if f[0] != "."), key=lambda f: (len(f), f))
        if CONFIG_FILE in files and {METRICS_FILE, RESULT_FILE} & set(files):
            folder, folders[:] = Path(place), []
            try:
                config = _settings(open_run(folder).config)
                result = read_result(folder) if RESULT_FILE in files else None
                entries.append(Entry(str(folder.relative_to(root)), config, result))
            except InputError as error:
                log.warning("Left out, as %s", error)
        if len(entries) > MAX_RUNS:
            raise InputError(f"{root} holds more than {MAX_RUNS:,} runs")
    if not entries:
        raise InputError(f"there is no run in {root}")
    return entries


def _settings(config: dict[str, Any]) -> dict[str, Any]:
    """Flat, with `model: MLP` for a group's `_target_`."""
    settings = {}
    for key, value in flattened(config).items():
        if key.endswith("._target_"):
            key, value = key.removesuffix("._target_"), str(value).rpartition(".")[2]
        if not is_among(key, _NOT_OF_THE_WORK):
            settings[key] = str(value) if isinstance(value, list) else value
    return settings


def _varying(entries: list[Entry]) -> list[str]:
    """A key that only some choices of a group have, and with one value, says nothing new."""
    values = defaultdict(set)
    for entry in entries:
        for key, value in entry.config.items():
            values[key].add(value)
    return [key for key, seen in values.items() if len(seen) > 1]


def _over_seeds(entries: list[Entry], keys: list[str], objective: str) -> str:
    settings = defaultdict(list)
    for entry in entries:
        settings[tuple(entry.config.get(key) for key in keys)].append(entry)
    rows = []
    for setting, runs in sorted(settings.items(), key=lambda item: _order(item[1])):
        each = [as_shown(objective, run.score) for run in runs]
        mean = statistics.fmean(each) if all(map(math.isfinite, each)) else None
        spread = statistics.stdev(each) if mean is not None and len(each) > 1 else None
        step = min(run.dropped_at for run in runs)
        rows.append([*setting, len(each), mean, spread, step if step < math.inf else None])
    header = [*keys, "seeds", f"mean {metric_of(objective)}", "std", "dropped at"]
    if not any(row[-1] for row in rows):
        header, rows = header[:-1], [row[:-1] for row in rows]
    return _table(rows, header)


def _table(rows: list[list[Any]], header: list[str]) -> str:
    def cell(x: Any) -> Any:
        return (f"{x:,.0f}" if 1e3 <= abs(x) < 1e7 else f"{x:.4g}") if isinstance(x, float) else x

    cells = [list(map(cell, row)) for row in rows]
    return tabulate(cells, header, "pipe", disable_numparse=True, missingval="-")

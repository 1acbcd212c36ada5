"""An analysis as a table to read, and as files for other programs."""

import itertools
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, get_args

import numpy as np
from tabulate import tabulate

from hotloop.files import save_csv
from hotloop.mbar.analysis import GAUSSIAN, Analysis
from hotloop.mbar.energies import Floats
from hotloop.mbar.estimators.curves import Total
from hotloop.mbar.estimators.repeats import Spread
from hotloop.mbar.frames.origins import Origins
from hotloop.mbar.reweighting import MOST_STATES_PAIRED
from hotloop.mbar.units import Unit, kt_in


def summary(analysis: Analysis, unit: Unit) -> str:
    simulation, curve = analysis.simulation, analysis.curve
    temperature, scale = simulation.temperature, kt_in(unit, simulation.temperature)
    by = "" if analysis.estimate else f" by {next(iter(analysis.curves))}"
    lines = [
        f"\nFree energies{by} from state {curve.states[0]}, in {unit}:\n",
        table(_state_columns(analysis, scale)),
    ]
    if simulation.components:
        lines += ["", table(_estimator_columns(analysis, scale))]
    (first, last), total = analysis.ends, in_every_unit(analysis.total, temperature)
    lines.append(f"\nFrom {first} to {last}: {total}")
    if analysis.repeats:
        spread = Spread(analysis.repeats)
        each = ", ".join(f"{scale * repeat.value:.4f}" for repeat in analysis.repeats)
        lines.append(
            f"That is the mean of {len(analysis.repeats)} repeats, {each} {unit}, whose spread is "
            f"{scale * spread.deviation:.4f}."
        )
    lines += enthalpy_and_entropy(analysis.enthalpy_and_entropy(), temperature)
    if analysis.reweighted.perturbed:
        for row, pair in enumerate(zip(*analysis.reweighted.perturbed, strict=True)):
            lines.append(f"To perturbed state {row}: {in_every_unit(Total(*pair), temperature)}")
    if barrier := analysis.reweighted.barrier:
        for well, *height, is_edge in zip(*barrier[1:], strict=True):
            place = "the profile's edge" if is_edge else "the well"
            lines.append(
                f"The barrier at {_place(barrier.top)} is {with_error(Total(*height), scale)} "
                f"{unit} above {place} at {_place(well)}."
            )
    return "\n".join(lines + [textwrap.fill(note, 100) for note in notes(analysis)]) + "\n"


def enthalpy_and_entropy(totals: Mapping[str, Total], temperature: float | None) -> list[str]:
    names = {"enthalpy": "Enthalpy, ΔH", "entropy": "Entropy, TΔS"}
    return [f"{names[key]}: {in_every_unit(total, temperature)}" for key, total in totals.items()]


def notes(analysis: Analysis) -> list[str]:
    simulation = analysis.simulation
    frames, lines = simulation.frames, simulation.notes + analysis.notes
    if simulation.is_open:
        way = "Gauss's rule" if analysis.estimator == GAUSSIAN else "a parabola at each end"
        lines.append(f"The windows stop short of λ = 0 and 1, which {way} reaches.")
    if simulation.components and not simulation.complete:
        lines.append("There is no MBAR, which needs each sample's energy in every state.")
    if frames.dropped:
        lines.append(f"Used {_account(frames)}")
    gradients = simulation.gradients
    if gradients and gradients.origins.dropped != frames.dropped:
        lines.append(f"TI used {_account(gradients.origins)}")
    return lines


def write_tables(analysis: Analysis, unit: Unit, folder: Path) -> None:
    simulation, estimate, curve = analysis.simulation, analysis.estimate, analysis.curve
    scale = kt_in(unit, simulation.temperature)
    write_csv(folder / "free_energies.csv", _state_columns(analysis, scale), unit)
    if len(curve.f) <= MOST_STATES_PAIRED:
        i, j = np.nonzero(~np.eye(len(curve.f), dtype=bool))
        pairs: dict[str, Any] = {"from": curve.states[i], "to": curve.states[j]}
        pairs |= {"f": scale * (curve.f[j] - curve.f[i]), "df": scale * curve.errors[i, j]}
        if estimate:
            pairs["overlap"] = estimate.overlap[i, j]
        for name, (value, error) in _differences(analysis, scale).items():
            pairs |= {name: value[i, j], f"d{name}": error[i, j]}
        write_csv(folder / "differences.csv", pairs, unit)
    if profile := analysis.reweighted.profile:
        centres = np.array(list(itertools.product(*((a[1:] + a[:-1]) / 2 for a in profile.edges))))
        bins = dict(zip("xy", centres.T, strict=False)) | {"samples": profile.counts.ravel()}
        bins |= {"f": scale * profile.f.ravel(), "df": scale * profile.df.ravel()}
        write_csv(folder / "profile.csv", bins, unit)
    tables = {"energies": simulation.origins.dropped}
    if simulation.gradients:
        tables["dH/dλ"] = simulation.gradients.origins.dropped
    if rows := [[*key, count, of] for of, lost in tables.items() for key, count in lost.items()]:
        save_csv([["file", "reason", "frames", "of"], *rows], folder / "dropped.csv")


def table(columns: Mapping[str, Sequence[Any]]) -> str:
    cells = [[_cell(value) for value in row] for row in zip(*columns.values(), strict=True)]
    align = ["left" if isinstance(column[0], str) else "right" for column in columns.values()]
    return tabulate(cells, list(columns), disable_numparse=True, colalign=align)


def with_error(total: Total, scale: float) -> str:
    return "" if np.isnan(total.value) else f"{scale * total.value:.4f} ± {scale * total.error:.4f}"


def in_every_unit(total: Total, temperature: float | None) -> str:
    units: Sequence[Unit] = get_args(Unit) if temperature else ["kT"]
    figures = ", ".join(f"{with_error(total, kt_in(unit, temperature))} {unit}" for unit in units)
    return figures + f" at {temperature:g} K" if temperature else figures


def write_csv(path: Path, columns: Mapping[str, Any], unit: Unit) -> None:
    """A missing number is an empty cell."""
    rows = zip(*(np.asarray(column).tolist() for column in columns.values()), strict=True)
    cells = ([*(value if value == value else None for value in row), unit] for row in rows)
    save_csv([[*columns, "unit"], *cells], path)


def _state_columns(analysis: Analysis, scale: float) -> dict[str, Any]:
    simulation, estimate, curve = analysis.simulation, analysis.estimate, analysis.curve
    energies = simulation.energies
    count, before, after = len(energies.N_k), energies.sampled[:-1], energies.sampled[1:]

    def on_steps(values: Floats) -> Floats:
        """In the row of the sampled state that each step leads to."""
        column = np.full(count, np.nan)
        column[after] = values
        return column

    columns: dict[str, Any] = {"state": range(count)}
    if list(energies.names) != list(map(str, range(count))):
        columns["name"] = energies.names
    columns["samples"] = curve.origins.counts(count)
    columns |= {
        "f": scale * curve.on(count, curve.f),
        "df": scale * curve.on(count, curve.errors[0]),
    }
    for name, values in (("bootstrap_df", analysis.bootstrap_df), ("exact_f", simulation.exact)):
        if values is not None:
            columns[name] = scale * values
    if estimate:
        columns["effective"] = estimate.effective_samples.round().astype(int)
        columns["overlap"] = on_steps(estimate.overlap[after, before])
        columns["step"] = on_steps(scale * estimate.delta_f[before, after])
    if bar := analysis.bar:
        columns |= {"bar_step": on_steps(scale * bar.value), "bar_df": on_steps(scale * bar.error)}
    if ti := analysis.curves.get("TI"):
        columns["ti_step"] = scale * ti.on(count, np.diff(ti.f, prepend=np.nan))
        columns["ti_df"] = scale * ti.on(count, np.r_[np.nan, np.diag(ti.errors, 1)])
    columns |= analysis.by_state
    for row, (mean, error) in enumerate(analysis.reweighted.expectations):
        columns |= {f"A{row}": mean, f"dA{row}": error}
    return columns


def _estimator_columns(analysis: Analysis, scale: float) -> dict[str, list[str]]:
    rows = [*analysis.subtotals(), ("total", *analysis.simulation.ends, analysis.totals())]
    columns = {"": [name for name, *_ in rows], "states": [f"{a} to {b}" for _, a, b, _ in rows]}
    if analysis.simulation.is_open:
        columns["states"][-1] = "λ = 0 to 1"
    for name in dict.fromkeys([*analysis.curves, *analysis.totals()]):
        found = (totals.get(name, Total(np.nan, np.nan)) for *_, totals in rows)
        columns[name] = [with_error(total, scale) for total in found]
    return columns


def _differences(analysis: Analysis, scale: float) -> dict[str, Any]:
    found: dict[str, Any] = {
        f"A{n}": x for n, x in enumerate(analysis.reweighted.expectation_differences)
    }
    if analysis.reweighted.enthalpy and analysis.reweighted.entropy:
        found |= {
            "H": scale * np.array(analysis.reweighted.enthalpy),
            "TS": scale * np.array(analysis.reweighted.entropy),
        }
    return found


def _account(origins: Origins) -> str:
    dropped, used = origins.dropped_by_reason(), len(origins.state)
    reasons = "; ".join(f"{count:,} {reason}" for reason, count in dropped.items())
    return f"{used:,} of {used + sum(dropped.values()):,} frames. Dropped: {reasons or 'none'}."


def _place(coordinates: Floats) -> str:
    text = ", ".join(f"{value:.4g}" for value in coordinates)
    return f"({text})" if len(coordinates) > 1 else text


def _cell(value: Any) -> str:
    if not isinstance(value, float):
        return str(value)
    if np.isnan(value):
        return ""
    return f"{value:.4f}" if value == 0 or 1e-3 <= abs(value) < 1e9 else f"{value:.1e}"

"""compare.png and sweep.png."""

import textwrap

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from hotloop.tools.compare.comparison import Record
from hotloop.tools.compare.table import figure, row_of, sweep_verdict, title

COLOURS = {
    "manual": "#b2182b",
    "jit_host": "#d9730d",
    "jit": "#8a7a00",
    "scan": "#1565a8",
    "graph": "#0b7a6b",
    "whole": "#3d2c8d",
}
IDLE = "#ececec"


def plot_comparison(record: Record) -> Figure:
    """A line for each mode, across three panels."""
    rows = record["rows"]
    picture = _titled(record, size=(12, 1.6 + 0.5 * len(rows)))
    speed, busy, strips = picture.subplots(1, 3, sharey=True, width_ratios=[3, 2.2, 4.5])
    _draw_speed(speed, rows)
    _draw_utilization(busy, rows)
    _draw_strips(strips, record)
    speed.set_yticks(range(len(rows)), [row["loop"] for row in rows], fontsize=11)
    speed.set_ylim(len(rows) - 0.5, -0.5)
    for axes in (speed, busy, strips):
        axes.spines[["left", "right", "top"]].set_visible(False)
        axes.tick_params(axis="y", length=0)
    return picture


def plot_sweep(sweep: Record) -> Figure:
    points = sweep["points"]
    picture = _titled(sweep, size=(12, 3.8), note=sweep_verdict(sweep))
    speed, gain, busy = picture.subplots(1, 3)
    for mode in (row["loop"] for row in points[0]["rows"]):
        rows, style = [row_of(p, mode) for p in points], {"color": COLOURS[mode], "marker": "o"}
        speed.plot([row["steps_per_s"] for row in rows], label=mode, **style)
        busy.plot(np.array([row["busy"] for row in rows], float), **style)
        if mode in ("jit_host", "jit"):
            gain.plot([row_of(p, "scan")["speedup"][mode] for p in points], **style)
    gain.axhline(1, color=COLOURS["scan"], linestyle="--", linewidth=1)
    speed.set(title="Steps a second", yscale="log")
    speed.legend(frameon=False)
    gain.set(title="Times faster that scan is", ylim=(0, None))
    busy.set(title="Device busy (profiler trace)", ylim=(0, 1.03))
    busy.yaxis.set_major_formatter(PercentFormatter(1))
    for axes in (speed, gain, busy):
        axes.set_xticks(range(len(points)), sweep["values"], parse_math=False)
        axes.set_xlabel(sweep["key"])
        axes.grid(alpha=0.3)
    return picture


def _titled(record: Record, size: tuple[float, float], note: str = "") -> Figure:
    picture = Figure(figsize=size, layout="constrained")
    heading = textwrap.fill(f"{title(record)}, JAX {record['jax']}", 130)
    picture.suptitle(f"{heading}\n{note}".strip(), parse_math=False, fontsize=11)
    return picture


def _draw_speed(axes: Axes, rows: list[Record]) -> None:
    for y, row in enumerate(rows):
        rate, fastest = row["steps_per_s"], max(row["repeats"])
        axes.barh(y, rate, 0.7, color=COLOURS[row["loop"]])
        axes.plot([min(row["repeats"]), fastest], [y, y], color="black", linewidth=1)
        axes.annotate(figure(rate), (fastest, y), (4, 0), textcoords="offset points", va="center")
    axes.set_xlim(0, 1.25 * max(max(row["repeats"]) for row in rows))
    axes.set(title="Throughput", xlabel="steps a second (line: slowest to fastest repeat)")
    axes.xaxis.set_major_formatter("{x:,g}")
    axes.locator_params(axis="x", nbins=4)


def _draw_utilization(axes: Axes, rows: list[Record]) -> None:
    for y, row in enumerate(rows):
        axes.barh(y, 1, 0.7, color=IDLE)
        axes.text(1.03, y, "n/a" if row["busy"] is None else f"{row['busy']:.0%}", va="center")
        if row["busy"] is not None:
            axes.barh(y, row["busy"], 0.7, color=COLOURS[row["loop"]])
        if row["nvml"] is not None:
            axes.plot(row["nvml"], y, "D", color="white", markeredgecolor="black", clip_on=False)
    nvml = "; diamond: nvidia-smi" if any(row["nvml"] is not None for row in rows) else ""
    axes.set(title="Device busy", xlabel=f"bar: profiler trace{nvml}", xlim=(0, 1.2))
    axes.set_xticks([0, 0.5, 1], ["0%", "50%", "100%"])


def _draw_strips(axes: Axes, record: Record) -> None:
    width_ms = 1e3 * record["strip_s"]
    for y, mode in enumerate(row["loop"] for row in record["rows"]):
        if shares := record["strips"].get(mode):
            shades = LinearSegmentedColormap.from_list(mode, [IDLE, COLOURS[mode]])
            extent = (0, width_ms, y + 0.35, y - 0.35)
            axes.imshow([shares], shades, vmin=0, vmax=1, extent=extent, aspect="auto")
        else:
            axes.text(width_ms / 2, y, "no trace", ha="center", va="center")
    axes.set(title="A typical stretch of the trace: grey is idle", xlabel="ms", xlim=(0, width_ms))

"""A comparison, or a sweep of them, as Markdown that also reads well in a terminal."""

import textwrap
from collections.abc import Callable, Sequence
from typing import Any

from tabulate import tabulate

from hotloop.run.recorder import LOADER_MATTERS_FROM
from hotloop.tools.compare.comparison import Record

SCAN_MATTERS_FROM = 1.1  # times the speed of jit
TRACE_DOUBTED_FROM = 0.15  # below NVML's utilization

Columns = dict[str, Callable[[Record], str]]


def title(record: Record) -> str:
    return f"{' '.join([record['recipe'], *record['overrides']])} on {record['device']}"


def comparison_table(record: Record) -> str:
    rows, matmul = record["rows"], record["matmul"]
    base = rows[0]["loop"]

    def spread(row: Record) -> str:
        low, high = (pick(row["repeats"]) / row["steps_per_s"] - 1 for pick in (min, max))
        return f"{low:+.0%} {high:+.0%}"

    speed: Columns = {"steps/s": lambda row: figure(row["steps_per_s"]), "spread": spread}
    for mode in (base, "jit_host"):
        if mode in rows[0]["speedup"]:
            speed[f"x {mode}"] = _speedup_over(mode)
    speed |= {
        "busy (trace)": lambda row: _percent(row["busy"]),
        "nvidia-smi": lambda row: _percent(row["nvml"]),
    }
    if record.get("streamed"):
        speed["waits for loader"] = lambda row: _percent(row["loader_wait"])
    if rows[0]["flops_per_s"] is not None:
        speed["GFLOP/s"] = lambda row: figure(row["flops_per_s"] / 1e9)
        speed["of matmul"] = lambda row: f"{row['flops_per_s'] / matmul['flops_per_s']:.1%}"
    cost: Columns = {
        "steps timed": lambda row: f"{row['steps']:,}",
        "compile s": lambda row: f"{row['compile_s']:.2f}",
        "compilations": lambda row: f"{row['compilations']:,}",
        "pays off after": _pays_off,
        "peak MiB": lambda row: f"{row['peak_bytes'] / 2**20:,.0f}",
        "difference": lambda row: f"{row['difference']:.1e}",
    }
    notes = "\n".join(textwrap.fill(f"- {n}", 100, subsequent_indent="  ") for n in _notes(record))
    return f"### {title(record)}\n\n{_table(rows, speed)}\n\n{_table(rows, cost)}\n\n{notes}"


def sweep_table(sweep: Record) -> str:
    points = sweep["points"]
    modes = [row["loop"] for row in points[0]["rows"]]
    bases = [mode for mode in ("jit_host", "jit") if mode in modes]
    lines = []
    for value, point in zip(sweep["values"], points, strict=True):
        scan = row_of(point, "scan")
        rates = [f"{figure(r['steps_per_s'])} ({_percent(r['busy'])})" for r in point["rows"]]
        lines.append([value, *rates, *(figure(scan["speedup"][base]) for base in bases)])
    headers = [sweep["key"], *(f"{m} steps/s (busy)" for m in modes)]
    headers += [f"scan / {base}" for base in bases]
    return f"### {title(sweep)}\n\n{_markdown(lines, headers)}\n\n{sweep_verdict(sweep)}"


def sweep_verdict(sweep: Record) -> str:
    gains = [row_of(point, "scan")["speedup"]["jit"] for point in sweep["points"]]
    margin = f"{SCAN_MATTERS_FROM - 1:.0%}"
    for index, value in enumerate(sweep["values"]):
        if max(gains[index:]) < SCAN_MATTERS_FROM:
            return f"From {sweep['key']}={value} on, scan gains less than {margin} on jit."
    return f"At {sweep['key']}={sweep['values'][-1]}, scan still gains {margin} or more on jit."


def loader_verdict(record: Record) -> str:
    worst = max(record["rows"], key=lambda row: row["loader_wait"])
    verdict = "The loader keeps up."
    if worst["loader_wait"] > LOADER_MATTERS_FROM:
        verdict = (
            f"The loader, not the loop, holds the device back: {worst['loop']} waits for it "
            f"{worst['loader_wait']:.0%} of the time."
        )
    return f"{verdict} jit_host reuses batches and has no loader, and a whole run cannot stream."


def row_of(record: Record, mode: str) -> Record:
    return next(row for row in record["rows"] if row["loop"] == mode)


def figure(value: float) -> str:
    """At least three significant digits, and no exponent for any figure of a likely size."""
    return f"{value:,.0f}" if value >= 99.95 or value == 0 else f"{value:#.3g}"


def _notes(record: Record) -> list[str]:
    rows, matmul = record["rows"], record["matmul"]
    notes = [
        f"steps/s is the median of {len(rows[0]['repeats'])} interleaved repeats, and spread the "
        "slowest and fastest. Compilation is left out; reports, such as validation, are not."
    ]
    if rows[0]["loop"] == "manual":
        notes.append(f"manual gets a shorter run, of {rows[0]['steps']:,} steps and no reports.")
    if record["every"] != record["recipe_every"]:
        notes.append(
            f"Chunks were cut from {record['recipe_every']:,} steps to {record['every']:,}, so "
            "reports weigh more than in the recipe."
        )
    if record.get("streamed"):
        notes.append(loader_verdict(record))
    if slowed := [
        r["steps_per_s"] / r["traced_steps_per_s"] for r in rows if r["busy"] is not None
    ]:
        notes.append(
            "busy (trace) is the share of a separate, profiled run in which the device was "
            f"working. Those runs took {min(slowed):.1f} to {max(slowed):.1f} times as long."
        )
    if record["device"] == "cpu" and any(row["loop"] == "graph" for row in rows):
        notes.append("On a CPU, graph is the same program as scan.")
    both = [row for row in rows if None not in (row["busy"], row["nvml"])]
    if gaps := [row["loop"] for row in both if row["nvml"] - row["busy"] > TRACE_DOUBTED_FROM]:
        notes.append(
            f"For {', '.join(gaps)}, the trace reads well below nvidia-smi. Kernels inside a CUDA "
            "graph may be missing from it, or the profiler has slowed the host."
        )
    if any(row["nvml"] is not None for row in rows):
        notes.append("nvidia-smi is NVML's utilization: the share of time with any kernel running.")
    names = {"busy": "busy (trace)", "nvml": "nvidia-smi"}
    notes += [f"No {names[name]} figure: {why}." for name, why in record["unavailable"].items()]
    counted = "GFLOP/s counts matrix products and convolutions"
    if rows[0]["flops_per_s"] is None:
        counted = "No GFLOP/s figure: the step multiplies matrices in a loop of unknown length"
    return [
        *notes,
        f"{counted}. A large {matmul['dtype']} product reaches "
        f"{figure(matmul['flops_per_s'] / 1e9)} GFLOP/s here.",
        f"Compiling pays off once the time saved against {rows[0]['loop']} equals compile s.",
        f"Peak memory is the {'process' if record['device'] == 'cpu' else 'device'}'s, and "
        "includes compilation.",
        f"difference is the largest from any other mode, in any number of the state after "
        f"{record['agreement_steps']} steps (relative, for numbers above 1).",
    ]


def _speedup_over(base: str) -> Callable[[Record], str]:
    return lambda row: figure(row["speedup"][base])


def _pays_off(row: Record) -> str:
    return f"{row['break_even_steps']:,} steps" if row["break_even_steps"] else "-"


def _percent(share: float | None) -> str:
    return "n/a" if share is None else f"{share:.0%}"


def _table(rows: Sequence[Record], columns: Columns) -> str:
    lines = [[row["loop"], *(cell(row) for cell in columns.values())] for row in rows]
    return _markdown(lines, ["loop", *columns])


def _markdown(lines: list[list[Any]], headers: list[str]) -> str:
    alignment = ["left"] + ["right"] * (len(headers) - 1)
    return tabulate(lines, headers, "pipe", disable_numparse=True, colalign=alignment)

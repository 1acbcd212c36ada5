"""The arithmetic behind the table, and how table and pictures show it."""

import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hotloop.loop import Timing
from hotloop.measure.watching.timeline import Timeline
from hotloop.tools.compare.comparison import MOST_STEPS, break_even, difference, plan, strip
from hotloop.tools.compare.picture import plot_comparison, plot_sweep
from hotloop.tools.compare.runner import Survey
from hotloop.tools.compare.table import comparison_table, sweep_table


def survey(steps, every, step_s):
    return Survey("cpu", steps, every, step_s, 0, "float32", 1.0)


@given(st.integers(1, 10**7), st.integers(1, 10**7), st.floats(1e-6, 100))
def test_a_lap_is_whole_chunks_of_a_bounded_length(steps, every, step_s):
    lap, chunk = plan(survey(steps, every, step_s), lap_s=1)
    assert 1 <= chunk <= every
    assert lap % chunk == 0
    assert 1 <= lap <= min(steps, MOST_STEPS)
    assert lap <= 10 or lap * step_s <= 15


def test_a_lap_keeps_the_recipes_chunks_unless_they_are_far_too_long():
    assert plan(survey(5000, 1000, 4e-4), lap_s=1) == (2000, 1000)
    assert plan(survey(4000, 200, 0.04), lap_s=1) == (200, 200)
    assert plan(survey(4000, 2000, 0.04), lap_s=1) == (250, 250)


def test_compiling_pays_off_when_the_time_saved_equals_it():
    first = Timing(compile_s=3.0, compilations=1, run_s=1.0, steps=1)
    assert break_even(first, rate=4, base_rate=2) == 12
    assert break_even(first, rate=2, base_rate=2) is None


@pytest.mark.parametrize(
    ("left", "right", "expected"),
    [
        ([0.25, np.inf, np.nan], [0.5, np.inf, np.nan], 0.25),
        ([1000.0], [999.0], 1e-3),
        ([1.0], [np.nan], 1),
        ([True], [False], 1),
        ([0.5j], [0.25j], 0.25),
        ([], [], 0),
    ],
)
def test_the_difference_between_states(left, right, expected):
    assert difference([np.array(left)], [np.array(right)]) == pytest.approx(expected)


def test_the_strip_is_a_typical_stretch():
    shares = strip(Timeline.of([(0, 1), (1, 1.25), (2.5, 2.75), (3, 3.4)], 5), seconds=1)
    assert shares == [1] * 240 + [0] * 360


def record(gain=3.0, **changes):
    def row(mode, rate):
        figures = {"steps": 10, "compile_s": 1, "compilations": 1, "peak_bytes": 2**30}
        figures |= {"flops_per_s": 1e9, "difference": 0, "break_even_steps": None}
        figures |= {"busy": 0.42, "nvml": 0.87, "traced_steps_per_s": rate / 2} | changes
        speedup = {"jit": rate / 100, "scan": rate / 100 / gain}
        return figures | {"loop": mode, "steps_per_s": rate, "repeats": [rate], "speedup": speedup}

    return {
        "recipe": "mine",
        "overrides": ["path=$\\oops$"],
        "device": "NVIDIA H100",
        "jax": "1",
        "every": 5,
        "recipe_every": 50,
        "agreement_steps": 10,
        "matmul": {"dtype": "float32", "flops_per_s": 4e9},
        "unavailable": dict.fromkeys(changes, "it is barred"),
        "rows": [row("jit", 100), row("scan", 100 * gain)],
        "strip_s": 1e-3,
        "strips": {} if changes else {"jit": [0, 1], "scan": [1, 1]},
    }


def scan_cells(table):
    header, _, _, scan = table.splitlines()[2:6]
    return dict(
        zip(*([c.strip() for c in line.split("|")] for line in (header, scan)), strict=True)
    )


def test_each_utilization_stands_under_its_own_name():
    table = comparison_table(record())
    expected = {"busy (trace)": "42%", "nvidia-smi": "87%", "x jit": "3.00", "of matmul": "25.0%"}
    assert scan_cells(table).items() >= expected.items()
    assert "cut from 50 steps to 5" in table
    plot_comparison(record()).savefig(io.BytesIO())


def test_a_missing_utilization_gets_a_reason_and_no_number():
    missing = record(busy=None, nvml=None)
    table = comparison_table(missing)
    assert scan_cells(table).items() >= {"busy (trace)": "n/a", "nvidia-smi": "n/a"}.items()
    assert "No busy (trace) figure: it is barred" in table
    picture = plot_comparison(missing)
    assert [text.get_text() for text in picture.axes[1].texts] == ["n/a", "n/a"]
    picture.savefig(io.BytesIO())


@pytest.mark.parametrize(
    ("gains", "verdict"),
    [
        ([3, 1.05, 1.0], "From size=2 on, scan gains less than 10%"),
        ([1.05, 3, 1.0], "From size=3 on"),
        ([3, 1.0, 1.5], "At size=3, scan still gains"),
    ],
)
def test_a_sweep_says_where_scan_stops_mattering(gains, verdict):
    sweep = record() | {"key": "size", "values": list("123"), "points": list(map(record, gains))}
    assert verdict in sweep_table(sweep)
    assert plot_sweep(sweep).axes[1].lines[0].get_ydata().tolist() == pytest.approx(gains)

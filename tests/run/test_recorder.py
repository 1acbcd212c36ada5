"""A run with no command line, as in a notebook."""

import subprocess
import sys

import numpy as np
import pytest
from matplotlib.figure import Figure

from hotloop.inputs import InputError
from hotloop.loop import Loop, NonFiniteError
from hotloop.run import MayChange, Recorder
from hotloop.sweep.ranking import rank
from support import (
    KEY,
    POINTS,
    ROOT,
    assert_same_run,
    code_blocks,
    files_in,
    four_points,
    noisy_descent,
    read_result,
)

LOOP = Loop(noisy_descent, four_points)


def record(folder, steps, data=POINTS, restores=True, **options):
    with Recorder(folder, steps, objective="loss", **options) as run:
        state, step = np.zeros(2, np.float32), 0
        if restores:
            state, step = run.restore(state, data)
        with run.watching(LOOP):
            for chunk in LOOP.run(state, data, KEY, steps=steps, every=5, start=step):
                run.log(chunk)
        run.finish({"x": run.last.state})
    return run.folder


@pytest.mark.slow
def test_the_docs_example_resumes_and_loads_no_hydra(tmp_path):
    program = "\n".join(
        code_blocks(ROOT / "docs/own_project.md", "python", start="A run from a notebook")
    )
    longer = program.replace("steps = 2000", "steps = 3000")
    check = "import sys; assert not {'hydra', 'omegaconf'} & set(sys.modules)"
    subprocess.run(
        [sys.executable, "-c", f"{program}\n{longer}\n{check}"], cwd=tmp_path, check=True
    )
    assert read_result(tmp_path / "outputs/fit")["steps"] == 3000
    assert read_result(tmp_path / "outputs/fit/earlier/1")["steps"] == 2000


def test_a_resumed_run_is_the_unbroken_one_and_can_be_ranked(tmp_path):
    options = {"config": {"widths": (1, 2)}, "resume": True}
    for steps in (10, 20, 20):
        record(tmp_path / "cut", steps, **options)
    assert_same_run(tmp_path / "cut", record(tmp_path / "whole", 20, **options))
    assert "cut" in rank(tmp_path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"resume": False}, "already holds a run"),
        ({"config": {"lr": 2, "path": "a"}}, "lr=2 does not fit"),
        (
            {"config": {"lr": 1, "path": "b"}, "data": POINTS + 1},
            "its examples differ",
        ),
        ({"config": {"lr": np.float32(1)}}, "only plain Python values"),
        ({"restores": False}, "must call run.restore"),
    ],
)
def test_what_would_spoil_a_stored_run_is_refused(tmp_path, options, message):
    usual = {"config": {"lr": 1, "path": "a"}, "may_change": MayChange(data_keys=["path"])}
    before = files_in(record(tmp_path, 5, **usual))
    with pytest.raises(InputError, match=message):
        record(tmp_path, 10, **usual | {"resume": True} | options)
    assert files_in(tmp_path) == before


def test_a_divergence_is_raised_once_the_results_are_written(tmp_path):
    with pytest.raises(NonFiniteError, match="at step 0"):
        record(tmp_path, 10, data=POINTS * np.nan)
    assert read_result(tmp_path)["stopped"] == "non_finite"


def test_a_plot_that_fails_costs_no_result(tmp_path):
    (figure := Figure()).suptitle(r"$\no_such_symbol$")
    with Recorder(tmp_path, 1) as run:
        with run.watching(LOOP):
            for chunk in LOOP.run(POINTS[0], POINTS, KEY, steps=1, every=1):
                run.log(chunk)
                run.note(noted=figure)
        run.finish({"x": 1}, figure=figure, drawing=lambda: 1 / 0)
    record = read_result(tmp_path)
    assert record["result"] == {"x": 1} and (tmp_path / "curves.png").exists()
    assert len(record["warnings"]) == 3

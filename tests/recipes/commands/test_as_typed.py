"""Text is taken as typed: on the command line, by a `_target_`, and in a CSV file."""

import csv
import io
import sys

import numpy as np
import optax
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from hotloop.files import csv_bytes
from hotloop.inputs import InputError
from hotloop.launch import load_recipe
from hotloop.launch.factories import Bound
from hotloop.mbar.report.tables import write_csv
from hotloop.run.reporting.metrics import MetricsFile
from hotloop.sweep.ranking import rank
from hotloop.tools.images import predict
from pictures import fill
from support import RECIPE, assert_same_run, read_result, recipe_file

NAMES = st.text(st.sampled_from([*"\r\n\t,;\"' =+-@\\a1é東\x85\u2028"]), min_size=1, max_size=6)
AWKWARD = "cat\r", "a,b", 'say "x"', "two\nlines", "=1+1"


def cells(content):
    rows = csv.reader(io.StringIO(content, newline=""))
    assert not any(cell.startswith(("=", "@", "\t", "\r")) for row in rows for cell in row)
    return list(csv.reader(io.StringIO(content, newline="")))


def is_cell_for(cell, name):
    return cell == name or (cell == f"'{name}" and name[0] in "=+-@\t\r")


@pytest.mark.parametrize("text", ["1.10", "2024_05", "007", "1e3", "true", "inf", "a [1]", "é(1)"])
def test_a_path_is_never_a_number(text):
    cfg = load_recipe(RECIPE).configure("data=folder", f"data.path={text}", f"init={text}")
    assert (cfg.data.keywords["path"], cfg.init) == (text, text)
    assert load_recipe(recipe_file("mbar")).configure(f"input={text}").input == text


def test_names_in_a_list_stay_text_and_numbers_stay_numbers():
    cfg = load_recipe(recipe_file("flow")).configure("params=[1.10,a,007]", "lr=1e-3")
    assert (list(cfg.params), cfg.lr) == (["1.10", "a", "007"], 0.001)


def test_a_tilde_is_the_home_folder(command, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(home := tmp_path / "home"))
    fill(home / "images", "a", "b", count=10)
    command("data=folder", "data.path=~/images", "batch_size=4", "steps=2", folder="~/1.10")
    command("resume=~/1.10", "steps=4", folder="~/1.10")
    assert read_result(home / "1.10")["steps"] == 4
    assert not (tmp_path / "~").exists()


def test_arguments_reach_a_target_by_name():
    def target(learning_rate, momentum=0.0, weight_decay=0.0):
        return learning_rate, momentum, weight_decay

    assert Bound(target)(lr=1, weight_decay=2) == (1, 0, 2)
    assert Bound(lambda rate, decay, b=3: (rate, decay, b))(lr=1, weight_decay=2) == (1, 2, 3)
    for theirs in (optax.sgd, optax.adafactor):
        with pytest.raises(InputError, match="has no argument named weight_decay"):
            Bound(theirs)(lr=1, weight_decay=2)


@pytest.mark.slow
def test_optax_serves_as_a_target(command):
    work = "steps=4", "optimizer=sgd"
    theirs = command(*work, "optimizer._target_=optax.sgd")
    assert read_result(theirs)["result"] == read_result(command(*work))["result"]
    with pytest.raises(SystemExit, match="set weight_decay=0"):
        command(*work, "optimizer._target_=optax.sgd", "weight_decay=0.9")
    lion = (command("steps=4", "optimizer._target_=optax.lion", f"weight_decay={x}") for x in "09")
    assert len({read_result(folder)["result"]["train_loss"] for folder in lion}) == 2


@pytest.mark.slow
def test_a_multirun_sets_a_key_that_one_choice_inherits(command, tmp_path):
    shared = "steps=2", "optimizer.momentum=0.5"
    command(*shared, "optimizer=sgd,nesterov", f"hydra.sweep.dir={tmp_path}/both", "--multirun")
    assert_same_run(tmp_path / "both/1", command(*shared, "optimizer=nesterov"))


@given(rows=st.lists(st.lists(NAMES, min_size=2, max_size=2), max_size=4))
@example(rows=[[name, name] for name in AWKWARD])
def test_any_name_is_one_cell(rows):
    found = cells(csv_bytes(rows).decode())
    assert np.shape(found) == np.shape(rows)
    assert all(map(is_cell_for, sum(found, []), sum(rows, [])))  # noqa: RUF017


@given(name=NAMES)
def test_a_name_survives_in_the_metrics_and_in_mbars_tables(tmp_path_factory, name):
    folder = tmp_path_factory.mktemp("csv")
    MetricsFile(folder / "metrics.csv").add({"step": 1, name: 0.5}, ())
    (_, cell), row = cells((folder / "metrics.csv").read_bytes().decode())
    assert is_cell_for(cell, name) and row == ["1", "0.5"]
    write_csv(folder / "states.csv", {"state": np.array([name], object), "f": [0.5]}, "kT")
    _, (cell, *row) = cells((folder / "states.csv").read_bytes().decode())
    assert is_cell_for(cell, name) and row == ["0.5", "kT"]


def test_names_survive_in_predictions_and_rankings(command, tmp_path, capsys, monkeypatch):
    fill(tmp_path / "images", *AWKWARD)
    folder = command("data=folder", "data.path=images", "batch_size=4", "steps=2")
    capsys.readouterr()
    monkeypatch.setattr(sys, "argv", ["predict", str(folder), "images/cat\r/0.png", "--top", "5"])
    predict.main()
    files, labels, _ = zip(*cells(capsys.readouterr().out)[1:], strict=True)
    assert files == ("images/cat\r/0.png",) * 5
    assert {label.removeprefix("'") for label in labels} == set(AWKWARD)

    (tmp_path / "runs").mkdir()
    folder.rename(tmp_path / "runs/a,\rb")
    rank(tmp_path / "runs")
    _, row = cells((tmp_path / "runs/ranking.csv").read_bytes().decode())
    assert "a,\rb" in row

"""The whole command, with real processes, on a recipe that it has never seen."""

import json
import shutil
from pathlib import Path

import pytest
from PIL import Image

from hotloop.tools.compare.command import main, sweep_values
from processes import living_workers
from support import ROOT

QUICK = ["--repeats", "2", "--seconds", "0.2"]


@pytest.fixture
def own_recipe(tmp_path, monkeypatch):
    folder = shutil.copytree(ROOT / "conf", tmp_path / "my project")
    for file in Path(__file__).parent.glob("own_recipe.*"):
        shutil.copy(file, folder)
    monkeypatch.chdir(tmp_path)
    yield str(folder / "own_recipe.py")
    assert not living_workers()
    assert not (tmp_path / "outputs/own_recipe").exists()


@pytest.mark.slow
def test_a_users_recipe_is_compared_in_every_mode(own_recipe, tmp_path, capfd):
    out = tmp_path / "résultats, 1"
    main([own_recipe, "size=6", "--out", str(out), "loop=jit", "logger=console", *QUICK])
    record, printed = json.loads((out / "compare.json").read_text()), capfd.readouterr().out
    rows = {row["loop"]: row for row in record["rows"]}

    assert list(rows) == ["manual", "jit_host", "jit", "scan", "graph", "whole"]
    assert [row["steps"] for row in rows.values()][1:] == [40] * 5  # where it converges
    assert rows["manual"]["steps"] <= 40
    assert rows["scan"]["compilations"] == rows["whole"]["compilations"] == 1
    assert record["matmul"]["dtype"] == "float64"
    for mode, row in rows.items():
        assert 0 < row["busy"] <= 1
        assert row["nvml"] is None
        assert row["difference"] == 0
        assert row["compile_s"] > 0
        assert row["peak_bytes"] > 2**20
        assert row["speedup"][mode] == 1
        assert len(row["repeats"]) == 2
        assert row["flops_per_s"] == pytest.approx(2 * 6 * 6 * row["steps_per_s"])
        assert printed.count(f"| {mode} ") == 2
    assert "manual gets a shorter run" in printed
    assert "No nvidia-smi figure: JAX is not running on an NVIDIA GPU" in printed
    with Image.open(out / "compare.png") as picture:
        assert picture.format == "PNG"

    with pytest.raises(SystemExit, match=r"already holds compare\.json"):
        main([own_recipe, "--out", str(out)])


@pytest.mark.slow
def test_a_sweep_sets_the_key_and_keeps_what_it_has_if_a_value_fails(own_recipe, tmp_path, capfd):
    with pytest.raises(SystemExit) as ending:
        main([own_recipe, "--sweep", "size=3,big", "--modes", "scan,jit", "--out", ".", *QUICK])
    assert ending.value.code == 1
    assert capfd.readouterr().err.count("error: size=big: should be a valid integer") == 1
    sweep = json.loads((tmp_path / "sweep.json").read_text())
    assert (sweep["key"], sweep["values"]) == ("size", ["3"])
    jit, _ = sweep["points"][0]["rows"]
    assert jit["flops_per_s"] == pytest.approx(2 * 3 * 3 * jit["steps_per_s"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("branch", "error: step branches on a traced value"),
        ("nan", "error: first is not finite at step 0"),
    ],
)
def test_a_recipe_that_fails_gets_one_message(own_recipe, capfd, fault, message):
    with pytest.raises(SystemExit) as ending:
        main([own_recipe, f"fault={fault}", "--modes", "jit,scan", "--out", ".", *QUICK])
    shown = capfd.readouterr().err + str(ending.value.code)
    assert ending.value.code
    assert shown.count(message) == 1
    assert "Traceback" not in shown


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("resnot", "neither a file nor one of flow, image_classif"),
        ("image_classif --modes scan", "two or more"),
        ("image_classif --modes scan,fast", "two or more"),
        ("image_classif --repeats 0", "from 1 to 1000"),
        ("image_classif --seconds nan", "from 0.01 to 600"),
        ("image_classif --sweep batch_size=8", "2 to 50 values"),
        ("image_classif --sweep batch_size", "2 to 50 values"),
        ("image_classif --sweep batch_size=range(1,1000000000)", "2 to 50 values"),
        ("image_classif --sweep batch_size=8,16 --modes manual,scan", "needs both"),
        ("image_classif --multirun", "unrecognized"),
    ],
)
def test_bad_arguments_are_refused_before_anything_runs(arguments, message, capsys, tmp_path):
    with pytest.raises(SystemExit) as ending:
        main([*arguments.split(), "--out", str(tmp_path / "out")])
    assert message in capsys.readouterr().err + str(ending.value.code)
    assert not (tmp_path / "out").exists()


def test_a_sweep_takes_hydras_grammar():
    assert sweep_values("model.widths=[8],[16,16]") == ("model.widths", ["[8]", "[16,16]"])
    assert sweep_values("+size=range(1,4)") == ("+size", ["1", "2", "3"])

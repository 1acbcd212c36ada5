import codecs
import csv
import json

import pytest
import yaml
from PIL import Image

from hotloop.tools.rank import main


def write_run(folder, value, stopped="steps", name="valid_loss", **config):
    folder.mkdir(parents=True)
    (folder / "config.yaml").write_text(yaml.safe_dump({"loop": {}, "steps": 5, **config}))
    (folder / "metrics.csv").touch()
    record = {"format": 1, "recipe": "any", "stopped": stopped, "steps": 5, "timing": {}}
    record |= {"result": {"test_loss": 7.75}, "objective": {"name": name, "value": value}}
    if stopped:
        (folder / "result.json").write_text(json.dumps(record))


def ranked(folder):
    main([str(folder)])
    with (folder / "ranking.csv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_runs_are_ranked_by_their_objective_and_averaged_over_seeds(tmp_path, capsys):
    for number, (lr, seed, loss) in enumerate([(0.1, 0, 1), (0.1, 1, 5), (1, 0, 2), (1, 1, 3)]):
        write_run(tmp_path / str(number), loss, lr=lr, seed=seed)
    write_run(tmp_path / "0/earlier/1", 0, lr=0.1, seed=0)
    for name, stopped in {"4": "non_finite", "5": "interrupted", "6": None}.items():
        write_run(tmp_path / name, 0.1 if stopped == "interrupted" else None, stopped, lr=9, seed=0)

    rows, printed = ranked(tmp_path), capsys.readouterr().out
    assert [row["run"] for row in rows] == list("0231456")
    assert [row["rank"] for row in rows] == ["1", "2", "3", "4", "", "", ""]
    assert list(rows[0])[2:5] == ["lr", "seed", "valid_loss"]
    best_setting = printed.split("\n\n")[1].splitlines()[2]
    assert best_setting.replace("|", " ").split() == ["1", "2", "2.5", "0.7071"]
    assert "7.75" not in printed
    with Image.open(tmp_path / "ranking.png") as image:
        assert image.format == "PNG"


def test_users_text_stays_text(tmp_path):
    write_run(tmp_path / "=a", 1, data={"path": "=cmd|$x^{$"}, model={"_target_": "a.MLP"})
    write_run(tmp_path / "b", 2, data={"path": "é,1"}, model={"_target_": "a.CNN", "width": 3})
    first, second = ranked(tmp_path)
    assert (first["run"], first["data.path"], second["data.path"]) == ("'=a", "'=cmd|$x^{$", "é,1")
    assert (first["model"], "model.width" in first) == ("MLP", False)


def test_files_that_an_editor_saved_are_read_and_damaged_ones_left_out(tmp_path, caplog):
    for name in "abc":
        write_run(tmp_path / name, 1)
    for file in (tmp_path / "a").iterdir():
        file.write_bytes(codecs.BOM_UTF8 + file.read_bytes().replace(b"\n", b"\r\n"))
    (tmp_path / "b/result.json").write_text('{"format": 1, "rec')
    (tmp_path / "c/config.yaml").write_text("[")
    assert [row["run"] for row in ranked(tmp_path)] == ["a"]
    assert "b/result.json cannot be read" in caplog.text and "c/config.yaml is dam" in caplog.text


def test_what_cannot_be_ranked_gets_a_message(tmp_path):
    for folder, message in ((tmp_path / "absent", "not a folder"), (tmp_path, "no run in")):
        with pytest.raises(SystemExit, match=message):
            ranked(folder)
    write_run(tmp_path / "a", 1)
    write_run(tmp_path / "b", 1, name="valid_nll")
    with pytest.raises(SystemExit, match="different objectives"):
        ranked(tmp_path)


def test_a_maximized_objective_shows_its_own_values_with_the_highest_first(tmp_path, capsys):
    for name, (lr, seed, reward) in enumerate([(1, 0, 2), (1, 1, 4), (2, 0, 9), (2, 1, -1)]):
        write_run(tmp_path / str(name), -reward, name="-reward", lr=lr, seed=seed)
    assert [float(row["reward"]) for row in ranked(tmp_path)] == [9, 4, 2, -1]
    runs, settings = capsys.readouterr().out.split("\n\n")
    assert "reward (higher is better)" in runs
    assert settings.splitlines()[2].replace("|", " ").split()[:3] == ["2", "2", "4"]


def test_a_dropped_run_ranks_below_those_that_outlived_it(tmp_path):
    write_run(tmp_path / "a", 1, "dropped")
    write_run(tmp_path / "b", 2)
    assert [row["run"] + row["rank"] for row in ranked(tmp_path)] == ["b1", "a2"]

import json
import subprocess
import sys

import pytest

import compare_all
from hotloop.files import shipped_recipes
from hotloop.tools.compare.command import _parser
from hotloop.tools.compare.runner import MODES
from processes import has_ended
from support import ROOT


def run(out, *arguments):
    command = [sys.executable, ROOT / "scripts/compare_all.py", "--out", out, *arguments]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.mark.parametrize("on_cpu", [True, False])
def test_every_recipe_is_compared_as_scan_and_as_graph(tmp_path, on_cpu):
    commands = compare_all.commands(tmp_path, tmp_path, on_cpu).values()
    loops = [command[1:] for command in commands if command[0].endswith("/compare.py")]
    asked = [_parser(None).parse_intermixed_args(arguments) for arguments in loops]
    assert {options.recipe for options in asked} == set(shipped_recipes())
    assert all({"scan", "graph"} <= set(options.modes or MODES) for options in asked)


@pytest.mark.slow
def test_it_goes_on_after_a_part_fails(tmp_path):
    (tmp_path / "empty").mkdir()
    done = run(tmp_path, "--only", "cnn", "mbar", "--fashion", tmp_path / "empty")
    assert done.returncode == 1
    assert done.stderr.endswith("error: cnn failed\n")
    before, _, after = (tmp_path / "table.md").read_text().partition("**cnn failed.**")
    assert "|" not in before and "| graph" in after and after in done.stdout
    assert len(json.loads((tmp_path / "mbar/compare.json").read_text())["rows"]) == 4


def test_a_part_that_overruns_is_stopped_and_keeps_what_it_printed(tmp_path):
    script = tmp_path / "endless.py"
    script.write_text(
        "import subprocess\n"
        "child = subprocess.Popen(['sleep', '600'])\n"
        "print(child.pid)\n"
        "child.wait()\n"
    )
    problem = compare_all.run([str(script)], tmp_path / "table.md", 2)
    assert problem == "was stopped after 2 s"
    assert has_ended(int((tmp_path / "table.md").read_text()))

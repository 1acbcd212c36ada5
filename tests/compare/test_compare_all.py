import runpy
import subprocess
import sys

import pytest

from hotloop.compare.command import _parser
from hotloop.files import shipped_recipes
from hotloop.vision.data import load_idx
from support import ROOT


def test_it_runs_every_recipe_offline_and_goes_on_after_a_failure(tmp_path, monkeypatch):
    compared = []

    def run(command, **_):
        if command[1].endswith("compare.py"):
            options = _parser(None).parse_intermixed_args(command[2:])
            compared.append(options.recipe)
            if options.overrides:
                images = load_idx(options.overrides[-1].removeprefix("data.path=")).test.images
                assert images.shape == (10_000, 28, 28, 1)
        return subprocess.CompletedProcess(command, "mbar" in command, b"a table\n")

    monkeypatch.setattr(subprocess, "run", run)
    monkeypatch.setattr(sys, "argv", ["compare_all.py", "--out", str(tmp_path)])
    with pytest.raises(SystemExit, match=r"these failed: compare\.py mbar$"):
        runpy.run_path(str(ROOT / "scripts/compare_all.py"), run_name="__main__")
    assert compared == [*shipped_recipes(), "image_classif"]
    assert (tmp_path / "table.md").read_text().count("a table") == len(compared) + 2

"""The recipes that docs/own_project.md has its reader write."""

import re
import subprocess
import sys

import pytest

from support import ROOT, read_result


@pytest.fixture
def folder(tmp_path):
    page = (ROOT / "docs/own_project.md").read_text()
    for language, suffix in (("python", "py"), ("yaml", "yaml")):
        blocks = re.findall(rf"```{language}\n(.*?)```", page, re.S)
        for name, block in zip(("sampler", "resumable"), blocks, strict=True):
            (tmp_path / f"{name}.{suffix}").write_text(block)
    return tmp_path


def test_the_sampler_runs_from_any_folder(folder):
    arguments = [sys.executable, "sampler.py", "hydra.run.dir=out", "loop=jit"]
    subprocess.run(arguments, cwd=folder, check=True)
    assert read_result(folder / "out")["result"]["std"] == pytest.approx(1, abs=0.1)


def test_a_resume_keeps_every_draw(command, folder):
    recipe = folder / "resumable.py"
    unbroken, cut = command(recipe=recipe), command("steps=700", recipe=recipe)
    command(f"resume={cut}", "steps=2000", folder=cut, recipe=recipe)
    assert read_result(cut)["result"] == read_result(unbroken)["result"]
    assert read_result(cut)["result"]["draws"] == 2000


def test_a_sweep_of_rates_that_the_state_lacks_is_refused(command, folder):
    recipe, arguments = folder / "resumable.py", ("steps=100", "sweep.lr=[0.01,1]")
    swept = command(*arguments, recipe=recipe)
    small, large = (read_result(swept / member)["objective"]["value"] for member in "01")
    assert small > 0.5 > large
    recipe.write_text(recipe.read_text().replace("run.cfg.rates", "run.cfg.rates._make([1.0, 0])"))
    with pytest.raises(SystemExit, match="changes nothing"):
        command(*arguments, recipe=recipe)


def test_a_misspelt_objective_is_named(command, folder, capsys):
    command("steps=10", "objective=eror", recipe=folder / "resumable.py")
    assert "eror is none of this run's step, acceptance, draws, error" in capsys.readouterr().err

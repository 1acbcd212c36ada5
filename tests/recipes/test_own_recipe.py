"""The recipe that docs/own_project.md has its reader write."""

import json
import subprocess
import sys

import pytest

from hotloop.tools.compare.command import main as compare
from support import ROOT, assert_same_run, code_blocks, read_result


@pytest.fixture
def recipe(tmp_path):
    for language, suffix in (("yaml", "yaml"), ("python", "py")):
        (block,) = code_blocks(ROOT / "docs/own_project.md", language, end="A run from a notebook")
        (file := tmp_path / f"sampler.{suffix}").write_text(block)
    return file


@pytest.mark.slow
def test_the_sampler_runs_from_any_folder(recipe):
    arguments = [sys.executable, "sampler.py", "hydra.run.dir=out", "loop=jit"]
    subprocess.run(arguments, cwd=recipe.parent, check=True)
    assert read_result(recipe.parent / "out")["result"]["error"] < 0.1


def test_a_resume_is_exact_and_changes_only_what_the_recipe_allows(command, recipe):
    unbroken, cut = command(recipe=recipe), command("steps=500", recipe=recipe)
    with pytest.raises(SystemExit, match=r"step_size=2\.0 does not fit"):
        command(f"resume={cut}", "steps=2000", "step_size=2.0", folder=cut, recipe=recipe)
    command(f"resume={cut}", "steps=2000", "bins=10", folder=cut, recipe=recipe)
    assert_same_run(cut, unbroken)


def test_a_sweep_varies_the_recipes_own_key(command, recipe):
    arguments = "steps=100", "sweep.step_size=[0.01,1]"
    swept = command(*arguments, recipe=recipe)
    small, large = (read_result(swept / member)["objective"]["value"] for member in "01")
    assert small > 0.5 > large
    for wrong, message in (("step_size=[-1]", "greater than 0"), ("chain=[2]", "not a setting")):
        with pytest.raises(SystemExit, match=message):
            command(f"sweep.{wrong}", recipe=recipe)
    recipe.write_text(recipe.read_text().replace("jnp.float32(cfg.step_size)", "jnp.float32(1)"))
    with pytest.raises(SystemExit, match="step_size changes nothing"):
        command(*arguments, recipe=recipe)


@pytest.mark.slow
def test_a_comparison_calls_build_and_never_main(recipe, tmp_path):
    text = recipe.read_text().replace("    task.finish(run)", "").replace("run.restore", "1 / 0, ")
    recipe.write_text(text.replace('if __name__ == "__main__":\n    main()', "main()"))
    quick = "--modes", "jit,scan", "--repeats", "1", "--seconds", "0.05"
    compare([str(recipe), "chains=8", *quick, "--out", str(tmp_path)])
    rows = json.loads((tmp_path / "compare.json").read_text())["rows"]
    assert [row["difference"] < 1e-5 for row in rows] == [True, True]


def test_a_folder_named_after_the_overrides_keeps_its_name(command, recipe, tmp_path):
    command("steps=2", folder="${hydra.job.override_dirname}", recipe=recipe)
    assert read_result(tmp_path / "steps=2")["steps"] == 2

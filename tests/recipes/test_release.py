"""The first release's recipes, configs and examples run unchanged."""

import re
import shlex

import pytest

from hotloop.launch import load_recipe
from processes import completed
from support import (
    RELEASE,
    ROOT,
    assert_same_run,
    code_blocks,
    read_metrics,
    read_result,
    recipe_file,
    slow,
)

QUICK = {
    "image_classif": "steps=20 every=10 schedule=constant",
    "resnet": "steps=4 every=2 model=resnet8 model.width=2 batch_size=8 schedule=constant",
    "flow": "steps=20 every=10 ensemble=2 layers=1",
    "mbar": "convergence=0",
}
IMAGES = RELEASE / "recipes/image_classif.py"


@pytest.mark.parametrize("name", ["image_classif", slow("resnet"), "flow", "mbar"])
def test_a_recipe_gives_what_todays_does(command, name):
    recipes = RELEASE / f"recipes/{name}.py", recipe_file(name)
    then, now = (command(*QUICK[name].split(), recipe=recipe) for recipe in recipes)
    assert (then / "metrics.csv").read_bytes() == (now / "metrics.csv").read_bytes()
    assert read_result(then)["result"] == read_result(now)["result"]
    assert {file.name for file in then.iterdir()} == {file.name for file in now.iterdir()}


@pytest.mark.parametrize("name", ["image_classif", *map(slow, ["resnet", "flow", "mbar"])])
def test_a_recipe_runs_on_todays_configs(command, name):
    arguments = *QUICK[name].split(), f"--config-path={ROOT / 'conf'}"
    assert read_result(command(*arguments, recipe=RELEASE / f"recipes/{name}.py"))["result"]


@pytest.mark.parametrize(("more", "member"), [([], ""), (["sweep.lr=[0.01,0.1]"], "1")])
def test_either_recipe_resumes_the_others_run(command, capsys, more, member):
    work = *QUICK["image_classif"].split()[1:], *more
    folder = command(*work, "steps=10", recipe=IMAGES)
    command(f"resume={folder}", "steps=20", folder=folder)
    for _ in range(2):
        command(f"resume={folder}", "steps=30", folder=folder, recipe=IMAGES)
    assert capsys.readouterr().err.count("is finished") == 1
    assert_same_run(folder / member, command(*work, "steps=30") / member)


def test_a_diverged_run_writes_its_results_and_exits(command, tmp_path):
    with pytest.raises(SystemExit, match="loss is not finite at step 1"):
        command("optimizer=sgd", "lr=1e30", "every=10", folder=tmp_path, recipe=IMAGES)
    assert read_result(tmp_path)["bad_step"] == 1
    assert len(read_metrics(tmp_path)) == 1


def test_the_docs_settings_still_fit_todays_recipes():
    text = "".join(page.read_text() for page in RELEASE.glob("docs/*.md")).replace("\\\n", "")
    commands = re.findall(r"^python recipes/(\w+)\.py(.*)", text, re.M)
    single = [(name, line) for name, line in commands if not re.search(r"--|launcher=|\$", line)]
    assert len(single) > 25
    recipes = {name: load_recipe(recipe_file(name)) for name in QUICK}
    for name, line in single:
        assert recipes[name].configure(*shlex.split(line, comments=True)).steps > 0


@pytest.fixture
def folder(tmp_path):
    """With the recipes that the docs had their reader write."""
    for language, suffix in (("python", "py"), ("yaml", "yaml")):
        blocks = code_blocks(RELEASE / "docs/own_project.md", language)
        for name, block in zip(("sampler", "resumable"), blocks, strict=True):
            (tmp_path / f"{name}.{suffix}").write_text(block)
    return tmp_path


def test_the_sampler_runs_from_any_folder(folder):
    completed(folder / "out", "loop=jit", recipe=folder / "sampler.py")
    assert read_result(folder / "out")["result"]["std"] == pytest.approx(1, abs=0.1)


@pytest.mark.slow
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


def test_a_misspelt_objective_is_refused(command, folder):
    with pytest.raises(SystemExit, match="It has: acceptance, draws, error"):
        command("steps=10", "objective=eror", recipe=folder / "resumable.py")

"""`copy --thin`: a few files over the installed hotloop."""

import runpy
import subprocess
import sys

import pytest
import yaml

from hotloop import cli, flows
from hotloop.launch import load_recipe
from hotloop.run.loggers import printable
from hotloop.tools.copying.command import main as copy
from hotloop.tools.copying.thin import MODELS
from support import (
    FIXTURES,
    ROOT,
    assert_close,
    files_in,
    read_metrics,
    read_result,
    recipe_file,
    slow,
    write_photos,
)

QUICK = {
    "image_classif": "steps=20 every=10",
    "resnet": "steps=4 every=2 model.depth=8 model.width=2 batch_size=8",
    "flow": "steps=20 every=10 ensemble=2 layers=1",
    "mbar": "convergence=0",
    "language_model": "steps=8 every=4 layers=1 width=8 context=8 sample_length=20",
}


@pytest.fixture
def project(tmp_path, monkeypatch):
    folder = tmp_path / "my project"
    folder.mkdir()
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield folder
    sys.modules.pop("model", None)


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))
    sys.modules.pop("model", None)


@pytest.mark.parametrize(
    "name",
    [slow(n) if n in ("resnet", "language_model") else n for n in QUICK],
)
def test_it_is_small_and_gives_the_same_result(command, stored, project, name):
    copy([name, str(project), "--thin"])
    files = files_in(project)
    assert len(files) <= 7
    assert sum(text.count(b"\n") for file, text in files.items() if file.endswith(".py")) <= 350
    ours = command(*QUICK[name].split(), recipe=project / f"{name}.py")
    original = stored(*QUICK[name].split(), recipe=recipe_file(name))
    if name != "language_model":
        assert sys.modules["model"].__file__ == str(project / "model.py")
    assert read_metrics(ours) == read_metrics(original)
    assert read_result(ours)["result"] == read_result(original)["result"]
    if name == "flow":
        assert flows.load(ours).log_prob([0, 0]) == flows.load(original).log_prob([0, 0])


def released(path):
    shown = subprocess.run(["git", "show", f"194bd1c:{path}"], cwd=ROOT, capture_output=True)
    if shown.returncode:
        pytest.skip("needs the repository's history")
    return shown.stdout.decode()


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in QUICK if name != "language_model"])
def test_the_released_recipe_and_model_train_as_todays_do(command, stored, project, name):
    copy([name, str(project), "--thin"])
    source = released(f"recipes/{name}.py").replace('"../conf"', '"."')
    if module := MODELS.get(name):
        (project / "model.py").write_text(released(f"common/{module.replace('.', '/')}.py"))
        source = source.replace(f"from {module} import", "from model import")
    (project / f"{name}.py").write_text(source)
    theirs = command(*QUICK[name].split(), recipe=project / f"{name}.py")
    todays = stored(*QUICK[name].split(), recipe=recipe_file(name))
    assert read_metrics(theirs) == read_metrics(todays)
    assert read_result(theirs)["result"] == read_result(todays)["result"]


@pytest.mark.slow
def test_the_released_language_model_trains_and_writes_as_it_did(command, tool, project):
    file, stored = project / "language_model.py", FIXTURES / "runs_194bd1c/language_model"
    file.write_text(released("recipes/language_model.py").replace('"../conf"', '"."'))
    file.with_suffix(".yaml").write_text(released("conf/language_model.yaml"))
    folder = command(*QUICK["language_model"].split(), "heads=4", recipe=file)
    assert_close(read_metrics(folder), read_metrics(stored))
    command(f"resume={folder}", "steps=12", folder=folder, recipe=file)
    noted = (folder / "media/sample/00000012.txt").read_bytes().decode()
    assert tool("sample", folder, "--recipe", file) == printable(noted) + "\n"


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [("model.py", "nn.relu", "nn.tanh"), ("image_classif.py", "losses.mean()", "losses.max()")],
)
def test_a_changed_model_or_loss_takes_effect(command, stored, project, file, old, new):
    copy(["image_classif", str(project), "--thin"])
    edit(project / file, old, new)
    work = QUICK["image_classif"].split()
    changed, original = command(*work, recipe=project / "image_classif.py"), stored(*work)
    assert abs(read_metrics(changed)[-1]["loss"] - read_metrics(original)[-1]["loss"]) > 0.01


def test_its_own_model_predicts(command, project, tmp_path, monkeypatch, capsys):
    copy(["image_classif", str(project), "--thin"])
    folder = command("steps=2", recipe=project / "image_classif.py")
    sys.path.remove(str(project))
    del sys.modules["model"]
    monkeypatch.chdir(project)
    photos = write_photos(tmp_path / "photos", 3)
    arguments = ["hotloop", "predict", str(folder), str(photos), "--trust", "model.MLP"]
    monkeypatch.setattr(sys, "argv", arguments)
    cli.main()
    assert capsys.readouterr().out.count(".png,") == 3


def test_a_changed_flow_is_never_read_as_ours(command, project):
    copy(["flow", str(project), "--thin"])
    edit(project / "model.py", "xp.tanh(hidden / 2)", "xp.tanh(hidden)")
    folder = command(*QUICK["flow"].split(), recipe=project / "flow.py")
    with pytest.raises(ValueError, match=r"fitted with model\.MAF"):
        flows.load(folder)
    own = runpy.run_path(str(project / "model.py"), run_name="model")["MAF"]
    assert type(flows.load(folder, maf=own).maf) is own


def test_settings_go_into_its_config(project):
    settings = "experiment=finetune", "data.path=my: photos", "lr=1e-5"
    copy(["resnet", str(project), "--thin", *settings])
    ours, original = load_recipe(project / "resnet.py"), load_recipe(recipe_file("resnet"))
    found, wanted = ours.configure(), original.configure(*settings)
    assert found.model.func.__module__ == "model"
    for key, value in wanted:
        assert getattr(getattr(found, key), "keywords", None) == getattr(value, "keywords", None)
        assert callable(value) or key == "loop" or str(getattr(found, key)) == str(value)
    assert yaml.safe_load((project / "resnet.yaml").read_text())["lr"] == 1e-5


@pytest.mark.parametrize(
    ("more", "message"),
    [("--thin lr=-1", "lr=-1"), ("--thin loop=jit", "belongs to a run"), ("lr=1", "needs --thin")],
)
def test_bad_settings_write_nothing(project, capsys, more, message):
    with pytest.raises(SystemExit) as ending:
        copy(["image_classif", str(project), *more.split()])
    assert message in capsys.readouterr().err + str(ending.value.code)
    assert not files_in(project)


@pytest.mark.slow
def test_its_smoke_test_passes(project):
    copy(["mbar", str(project), "--thin"])
    assert (project / "requirements.txt").read_text().startswith("hotloop @ file://")
    subprocess.run([sys.executable, "test_smoke.py"], cwd=project, check=True)


@pytest.mark.parametrize("saves_outputs", [True, slow(False)])
def test_a_changed_language_model_is_never_taken_for_ours(command, tool, project, saves_outputs):
    copy(["language_model", str(project), "--thin"])
    edit(file := project / "language_model.py", "nnx.silu", "nnx.softplus")
    if not saves_outputs:  # as the copies of 194bd1c do not
        edit(file, "folder, (1, min(cfg.context, 8)))", "folder)")
    folder = command(*QUICK["language_model"].split(), "lr=0.1", recipe=file)
    noted = (folder / "media/sample/00000008.txt").read_bytes().decode()
    assert tool("sample", folder, "--recipe", file) == printable(noted) + "\n"
    with pytest.raises(SystemExit, match="--recipe FILE"):
        tool("sample", folder)
    with pytest.raises(SystemExit, match=r"language_model\.py of your own"):
        command(f"resume={folder}", "steps=12", folder=folder, recipe=recipe_file("language_model"))


def test_a_model_that_changed_after_its_training_is_refused(command, tool, project, monkeypatch):
    copy(["image_classif", str(project), "--thin"])
    folder = command("steps=2", recipe=project / "image_classif.py")
    edit(project / "model.py", "nn.relu", "nn.leaky_relu")
    monkeypatch.chdir(project)
    for arguments in (["predict", folder, write_photos(project / "photos", 3)], ["export", folder]):
        with pytest.raises(SystemExit, match=r"other outputs than this model\.MLP"):
            tool(*arguments, "--trust", "model.MLP")

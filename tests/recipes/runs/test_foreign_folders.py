"""A stored folder is data: it chooses no code, no destination and no download."""

import json
import sys

import huggingface_hub
import pytest
import yaml

from hotloop.inputs import InputError
from hotloop.launch import load_recipe
from hotloop.launch.gate import admitted
from hotloop.run.stored import StoredRun
from support import read_metrics, read_result, recipe_file

TEXT = "steps=8", "every=4", "layers=1", "width=8", "context=8", "sample_length=20"
WANDB = {"_target_": "hotloop.run.wandb_logger.Wandb", "entity": "theirs"}


def edit(folder, **keys):
    config = yaml.safe_load((folder / "config.yaml").read_text())
    for key, value in keys.items():
        config[key] = config[key] | value if key == "sweep" else value
    (folder / "config.yaml").write_text(yaml.safe_dump(config))


@pytest.fixture
def planted(tmp_path):
    """A module in the working folder, which no test may import."""
    (tmp_path / "planted.py").write_text("def call(*args, **keys): pass")
    yield "planted.call"
    assert "planted" not in sys.modules


@pytest.mark.parametrize(
    "keys",
    [
        {"logger": {"_target_": "planted.call"}},
        {"logger": {"_target_": "hotloop.vision.saved.load", "path": ".", "trusted": "os.abort"}},
        {"logger": {"_target_": "hotloop.vision.data.load_digits"}},  # ours, but of another group
        {"model": {"_target_": "hotloop.vision.saved.load_model", "path": "."}},
        {"sweep": {"lr": [0.1], "links": {"0": {"model._target_": "planted.call"}}}},
        {"sweep": {"lr": [0.1], "links": {"0": {"model": {"_target_": "planted.call"}}}}},
        {"sweep": {"schedule": [{"_target_": "planted.call"}]}},
    ],
)
@pytest.mark.usefixtures("planted")
def test_a_resume_calls_only_a_groups_own_choices(command, stored, keys):
    edit(folder := stored("steps=2"), **keys)
    with pytest.raises(SystemExit, match=r"calls (planted|hotloop)"):
        command(f"resume={folder}", "steps=4", folder=folder)
    assert read_result(folder)["steps"] == 2


def test_init_and_sample_import_nothing_either(command, stored, tool, planted):
    edit(folder := stored("steps=2"), model={"_target_": planted})
    with pytest.raises(SystemExit, match="calls planted"):
        command(f"init={folder}")
    edit(
        folder := stored(*TEXT, recipe=recipe_file("language_model")), logger={"_target_": planted}
    )
    with pytest.raises(SystemExit, match="calls planted"):
        tool("sample", folder)


@pytest.mark.parametrize("earlier_format", [False, True])
def test_nothing_is_read_from_the_environment_or_sent(
    command, stored, server, monkeypatch, earlier_format
):
    monkeypatch.setenv("MINE", "a secret")
    folder, text = stored("steps=2", "sweep.lr=[0.1,0.01]"), "${oc.env:MINE}"
    linked = {"logger.name": text, "resume": text}
    edit(folder, logger=WANDB, sweep={"links": {"0": linked, "1": linked}})
    if earlier_format:
        edit(folder, hotloop={"format": 1}, sweep={"links": linked})
    command(f"resume={folder}", "steps=4", folder=folder)
    assert server.requests == 0
    assert "logger=wandb" in read_result(folder / "0")["warnings"][0]
    assert read_result(folder / "0")["steps"] == 4
    assert not any(b"a secret" in f.read_bytes() for f in folder.rglob("*") if f.is_file())


@pytest.mark.slow
def test_only_ones_own_wandb_run_goes_on_unasked(command, server, monkeypatch, tmp_path):
    folder = command("steps=2", "logger=wandb", "logger.project=ours", "utilization=false")
    command(f"resume={folder}", "steps=4", folder=folder)
    ((name, run),) = server.runs.items()
    assert list(run.column("loss")) == [row["step"] for row in read_metrics(folder)] == [2, 4]

    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another user"))
    before = server.requests
    command(f"resume={folder}", "steps=6", folder=folder)
    assert server.requests == before
    assert "logger=wandb" in read_result(folder)["warnings"][0]
    command(f"resume={folder}", "steps=8", "logger=wandb", folder=folder)
    identity = json.loads((folder / "wandb/run.json").read_text())
    assert (identity["id"], identity["project"]) == (name, "hotloop")


def test_someone_elses_config_downloads_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", pytest.fail)
    recipe = load_recipe(recipe_file("resnet"))

    def through_the_gate(*overrides, typed=()):
        run = StoredRun(tmp_path, recipe.values(*overrides), None, is_own=False)
        return admitted(run.config, run, recipe.values(), typed, recipe.schema, recipe.configs)

    assert through_the_gate("data=mnist")["data"]["download"] is False
    assert through_the_gate("data=mnist", typed=["data"])["data"]["download"] is True
    for override in ("pretrained=some/one", "sweep.pretrained=[some/one]"):
        with pytest.raises(InputError, match="would download some/one"):
            through_the_gate(override)


@pytest.mark.parametrize("name", ["image_classif.log", "best", "earlier"])
def test_a_link_leads_no_result_elsewhere(command, stored, tmp_path, name):
    (mine := tmp_path / "mine").mkdir()
    folder = stored("steps=2")
    if (folder / name).exists():
        (folder / name).rename(tmp_path / "moved")
    (folder / name).symlink_to(mine / "file" if name.endswith(".log") else mine)
    with pytest.raises(SystemExit, match=f"{name} is a link"):
        command(f"resume={folder}", "steps=4", folder=folder)
    assert not list(mine.iterdir())


def test_ones_own_checkpoints_may_be_on_another_disk(command, tmp_path):
    for name in ("run", "scratch"):
        (tmp_path / name).mkdir()
    (tmp_path / "run/checkpoints").symlink_to(tmp_path / "scratch")
    folder = command("steps=2", folder=tmp_path / "run")
    command(f"resume={folder}", "steps=4", folder=folder)
    assert (tmp_path / "scratch/4").is_dir()


@pytest.mark.parametrize(
    ("text", "message"),
    [("prompt: &a [*a]", "is damaged"), ("hotloop: {format: 3}", "has format 3.* upgrade")],
)
def test_a_config_that_cannot_be_read_is_named(command, tmp_path, text, message):
    (tmp_path / "config.yaml").write_text(f"loop: 1\nsteps: 1\n{text}")
    with pytest.raises(SystemExit, match=message):
        command(f"resume={tmp_path}", folder=tmp_path)

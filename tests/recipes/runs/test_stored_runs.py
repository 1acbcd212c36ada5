"""What a release stored for each recipe still opens, whole."""

import shutil

import numpy as np
import pytest
import yaml

from hotloop import flows
from hotloop.run import restore
from hotloop.run.checkpointing.checkpoints import Checkpoints
from hotloop.run.loggers import printable
from hotloop.run.model_file import description_in
from hotloop.run.stored import open_run
from hotloop.vision import saved
from support import (
    FIXTURES,
    assert_close,
    final_state,
    read_metrics,
    read_result,
    recipe_file,
    slow,
)

RUNS = FIXTURES / "runs_194bd1c"
IMAGES = "model.widths=[2] schedule=constant every=2"


@pytest.fixture
def copy(tmp_path):
    return lambda name: shutil.copytree(RUNS / name, tmp_path / name)


@pytest.mark.parametrize(
    ("name", "steps"),
    [("image_classif", 8), slow("resnet", 8), slow("language_model", 12), slow("flow", 20)],
)
def test_a_run_is_extended_from_its_checkpoint(command, copy, name, steps):
    folder, before = copy(name), read_metrics(RUNS / name)
    command(f"resume={folder}", f"steps={steps}", folder=folder, recipe=recipe_file(name))
    assert read_metrics(folder)[: len(before)] == before
    assert Checkpoints(folder).steps()[:2] == [steps, before[-1]["step"]]
    assert not any("checkpoint" in text.lower() for text in read_result(folder)["warnings"])
    assert final_state(folder).keys() == final_state(RUNS / name).keys()


@pytest.mark.parametrize(
    ("name", "part"),
    [
        ("image_classif", "params"),
        slow("resnet", "params"),
        slow("language_model", "model"),
        slow("flow", "params"),
    ],
)
def test_a_new_run_starts_from_its_weights_and_its_model(command, name, part):
    still = "lr=1e-20", "steps=2", "seed=1"
    folder = command(f"init={RUNS / name}", *still, recipe=recipe_file(name))
    assert_close(restore(folder, part=part), restore(RUNS / name, part=part), 1e-7)


def test_a_sweep_is_ranked_and_extended(command, copy, tool):
    folder = copy("sweep")
    assert f"{read_result(folder / '1')['objective']['value']:.4g}" in tool("rank", folder)
    command(f"resume={folder}", "steps=8", folder=folder)
    unbroken = command(*IMAGES.split(), "steps=8", "lr=0.1")
    assert_close(final_state(folder / "1"), final_state(unbroken), 1e-4)


def test_a_sweeps_links_come_from_its_members(copy):
    folder = copy("sweep")
    config = yaml.safe_load((folder / "config.yaml").read_text())
    config["sweep"]["links"] = {"weight_decay": "${oc.env:HOME}"}
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    links = open_run(folder).config["sweep"]["links"]
    assert links == {"0": {"weight_decay": 0.1}, "1": {"weight_decay": 0.1}}


def test_the_other_files_open(tool):
    noted = (RUNS / "language_model/media/sample/00000008.txt").read_bytes().decode()
    assert tool("sample", RUNS / "language_model") == printable(noted) + "\n"
    assert np.isfinite(flows.load(RUNS / "flow").log_prob([0, 0]))
    assert open_run(RUNS / "mbar").config["solver"] == "newton"


@pytest.mark.parametrize("name", ["image_classif", slow("resnet")])
def test_a_saved_model_scores_as_it_did(tool, name):
    loss = read_result(RUNS / name)["result"]["test_loss"]
    printed = tool("evaluate", RUNS / name, "digits").split()
    assert float(printed[printed.index("loss") + 1]) == pytest.approx(loss, abs=2e-4)


def test_models_that_carry_their_outputs_open_and_still_give_them(tool):
    assert saved.description_of(FIXTURES / "run_3/model.safetensors").probe
    assert saved.load(FIXTURES / "run_3").classes == list("0123456789")
    assert description_in(FIXTURES / "language_model_2").probe
    assert tool("sample", FIXTURES / "language_model_2", "--prompt", "a").startswith("a")

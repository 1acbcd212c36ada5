"""The docs' code runs, and does what they say."""

import re
import subprocess

import numpy as np
import pytest

from chains import random_flow
from hotloop.flows import storage
from hotloop.loop import Status
from hotloop.vision.network import Network
from support import ROOT, assert_close, code_blocks

GUIDE = "`for`, `scan` or `fori_loop`?"


def run_page(name, start="", end="", **names):
    for block in code_blocks(ROOT / "docs" / name, "python", start, end):
        exec(block, names)
    return names


def test_the_engines_example_runs():
    names = run_page("engine.md")
    assert names["chunk"].status is Status.CONVERGED
    assert_close(names["solutions"].state.tolist(), [[1, 2, 3]] * 8, 1e-2)
    assert_close(names["model"].layers[1].kernel[:, 0], np.array([1, 2, 3]), 0.1)
    assert names["equinox_chunk"].metrics["loss"] < 0.1  # of 14 at the start
    np.testing.assert_array_equal(names["resumed"].state, names["unbroken"].state)
    assert_close(names["played"].metrics["return"], 7)


def test_every_loop_in_the_guide_learns_the_same():
    names = run_page("tutorial.md", start=GUIDE)
    assert_close([w.tolist() for w in [*names["results"], names["w"]]], [[1, 2, 3]] * 6, 1e-2)


@pytest.mark.slow
def test_both_tools_catch_the_examples_uneven_batches():
    names = run_page("measuring.md")
    assert names["activity"].compilations["jit(train_step)"] == 2
    (finding,) = names["diagnosis"].findings
    assert "from float32[33, 16] to float32[32, 16]" in finding.problem


def test_the_mbar_example_finds_the_known_answers():
    names = run_page("mbar.md")
    assert_close(names["results"]["Delta_f"][0], names["estimate"].f)
    assert_close(np.asarray(names["chunk"].state), np.exp(0.5), 0.03)
    assert_close(names["mean"], np.arange(3), 0.06)
    assert_close(names["f_narrow"], np.log(2) / 2, 0.06)
    assert_close(names["spread"], names["estimate"].df, 0.01)


def test_the_flow_example_runs(tmp_path):
    storage.save(random_flow([None, None]), tmp_path / "flow.npz")
    names = run_page("flow.md", end="From Python", folder=tmp_path)
    assert np.isfinite(names["log_density"]).sum() == 1000
    assert np.isfinite(names["gradient"]).sum() == 2


@pytest.mark.slow
def test_every_loop_in_the_tutorial_learns():
    names = run_page("tutorial.md", end=GUIDE)
    losses = names["losses"]
    assert len(losses) == 7
    # The ordinary loop takes too few steps to learn much, so it is held to the jitted one's loss.
    del losses["ordinary"]
    ends = []
    for step in names["step"], names["jitted"]:
        names["generator"] = np.random.default_rng(1)
        ends.append(names["ordinary"](30, step))
    names["generator"] = np.random.default_rng(1)
    untrained = names["ordinary"](
        30, lambda state, batch: (state, names["jitted"](state, batch)[1])
    )
    assert ends[0] == pytest.approx(ends[1], rel=1e-4)
    assert ends[0] < 0.8 * untrained
    assert max(losses.values()) < 0.15


@pytest.mark.parametrize("name", ["run_1", "run_3"])
def test_orbax_alone_opens_a_checkpoint(name):
    names = run_page("checkpoints.md", folder=ROOT / "tests/fixtures" / name)
    assert names["kernel"].shape == (64, 2)


def test_the_convolutions_example_runs():
    assert run_page("convolution.md")["output"].shape == (8, 28, 28, 32)


def test_the_own_model_fits_the_image_recipes():
    model = Network(run_page("image_classif.md", __name__="mine")["Net"], 3, (8, 8, 1))
    assert (model.pixels, model.shapes["params"]["head"]["kernel"].shape) == ("0 to 1", (32, 3))


def test_the_readmes_example_learns():
    names = {}
    exec(*code_blocks(ROOT / "README.md", "python"), names)
    assert_close(names["chunk"].state, 3)


def test_every_link_leads_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.S)
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / path if path else page
            assert target.exists(), (page, path)
            if anchor:
                titles = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
                anchors = [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]
                assert anchor in anchors, (page, path, anchor)


@pytest.mark.parametrize(("status", "requeued"), [(143, True), (0, False), (1, False)])
def test_the_slurm_script_requeues_only_a_run_that_was_told_to_stop(status, requeued):
    script = re.search(r"#!/bin/bash.*?(?=```)", (ROOT / "docs/scaling.md").read_text(), re.S)[0]
    stand_ins = f'srun() {{ return {status}; }}; scontrol() {{ echo "$@"; }}; SLURM_JOB_ID=7\n'
    done = subprocess.run(["bash", "-c", stand_ins + script], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (status, "requeue 7\n" * requeued)

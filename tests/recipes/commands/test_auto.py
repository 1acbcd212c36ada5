"""loop=auto, with real processes as its candidates."""

import re

import pytest
import yaml

from hotloop.launch.auto import race
from processes import living_workers
from support import assert_same_run, read_result

RECIPE = """
import os, time
import jax, jax.numpy as jnp
from hotloop.loop import Loop
from hotloop.launch import RunConfig, recipe
from hotloop.run import Start, Task

class Config(RunConfig):
    faults: dict[str, str]

def build(cfg):
    name = "unroll" if cfg.loop.unroll > 1 else cfg.loop.mode
    fault = cfg.faults.get(name if cfg.loop.xla == "default" else "xla")

    def step(x, batch, key):
        if fault == "crash":
            jax.debug.callback(os._exit, 9)
        if fault == "hang":
            jax.debug.callback(lambda: time.sleep(1000))
        return x + (1.1 if fault == "wrong" else 1), {"x": jnp.convolve(x[None], jnp.ones(1))[0]}

    start = lambda cfg: Start(jnp.zeros(()), None, jax.random.key(0))
    finish = lambda run: run.finish({"x": float(run.last.state)})
    return Task(Loop(step, **dict(cfg.loop)), start, finish)

@recipe(Config, build, config_path=".", config_name="faulty")
def main(cfg, task, run):
    with run.watching(task.loop):
        for chunk in task.loop.run(*task.start(cfg), steps=cfg.steps, every=10):
            run.log(chunk)

main()
"""
CONFIG = "defaults: [run, _self_]\nsteps: 30\nevery: 10\nfaults: {}"


@pytest.fixture
def faulty(command, tmp_path, capfd):
    """Returns the run's folder, and all that it printed."""
    (tmp_path / "faulty.py").write_text(RECIPE)
    (tmp_path / "faulty.yaml").write_text(CONFIG)

    def run(*overrides):
        folder = command("loop=auto", *overrides, recipe=tmp_path / "faulty.py")
        assert read_result(folder)["result"] == {"x": 30}
        assert not living_workers()
        return folder, "".join(capfd.readouterr())

    return run


def stored_loop(folder):
    return yaml.safe_load((folder / "config.yaml").read_text())["loop"]


@pytest.mark.slow
def test_candidates_that_crash_hang_or_differ_lose(faulty, monkeypatch):
    monkeypatch.setattr(race, "PATIENCE_S", 5)
    _, printed = faulty("+faults={jit:crash,xla:hang,unroll:wrong}")
    assert re.search(r"loop=jit +lost: it failed", printed)
    assert re.search(r"no_ynn_conv +lost: it did not answer in time", printed)
    assert re.search(r"unroll=4 +lost: its results differ from those of loop=scan by 10", printed)
    assert "auto chose: loop=scan\n" in printed


@pytest.mark.slow
def test_the_winner_is_stored_and_remembered_until_the_program_changes(faulty, tmp_path):
    faults = "+faults={scan:crash,xla:crash}"
    for seed, races in ((0, True), (1, False)):
        folder, printed = faulty(faults, f"seed={seed}")
        assert ("races the loops" in printed) == races
        assert "auto chose: loop=jit\n" in printed
        assert stored_loop(folder)["mode"] == read_result(folder)["loop"] == "jit"

    (tmp_path / "faulty.py").write_text(RECIPE.replace('== "crash"', '== "mended"'))
    _, printed = faulty(faults, "loop.budget=0.1")
    assert "races the loops" in printed
    assert "No candidate finished" in printed and "auto chose: loop=scan\n" in printed


@pytest.mark.slow
@pytest.mark.optimized
@pytest.mark.parametrize("more", [[], ["sweep.seeds=2"]])
def test_a_run_is_that_of_its_printed_overrides_and_resumes_exactly(command, capfd, more):
    work = "every=10", "schedule=constant", *more
    folder = command(*work, "steps=20", "loop=auto")
    printed = "".join(capfd.readouterr())
    assert "lost" not in printed
    assert "no_ynn_conv" not in printed  # an MLP has no convolution
    winner = re.search(r"auto chose: (.*)", printed)[1].split()

    command(f"resume={folder}", "steps=40", "loop=auto", folder=folder)
    assert "races" not in capfd.readouterr().err
    named = command(*work, "steps=40", *winner)
    assert stored_loop(folder) == stored_loop(named)
    assert_same_run(*(each / ("1" if more else "") for each in (folder, named)))


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("+loop.unroll=4", "chooses loop.unroll"),
        ("loop.budget=0", "loop.budget"),
        ("cluster=slurm", "races on one machine"),
        ("lr=-1", "lr=-1"),
    ],
)
def test_bad_settings_are_refused_before_any_race(command, capfd, override, message):
    with pytest.raises(SystemExit, match=message):
        command("loop=auto", override)
    assert "races the loops" not in capfd.readouterr().err

"""Sweeps of a user's own numbers, in a recipe that closes over its config."""

import csv
import os
import signal

import pytest

from hotloop.run import Recorder
from support import assert_close, assert_same_run, files_in, read_metrics, read_result, slow

CONFIG = """
defaults: [run, training, _self_]
steps: 9
every: 1
batch_size: 2
lr: 0.5
goal: 1.0
bonus: 0.0
paid: ${bonus}
unused: 0
objective: -reward
"""
RECIPE = """
import jax, jax.numpy as jnp
from hotloop import launch, run
from hotloop.loop import Loop

class Config(launch.TrainingConfig):
    goal: float
    bonus: float
    paid: float
    unused: int

def loop_for(cfg):
    def step(state, data, key):
        x, rates = state
        x += cfg.lr * (cfg.goal - x) + 0.01 * jax.random.normal(key, x.shape)
        return (x, rates), {"reward": cfg.paid - jnp.abs(x - 3).mean()}

    return Loop(step, **dict(cfg.loop))

def start(cfg):
    return run.Start((jnp.zeros(cfg.batch_size), cfg.rates), None, jax.random.key(cfg.seed))

def result(cfg, run):
    gaps = {f"{side}_gap": abs(run.last.state[0][0] - cfg.goal) for side in ["left"]}
    return gaps | run.last.metrics

def build(cfg):
    return run.Task(loop_for(cfg), start, lambda run: run.finish(result(cfg, run)))

@launch.recipe(Config, build, config_path=".", config_name="walk")
def main(cfg, task, run):
    state, data, key = task.start(cfg)
    state, step = run.restore(state, data)
    with run.watching(task.loop):
        for chunk in task.loop.run(state, data, key, steps=cfg.steps, every=cfg.every, start=step):
            run.log(chunk)

main()
"""
HALVING = "sweep.goal=[0,1,2,3,2.5]", "sweep.halving=2", "sweep.first_cut=2"


@pytest.fixture
def walk(command, tmp_path):
    (tmp_path / "walk.yaml").write_text(CONFIG)
    (recipe := tmp_path / "walk.py").write_text(RECIPE)
    return lambda *overrides, **options: command(*overrides, recipe=recipe, **options)


def ranked(folder, *columns):
    with (folder / "ranking.csv").open() as file:
        return [" ".join(row[column] for column in columns) for row in csv.DictReader(file)]


def test_each_member_is_the_single_run_of_its_config(walk, compilations):
    lists = "sweep.goal=[1,3]", "sweep.bonus=[0,2]", "sweep.lr=[0.5,0.2]", "sweep.grid=false"
    folder = walk(*lists)
    assert compilations.count("jit(chunk)") == 1
    alone = walk("goal=3", "bonus=2", "lr=0.2")
    assert_close(read_metrics(folder / "1"), read_metrics(alone))
    assert_close(read_result(folder / "1")["result"], read_result(alone)["result"])
    assert ranked(folder, "run", "reward")[0] == f"1 {read_metrics(folder / '1')[-1]['reward']}"


@pytest.mark.slow
def test_a_rate_that_build_closes_over_is_each_members_own(walk):
    folder = walk("sweep.lr=[0.5,0.2]", "sweep.seeds=2")
    assert_close(read_metrics(folder / "3"), read_metrics(walk("lr=0.2", "seed=1")))


@pytest.mark.slow
def test_shapes_and_lengths_may_differ_too(walk):
    folder = walk("sweep.batch_size=[1,3]", "sweep.steps=[2,5]")
    assert sorted(ranked(folder, "batch_size", "at_step")) == ["1 2", "1 5", "3 2", "3 5"]
    assert_close(read_metrics(folder / "3"), read_metrics(walk("batch_size=3", "steps=5")))


@pytest.mark.parametrize("key", ["unused", slow("weight_decay")])
def test_a_key_without_effect_is_named(walk, key):
    folder = walk(f"sweep.{key}=[1,2]", "steps=1", "checkpoint.keep=0")
    assert f"{key} changes nothing" in read_result(folder / "0")["warnings"][0]


@pytest.mark.slow
def test_a_random_search_repeats_and_resumes(walk):
    search = "sweep.random=3", "sweep.goal=uniform(0, 6)", "sweep.lr=log_uniform(0.1,1)"
    folder, unbroken = walk(*search, "steps=4"), walk(*search)
    walk(f"resume={folder}", "steps=9", folder=folder)
    assert ranked(folder, "goal", "lr", "reward") == ranked(unbroken, "goal", "lr", "reward")
    assert not set(ranked(folder, "goal")) & set(ranked(walk(*search, "seed=1"), "goal"))
    with pytest.raises(SystemExit, match=r"sweep\.bonus=\[1\] does not fit"):
        walk(f"resume={folder}", "sweep.bonus=[1]", folder=folder)


@pytest.mark.parametrize(("method", "programs"), [("map", 1), slow("vmap", 3)])
def test_halving_drops_the_worst_for_good(walk, compilations, method, programs):
    folder = walk(*HALVING, f"sweep.method={method}")
    assert compilations.count("jit(chunk)") == programs
    ends = ["3 steps 9", "2.5 steps 9", "2 dropped 4", "1 dropped 2", "0 dropped 2"]
    assert ranked(folder, "goal", "stopped", "at_step") == ends
    before = files_in(folder)
    assert files_in(walk(f"resume={folder}", folder=folder)) == before


@pytest.mark.slow
@pytest.mark.parametrize(("step", "killed"), [(3, False), (6, True), (2, False), (3, True)])
def test_an_interrupted_halving_ends_as_the_unbroken_one(walk, monkeypatch, tmp_path, step, killed):
    def log(run, chunk, log=Recorder.log):
        log(run, chunk)
        if (run.folder.name, chunk.step) == ("3", step):
            os.kill(os.getpid(), signal.SIGTERM)

    unbroken, folder = walk(*HALVING), tmp_path / "broken"
    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="143"):
        patch.setattr(Recorder, "log", log)
        walk(*HALVING, folder=folder)
    if killed:
        for result in folder.glob("*/result.json"):
            result.unlink()
    walk(f"resume={folder}", folder=folder)
    columns = "goal", "stopped", "at_step", "reward"
    assert ranked(folder, *columns) == ranked(unbroken, *columns)
    assert_same_run(folder / "3", unbroken / "3")


@pytest.mark.parametrize("more", ["seed=0", "sweep.goal=[1,2]"])
def test_a_wrong_objective_is_refused_before_training(walk, compilations, more):
    with pytest.raises(SystemExit, match=r"did you mean reward\?\). It has: reward"):
        walk("objective=-rewad", more)
    assert "jit(chunk)" not in compilations


@pytest.mark.slow
def test_an_objective_may_be_a_result_whose_name_is_computed(walk):
    record = read_result(walk("objective=left_gap", "steps=1"))
    assert record["objective"]["value"] == record["result"]["left_gap"]


def with_main(tmp_path, old, new):
    assert old in RECIPE
    (tmp_path / "walk.py").write_text(RECIPE.replace(old, new))


RESTORE, LOG = "    state, step = run.restore(state, data)\n", "            run.log(chunk)\n"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (RESTORE, f"    state = state[0] + cfg.goal, state[1]\n{RESTORE}"),
        (RESTORE, f"{RESTORE}    key = jax.random.fold_in(key, 7)\n"),
        (LOG, f"{LOG}            run.note(first=chunk.state[0][0])\n"),
        (LOG, f"{LOG}    run.finish({{'own': chunk.step}})\n"),
    ],
    ids=["state", "key", "note", "result"],
)
def test_what_main_does_it_does_for_each_member(walk, tmp_path, old, new):
    with_main(tmp_path, old, new)
    member, alone = walk("sweep.goal=[1,3]") / "1", walk("goal=3")
    assert_close(read_metrics(member), read_metrics(alone))
    assert_close(read_result(member)["result"], read_result(alone)["result"])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (LOG, f"{LOG}            if chunk.metrics['reward'] > -1: break\n", "leaves its loop"),
        ("steps=cfg.steps,", "steps=cfg.steps - 1,", "other `steps`"),
        ("with run.watching", "with jax.enable_x64(True), run.watching", "jax_enable_x64"),
        ("watching(task.loop)", "watching(loop_for(cfg))", "another loop"),
        (
            LOG,
            f"{LOG}        list(task.loop.run(state, data, key, steps=2, every=2))\n",
            "than once",
        ),
    ],
    ids=["break", "steps", "scope", "loop", "twice"],
)
def test_a_main_that_cannot_share_a_program_is_refused(walk, tmp_path, old, new, message):
    with_main(tmp_path, old, new)
    with pytest.raises(SystemExit, match=f"{message}.*--multirun"):
        walk("sweep.goal=[1,3]")
    assert not list(tmp_path.rglob("result.json"))


def test_a_sweep_with_links_resumes(walk):
    folder = walk("sweep.bonus=[0,2]", "steps=4")
    walk(f"resume={folder}", "steps=6", folder=folder)
    walk("sweep.bonus=[0,2]", "resume=auto", folder=folder)
    assert_close(read_metrics(folder / "1"), read_metrics(walk("bonus=2")))


def test_init_asks_about_a_key_that_may_be_the_models(walk):
    first = walk("goal=3", "steps=1")
    with pytest.raises(SystemExit, match=r"had goal=3, and this run would have goal=1\.0"):
        walk(f"init={first}")
    assert read_result(walk(f"init={first}", "goal=1"))["steps"] == 9
